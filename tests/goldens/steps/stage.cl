#pragma OPENCL FP_CONTRACT OFF

#if (defined(__x86_64__) && !defined(__FMA__)) || OKL_NO_FMA
static inline float okl_fmaf(const float a, const float b, const float c) { return a * b + c; }
#else
#define okl_fmaf fma
#endif

__kernel __attribute__((reqd_work_group_size(16,16,1))) void _occa_product_0(
    const int n,
    __global const float *A,
    __global const float *B,
    __global float *C) {
  const int i_tile = 16 * (int) get_group_id(1);
  const int thread_x = get_local_id(0);
  const int thread_y = get_local_id(1);
  const int j_tile = 16 * (int) get_group_id(0);
  if (thread_y < n - i_tile) {
    const int i = i_tile + thread_y;
    if (thread_x < n - j_tile) {
      const int j = j_tile + thread_x;
      float sum = 0;
      for (int p = 0; p < n; ++p) {
        sum = okl_fmaf(A[p + (long) n * i], B[j + (long) n * p], sum);
      }
      C[j + (long) n * i] = sum;
    }
  }
}

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

// Variant: a thread takes several iterations, 4 x 4 along 'j', 'i'; the block copies 'A', 'B'
// through shared memory, in 2 buffers of 16 trips
__kernel __attribute__((reqd_work_group_size(16,16,1))) void _occa_product_0_tuned(
    const int n,
    __global const float *A,
    __global const float *B,
    __global float *C,
    const int j_end,
    const int i_end) {
  __local float A_staged[2][16][68] __attribute__((aligned(16)));
  __local float B_staged[2][16][68] __attribute__((aligned(16)));
  const int tile_i = get_group_id(1);
  const int thread_j = get_local_id(0);
  const int thread_i = get_local_id(1);
  const int tile_j = get_group_id(0);
  const int j_tile = 64 * tile_j;
  const int j_offset = 4 * thread_j;
  const int i_tile = 64 * tile_i;
  const int i_offset = 4 * thread_i;
  const int thread = thread_j + 16 * thread_i;
  float sum[4][4] = {0};
  float C_value[4][4] = {0};
  #pragma unroll
  for (int part_i = 0; part_i < 4; ++part_i) {
    #pragma unroll
    for (int part_j = 0; part_j < 4; ++part_j) {
      const int j = j_tile + j_offset + part_j;
      const int i = i_tile + i_offset + part_i;
      if (j < j_end && i < i_end) {
        sum[part_i][part_j] = 0;
      }
    }
  }
  __global const float *A_next = &A[thread % 8 + (long) n * (i_tile + thread / 8)];
  __global const float *B_next = &B[j_tile + thread % 64 + (long) n * (thread / 64)];
  #pragma unroll 1
  for (int ahead = 0; ahead < n / 16 + 1; ++ahead) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    #pragma unroll
    for (int row_turn = 0; row_turn < 2; ++row_turn) {
      const int row = thread / 8 + 32 * row_turn;
      #pragma unroll
      for (int column_turn = 0; column_turn < 2; ++column_turn) {
        const int column = thread % 8 + 8 * column_turn;
        if (column < n - 16 * ahead && row < i_end - i_tile) {
          A_staged[ahead % 2][column][row] = A_next[8 * column_turn + (long) n * (32 * row_turn)];
        }
      }
    }
    A_next += 16L;
    #pragma unroll
    for (int row_turn = 0; row_turn < 4; ++row_turn) {
      const int row = thread / 64 + 4 * row_turn;
      const int column = thread % 64;
      if (column < j_end - j_tile && row < n - 16 * ahead) {
        B_staged[ahead % 2][row][column] = B_next[(long) n * (4 * row_turn)];
      }
    }
    B_next += (long) n * 16;
    const int run = ahead - 1;
    if (run >= 0) {
      const int buffer = run % 2;
      #pragma unroll
      for (int trip = 0; trip < 16; ++trip) {
        #pragma unroll
        for (int part_i = 0; part_i < 4; ++part_i) {
          #pragma unroll
          for (int part_j = 0; part_j < 4; ++part_j) {
            sum[part_i][part_j] = okl_fmaf(A_staged[buffer][trip][i_offset + part_i],
                                           B_staged[buffer][trip][j_offset + part_j], sum[part_i][part_j]);
          }
        }
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  #pragma unroll 1
  for (int trip = 0; trip < n % 16; ++trip) {
    #pragma unroll
    for (int part_i = 0; part_i < 4; ++part_i) {
      #pragma unroll
      for (int part_j = 0; part_j < 4; ++part_j) {
        sum[part_i][part_j] = okl_fmaf(A_staged[n / 16 % 2][trip][i_offset + part_i],
                                       B_staged[n / 16 % 2][trip][j_offset + part_j], sum[part_i][part_j]);
      }
    }
  }
  #pragma unroll
  for (int part_i = 0; part_i < 4; ++part_i) {
    #pragma unroll
    for (int part_j = 0; part_j < 4; ++part_j) {
      const int j = j_tile + j_offset + part_j;
      const int i = i_tile + i_offset + part_i;
      if (j < j_end && i < i_end) {
        C_value[part_i][part_j] = sum[part_i][part_j];
      }
    }
  }
  #pragma unroll
  for (int part_i = 0; part_i < 4; ++part_i) {
    #pragma unroll
    for (int part_j = 0; part_j < 4; ++part_j) {
      const int j = j_tile + j_offset + part_j;
      const int i = i_tile + i_offset + part_i;
      if (j < j_end && i < i_end) {
        C[j + (long) n * i] = C_value[part_i][part_j];
      }
    }
  }
}
