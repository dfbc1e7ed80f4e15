#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(128) void _occa_dot_0(
    const int n,
    const double *__restrict__ x,
    const double *__restrict__ y,
    double *__restrict__ total,
    const long tiles_x,
    const long batches,
    const int groups_x,
    double *const totals) {
  __shared__ double partials[4];
  const int group_x = blockIdx.x;
  const int at_x = threadIdx.x;
  double partial = -0.0;
  for (long unit_x = group_x; unit_x < batches; unit_x += groups_x) {
    const long first = unit_x * 8;
    if (first + 8 <= tiles_x && (first + 8) * 128 <= n) {
      #pragma unroll
      for (int part = 0; part < 8; ++part) {
        const int tile = first + part;
        const int i_tile = 128 * tile;
        const int i = i_tile + at_x;
        partial += x[i] * y[i];
      }
    } else {
      #pragma unroll 1
      for (int part = 0; part < min(8L, tiles_x - first); ++part) {
        const int tile = first + part;
        const int i_tile = 128 * tile;
        if (at_x < n - i_tile) {
          const int i = i_tile + at_x;
          partial += x[i] * y[i];
        }
      }
    }
  }
  #pragma unroll
  for (int stage = 0; stage < 5; ++stage) {
    partial += __shfl_down(partial, 16 >> stage, 32);
  }
  if (at_x % 32 == 0) {
    partials[at_x / 32] = partial;
  }
  __syncthreads();
  if (at_x < 1) {
    #pragma unroll
    for (int warp = 0; warp < 3; ++warp) {
      partial += partials[warp + 1];
    }
  }
  if (at_x < 1) {
    totals[group_x] = partial;
  }
}

static __device__ inline bool okl_fast_math(void) {
#if defined(__FAST_MATH__) || defined(__FAST_RELAXED_MATH__) || defined(__INTEL_LLVM_COMPILER)
  return true;
#elif defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
  return true;
#else
  return false;
#endif
}

// Variant: runs after the nest, and adds up the totals of its groups in a fixed order
extern "C" __global__ __launch_bounds__(256) void _occa_dot_0_finish(
    const int n,
    const double *__restrict__ x,
    const double *__restrict__ y,
    double *total,
    const int groups_x,
    double *const totals) {
  __shared__ double partials[8];
  const int at_x = threadIdx.x;
  double partial = -0.0;
  for (int group = at_x; group < (long) groups_x; group += 256) {
    partial += totals[group];
  }
  #pragma unroll
  for (int stage = 0; stage < 5; ++stage) {
    partial += __shfl_down(partial, 16 >> stage, 32);
  }
  if (at_x % 32 == 0) {
    partials[at_x / 32] = partial;
  }
  __syncthreads();
  if (at_x < 1) {
    #pragma unroll
    for (int warp = 0; warp < 7; ++warp) {
      partial += partials[warp + 1];
    }
  }
  if (at_x < 1) {
    if (partial != -0.0 || (!(bool) signbit(partial) && !okl_fast_math())) {
      *total += partial;
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
