#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(64) void _occa_constant_0(const int n, int *out) {
  const int g = blockIdx.x;
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  out[y * 16 + x] = 1 + y * 16 + x;
}

extern "C" __global__ __launch_bounds__(128, 4) void _occa_resident_0(const int n, int *out) {
  const int g = blockIdx.x;
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  out[y * 64 + x] = 1 + y * 64 + x;
}

extern "C" __global__ __launch_bounds__(96) void _occa_declared_0(const int n, int *out) {
  const int g = blockIdx.x;
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  out[y * n + x] = 1 + y * n + x;
}

extern "C" __global__ __launch_bounds__(48) void _occa_proved_0(const int n, int *out) {
  const int g = blockIdx.x;
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  out[y * min(n, 24) + x] = 1 + y * min(n, 24) + x;
}

extern "C" __global__ void _occa_unknown_0(const int n, int *out) {
  const int g = blockIdx.x;
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  out[y * n + x] = 1 + y * n + x;
}

extern "C" __global__ void _occa_empty_0(const int n, int *out) {
  const int g = blockIdx.x;
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  out[y * 0 + x] = 1 + y * 0 + x;
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
