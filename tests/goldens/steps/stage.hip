#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(256) void _occa_product_0(
    const int n,
    const float *A,
    const float *B,
    float *C,
    long first_y) {
  const int i_tile = 16 * ((int) first_y + (int) blockIdx.y);
  const int thread_x = threadIdx.x;
  const int thread_y = threadIdx.y;
  const int j_tile = 16 * (int) blockIdx.x;
  if (thread_y < n - i_tile) {
    const int i = i_tile + thread_y;
    if (thread_x < n - j_tile) {
      const int j = j_tile + thread_x;
      float sum = 0;
      for (int p = 0; p < n; ++p) {
        sum = fmaf(A[p + (long) n * i], B[j + (long) n * p], sum);
      }
      C[j + (long) n * i] = sum;
    }
  }
}

// Variant: a thread takes several iterations, 4 x 4 along 'j', 'i'; the block copies 'A', 'B'
// through shared memory, in 2 buffers of 16 trips
extern "C" __global__ __launch_bounds__(256) void _occa_product_0_tuned(
    const int n,
    const float *A,
    const float *B,
    float *C,
    const int j_end,
    const int i_end,
    long first_y) {
  __shared__ float A_staged[2][16][68] __attribute__((aligned(16)));
  __shared__ float B_staged[2][16][68] __attribute__((aligned(16)));
  const int tile_i = (int) first_y + (int) blockIdx.y;
  const int thread_j = threadIdx.x;
  const int thread_i = threadIdx.y;
  const int tile_j = blockIdx.x;
  const int j_tile = 64 * tile_j;
  const int j_offset = 4 * thread_j;
  const int i_tile = 64 * tile_i;
  const int i_offset = 4 * thread_i;
  const int thread = thread_j + 16 * thread_i;
  float sum[4][4] = {};
  float C_value[4][4] = {};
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
  const float *A_next = &A[thread % 8 + (long) n * (i_tile + thread / 8)];
  const float *B_next = &B[j_tile + thread % 64 + (long) n * (thread / 64)];
  #pragma unroll 1
  for (int ahead = 0; ahead < n / 16 + 1; ++ahead) {
    __syncthreads();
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
            sum[part_i][part_j] = fmaf(A_staged[buffer][trip][i_offset + part_i],
                                       B_staged[buffer][trip][j_offset + part_j], sum[part_i][part_j]);
          }
        }
      }
    }
  }
  __syncthreads();
  #pragma unroll 1
  for (int trip = 0; trip < n % 16; ++trip) {
    #pragma unroll
    for (int part_i = 0; part_i < 4; ++part_i) {
      #pragma unroll
      for (int part_j = 0; part_j < 4; ++part_j) {
        sum[part_i][part_j] = fmaf(A_staged[n / 16 % 2][trip][i_offset + part_i],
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

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
