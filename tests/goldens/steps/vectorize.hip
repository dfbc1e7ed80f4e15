#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(128) void _occa_scale_0(
    const int n,
    const float factor,
    const float *__restrict__ x,
    float *__restrict__ y) {
  const int i_tile = 128 * (int) blockIdx.x;
  const int thread_x = threadIdx.x;
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    y[i] = factor * x[i];
  }
}

struct __attribute__((aligned(16))) float_x4 {
  float part[4];
};

// Variant: each thread takes 4 iterations, with wide accesses to 'x', 'y', if those are aligned and
// apart
extern "C" __global__ __launch_bounds__(128) void _occa_scale_0_vector(
    const int n,
    const float factor,
    const float *__restrict__ x,
    float *__restrict__ y) {
  const int group = blockIdx.x;
  const int thread = threadIdx.x;
  const int tile = group * 4 + thread / 32;
  const int lane = thread % 32 * 4;
  const long first = ((long) group * 128 + thread) * 4;
  if (tile < ((long) n + 127) / 128) {
    const int i_tile = 128 * tile;
    if (first + 4 <= n) {
      const float_x4 x_pack = *(const float_x4 *) (x + first);
      float_x4 y_pack;
      #pragma unroll
      for (int part = 0; part < 4; ++part) {
        y_pack.part[part] = factor * x_pack.part[part];
      }
      *(float_x4 *) (y + first) = y_pack;
    } else {
      #pragma unroll 1
      for (int part = 0; part < 4; ++part) {
        if (lane + part < n - i_tile) {
          const int i = i_tile + (lane + part);
          y[i] = factor * x[i];
        }
      }
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
