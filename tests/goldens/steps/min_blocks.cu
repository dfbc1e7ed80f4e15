static __device__ inline double okl_pinned(double x) {
#ifdef __CUDA_ARCH__
  asm("" : "+d"(x));  // The compiler leaves this where it is, and so all that leads to it.
#endif
  return x;
}

extern "C" __global__ __launch_bounds__(10, 4) void _occa_apply_0(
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

// Variant: 3 tiles run side by side, in a block of 10 x 3 x 1; the compiler must leave registers
// for 4 blocks on each multiprocessor
extern "C" __global__ __launch_bounds__(30, 4) void _occa_apply_0_tuned(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs,
    const int tiles_x) {
  __shared__ double s[3][10] __attribute__((aligned(16)));
  const int pack = blockIdx.x;
  const int i = threadIdx.x;
  const int slot = threadIdx.y;
  {
    const int tile_x = pack * 3 + slot;
    if (tile_x < tiles_x) {
      const int e = tile_x;
      s[slot][i] = okl_pinned(u[10 * e + i]);
    }
  }
  __syncthreads();
  const int tile_x = pack * 3 + slot;
  if (tile_x < tiles_x) {
    const int e = tile_x;
    double sum = 0;
    for (int j = 0; j < 10; ++j) {
      sum = fma(okl_pinned(D[10 * j + i]), s[slot][j], sum);
    }
    rhs[10 * e + i] += sum;
  }
}
