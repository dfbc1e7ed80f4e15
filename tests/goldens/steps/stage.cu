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

template <int latest> static __device__ inline void okl_await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(latest) : "memory");
#endif
}

template <class T> static __device__ inline void okl_copy_async(T *to_shared, const T *from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :: "r"((unsigned) __cvta_generic_to_shared(to_shared)), "l"(from), "n"(sizeof(T)));
#else
  *to_shared = *from;
#endif
}

// Variant: a thread takes several iterations, 4 x 4 along 'j', 'i'; the block copies 'A', 'B'
// through shared memory, in 3 buffers of 16 trips
extern "C" __global__ __launch_bounds__(256) void _occa_product_0_tuned(
    const int n,
    const float *A,
    const float *B,
    float *C,
    const int j_end,
    const int i_end,
    long first_y) {
  __shared__ float A_staged[3][16][68] __attribute__((aligned(16)));
  __shared__ float B_staged[3][16][68] __attribute__((aligned(16)));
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
  for (int ahead = 0; ahead < n / 16 + 2; ++ahead) {
    okl_await_copies<1>();
    __syncthreads();
    #pragma unroll
    for (int row_turn = 0; row_turn < 2; ++row_turn) {
      const int row = thread / 8 + 32 * row_turn;
      #pragma unroll
      for (int column_turn = 0; column_turn < 2; ++column_turn) {
        const int column = thread % 8 + 8 * column_turn;
        if (column < n - 16 * ahead && row < i_end - i_tile) {
          okl_copy_async(&A_staged[ahead % 3][column][row],
                         &A_next[8 * column_turn + (long) n * (32 * row_turn)]);
        }
      }
    }
    A_next += 16L;
    #pragma unroll
    for (int row_turn = 0; row_turn < 4; ++row_turn) {
      const int row = thread / 64 + 4 * row_turn;
      const int column = thread % 64;
      if (column < j_end - j_tile && row < n - 16 * ahead) {
        okl_copy_async(&B_staged[ahead % 3][row][column], &B_next[(long) n * (4 * row_turn)]);
      }
    }
    B_next += (long) n * 16;
    const int run = ahead - 2;
    if (run >= 0) {
      const int buffer = run % 3;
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
  okl_await_copies<0>();
  __syncthreads();
  #pragma unroll 1
  for (int trip = 0; trip < n % 16; ++trip) {
    #pragma unroll
    for (int part_i = 0; part_i < 4; ++part_i) {
      #pragma unroll
      for (int part_j = 0; part_j < 4; ++part_j) {
        sum[part_i][part_j] = fmaf(A_staged[n / 16 % 3][trip][i_offset + part_i],
                                   B_staged[n / 16 % 3][trip][j_offset + part_j], sum[part_i][part_j]);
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
