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
    const int groups_x,
    double *const totals) {
  __shared__ double partials[128];
  const int group_x = blockIdx.x;
  const int at_x = threadIdx.x;
  double partial = -0.0;
  const long end = (tiles_x + 7) / 8;
  for (long unit_x = group_x; unit_x < end; unit_x += groups_x) {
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
  partials[at_x] = partial;
  __syncthreads();
  if (at_x < 16) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 8; ++turn) {
      folded += partials[at_x + 16 * turn];
    }
    partials[at_x] = folded;
  }
  __syncthreads();
  if (at_x < 1) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 16; ++turn) {
      folded += partials[turn];
    }
    totals[group_x] = folded;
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

// Variant: runs after the nest, and adds up its totals in a fixed order
extern "C" __global__ __launch_bounds__(256) void _occa_dot_0_finish(
    const int n,
    const double *__restrict__ x,
    const double *__restrict__ y,
    double *total,
    const int groups_x,
    double *const totals) {
  __shared__ double partials[256];
  const int at_x = threadIdx.x;
  double partial = -0.0;
  {
    double folded = -0.0;
    #pragma unroll 16
    for (int turn = 0; turn < min(groups_x, 4096) / 256; ++turn) {
      folded += totals[at_x + 256 * turn];
    }
    if (at_x + 256 * (min(groups_x, 4096) / 256) < min(groups_x, 4096)) {
      folded += totals[at_x + 256 * (min(groups_x, 4096) / 256)];
    }
    partial = folded;
  }
  partials[at_x] = partial;
  __syncthreads();
  if (at_x < 16) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 16; ++turn) {
      folded += partials[at_x + 16 * turn];
    }
    partials[at_x] = folded;
  }
  __syncthreads();
  if (at_x < 1) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 16; ++turn) {
      folded += partials[turn];
    }
    if (folded != -0.0 || (!(bool) signbit(folded) && !okl_fast_math())) {
      *total += folded;
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
