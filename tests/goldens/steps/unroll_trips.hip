#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(10) void _occa_apply_0(
    const int elements,
    const double *D,
    const double *u,
    double *rhs,
    long first_x) {
  __shared__ double s[10];
  const int e = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  s[i] = __ldg(&u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = fma(__ldg(&D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

// Variant: constant loops of up to 16 trips are unrolled
extern "C" __global__ __launch_bounds__(10) void _occa_apply_0_tuned(
    const int elements,
    const double *D,
    const double *u,
    double *rhs,
    long first_x) {
  __shared__ double s[10];
  const int e = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  s[i] = __ldg(&u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  #pragma unroll
  for (int j = 0; j < 10; ++j) {
    sum = fma(__ldg(&D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
