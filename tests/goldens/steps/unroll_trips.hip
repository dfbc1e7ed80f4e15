#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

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
    double *rhs,
    long first_x) {
  __shared__ double s[10];
  const int e = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  s[i] = okl_pinned(u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = fma(okl_pinned(D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

// Variant: constant loops of up to 16 trips are unrolled
extern "C" __global__ __launch_bounds__(10) void _occa_apply_0_tuned(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs,
    long first_x) {
  __shared__ double s[10];
  const int e = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  s[i] = okl_pinned(u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  #pragma unroll
  for (int j = 0; j < 10; ++j) {
    sum = fma(okl_pinned(D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
