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

static __device__ inline void okl_prefetch(const void *start, const unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  const unsigned long long address = __cvta_generic_to_global(start), first = (address + 15) & ~15ULL;
  const unsigned size = (address + bytes - first) & ~15U;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(first), "r"(size));
#endif
}

// Variant: each tile asks the cache for its part of 'u', 'rhs' as it starts
extern "C" __global__ __launch_bounds__(10) void _occa_apply_0_tuned(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs) {
  __shared__ double s[10] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  if (i < 1) {
    okl_prefetch(&u[10 * e], 80);
    okl_prefetch(&rhs[10 * e], 80);
  }
  s[i] = okl_pinned(u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = fma(okl_pinned(D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}
