static __device__ inline double okl_pinned(double x) {
#ifdef __CUDA_ARCH__
  asm("" : "+d"(x));  // The compiler leaves this where it is, and so all that leads to it.
#endif
  return x;
}

extern "C" __global__ __launch_bounds__(10) void _occa_apply_0(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs) {
  __shared__ double s[10] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  s[i] = okl_pinned(u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = fma(okl_pinned(D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

// Variant: each thread works on 2 tiles at a time, which share 'D'
extern "C" __global__ __launch_bounds__(10) void _occa_apply_0_tuned(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs,
    const int tiles_x,
    const int groups_x) {
  __shared__ double s[2][10] __attribute__((aligned(16)));
  const int group_x = blockIdx.x;
  const int i = threadIdx.x;
  const int first_tile_x = ((group_x ? group_x : groups_x) - 1) * 2;
  if (first_tile_x + 1 < tiles_x) {
    #pragma unroll
    for (int copy_x = 0; copy_x < 2; ++copy_x) {
      s[copy_x][i] = okl_pinned(u[10 * (first_tile_x + copy_x) + i]);
    }
    __syncthreads();
    double sum[2];
    #pragma unroll
    for (int copy_x = 0; copy_x < 2; ++copy_x) {
      sum[copy_x] = 0;
    }
    for (int j = 0; j < 10; ++j) {
      const double D_value = okl_pinned(D[10 * j + i]);
      #pragma unroll
      for (int copy_x = 0; copy_x < 2; ++copy_x) {
        sum[copy_x] = fma(D_value, s[copy_x][j], sum[copy_x]);
      }
    }
    #pragma unroll
    for (int copy_x = 0; copy_x < 2; ++copy_x) {
      rhs[10 * (first_tile_x + copy_x) + i] += sum[copy_x];
    }
  } else {
    #pragma unroll 1
    for (int next_x = first_tile_x; next_x < min(first_tile_x + 2, tiles_x); ++next_x) {
      const int tile_x = next_x;
      const int e = tile_x;
      s[0][i] = okl_pinned(u[10 * e + i]);
      __syncthreads();
      {
        double sum = 0;
        #pragma unroll 1
        for (int j = 0; j < 10; ++j) {
          sum = fma(okl_pinned(D[10 * j + i]), s[0][j], sum);
        }
        rhs[10 * e + i] += sum;
      }
      __syncthreads();
    }
  }
}
