#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

static __device__ inline bool okl_fast_math(void) {
#if defined(__FAST_MATH__) || defined(__FAST_RELAXED_MATH__) || defined(__INTEL_LLVM_COMPILER)
  return true;
#elif defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
  return true;
#else
  return false;
#endif
}

// No compiler can know this value, so none works out an approximation of a constant in its own way.
static __constant__ __attribute__((used)) float okl_hidden_zero = -0.0f;

static __device__ inline float okl_quick_reciprocal(const float x) {
#ifdef __CUDACC__
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x + okl_hidden_zero));
  return y;
#else
  return __builtin_amdgcn_rcpf(x + okl_hidden_zero);
#endif
}

extern "C" __global__ __launch_bounds__(256) void _occa_normalise_0(
    const int rows,
    const int n,
    const float *__restrict__ x,
    float *y) {
  __shared__ float partials[256];
  const int r_tile = 32 * (int) blockIdx.x;
  const int c_first = threadIdx.x;
  const int r_at = threadIdx.y;
  float sum;
  if (r_at < rows - r_tile) {
    const int r = r_tile + r_at;
    sum = 0;
  }
  {
    float partial;
    if (r_at < rows - r_tile) {
      const int r = r_tile + r_at;
      partial = -0.0f;
      for (int c_at = c_first; c_at < n; c_at += 8) {
        const int c = c_at;
        partial += x[r * n + c];
      }
      const int at_x = c_first;
      partials[8 * r_at + at_x] = partial;
    }
    float folded;
    if (r_at < rows - r_tile) {
      folded = -0.0f;
    }
    __syncthreads();
    if (r_at < rows - r_tile) {
      #pragma unroll
      for (int turn = 0; turn < 8; ++turn) {
        folded += partials[8 * r_at + turn];
      }
      if (folded != -0.0f || (!(bool) signbit(folded) && !okl_fast_math())) {
        sum += folded;
      }
    }
  }
  if (r_at < rows - r_tile) {
    const int r = r_tile + r_at;
    for (int c_at = c_first; c_at < n; c_at += 8) {
      const int c = c_at;
      y[r * n + c] = x[r * n + c] * okl_quick_reciprocal(sum);
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
