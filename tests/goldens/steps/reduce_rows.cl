#pragma OPENCL FP_CONTRACT OFF

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

static inline bool okl_fast_math(void) {
#if defined(__FAST_MATH__) || defined(__FAST_RELAXED_MATH__) || defined(__INTEL_LLVM_COMPILER)
  return true;
#elif defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
  return true;
#else
  return false;
#endif
}

// The offset is zero. It keeps the compiler from working out an approximation in its own way.
static inline float okl_hidden(const float x) { return as_float(as_uint(x) ^ (uint) get_global_offset(0)); }

static inline float okl_quick_reciprocal(const float x) {
  return native_recip(okl_hidden(x));
}

__kernel __attribute__((reqd_work_group_size(8,32,1))) void _occa_normalise_0(
    const int rows,
    const int n,
    __global const float *restrict x,
    __global float *y) {
  __local float partials[256];
  const int r_tile = 32 * (int) get_group_id(0);
  const int c_first = get_local_id(0);
  const int r_at = get_local_id(1);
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
    barrier(CLK_LOCAL_MEM_FENCE);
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
