#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

// Variant: for a block of 48 x 1 x 1
extern "C" __global__ __launch_bounds__(48) void _occa_reverse_0_fixed(
    const int rows,
    const int width,
    const float *__restrict__ a,
    float *__restrict__ b,
    long first_x) {
  const int row = (int) first_x + (int) blockIdx.x;
  const int i = threadIdx.x;
  b[48 * row + i] = a[48 * row + 48 - 1 - i];
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
