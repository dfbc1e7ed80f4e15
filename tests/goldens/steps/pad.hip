#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(16) void _occa_turn_0(
    const int squares,
    const double *__restrict__ a,
    double *b,
    long first_x) {
  __shared__ double s[16][16];
  const int e = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  {
    double column[16];
    for (int j = 0; j < 16; ++j) {
      column[j] = a[256 * e + 16 * j + i];
    }
    for (int j = 0; j < 16; ++j) {
      s[j][i] = column[15 - j];
    }
  }
  __syncthreads();
  for (int j = 0; j < 16; ++j) {
    b[256 * e + 16 * j + i] = s[i][j];
  }
}

// Variant: it lengthens the rows of 's' by 1, which makes @shared memory faster
extern "C" __global__ __launch_bounds__(16) void _occa_turn_0_tuned(
    const int squares,
    const double *__restrict__ a,
    double *b,
    long first_x) {
  __shared__ double s[16][17] __attribute__((aligned(16)));
  const int e = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  {
    double column[16];
    for (int j = 0; j < 16; ++j) {
      column[j] = a[256 * e + 16 * j + i];
    }
    for (int j = 0; j < 16; ++j) {
      s[j][i] = column[15 - j];
    }
  }
  __syncthreads();
  for (int j = 0; j < 16; ++j) {
    b[256 * e + 16 * j + i] = s[i][j];
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
