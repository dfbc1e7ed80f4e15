#pragma OPENCL FP_CONTRACT OFF

static inline float okl_atomic_global_add_float_float(volatile __global float *target, const float operand) {
#ifdef __NV_CL_C_VERSION
  __asm__ volatile("red.global.add.f32 [%0], %1;" :: "l"(target), "f"((float) operand) : "memory");
  return 0;
#endif
  volatile __global uint *const word = (volatile __global uint *) target;
  uint seen = atomic_add(word, 0), before;
  do {
    before = seen;
    const float old = as_float(before);
    const float updated = old + operand;
    seen = atomic_cmpxchg(word, before, as_uint(updated));
  } while (seen != before);
  return as_float(before);
}

__kernel __attribute__((reqd_work_group_size(128,1,1))) void _occa_histogram_0(
    const int n,
    const int classes,
    __global const int *key,
    __global const float *weight,
    __global int *counts,
    __global float *sums) {
  const int i_tile = 128 * (int) get_group_id(0);
  const int thread_x = get_local_id(0);
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    const int k = key[i];
    atomic_add(&counts[k & 63], 1);
    okl_atomic_global_add_float_float(&sums[k], weight[i]);
  }
}

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

static inline float okl_atomic_shared_add_float_float(volatile __local float *target, const float operand) {
  volatile __local uint *const word = (volatile __local uint *) target;
  uint seen = atomic_add(word, 0), before;
  do {
    before = seen;
    const float old = as_float(before);
    const float updated = old + operand;
    seen = atomic_cmpxchg(word, before, as_uint(updated));
  } while (seen != before);
  return as_float(before);
}

static inline bool okl_fast_math(void) {
#if defined(__FAST_MATH__) || defined(__FAST_RELAXED_MATH__) || defined(__INTEL_LLVM_COMPILER)
  return true;
#elif defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
  return true;
#else
  return false;
#endif
}

// Variant: each block has 64 bins of its own for 'counts', and up to 4096 bins of its own for
// 'sums', if the arrays are apart
__kernel __attribute__((reqd_work_group_size(128,1,1))) void _occa_histogram_0_tuned(
    const int n,
    const int classes,
    __global const int *key,
    __global const float *weight,
    __global int *counts,
    __global float *sums,
    const long tiles_x,
    const int sums_length,
    const int groups_x) {
  __local unsigned int counts_bins[64];
  __local float sums_bins[4096];
  const int group_x = get_group_id(0);
  const int at_x = get_local_id(0);
  #pragma unroll 1
  for (int bin = at_x; bin < 64; bin += 128) {
    counts_bins[bin] = 0U;
  }
  #pragma unroll 1
  for (int bin = at_x; bin < sums_length; bin += 128) {
    sums_bins[bin] = -0.0f;
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  for (long unit_x = group_x; unit_x < tiles_x; unit_x += groups_x) {
    const int tile = unit_x;
    const int i_tile = 128 * tile;
    if (at_x < n - i_tile) {
      const int i = i_tile + at_x;
      const int k = key[i];
      atomic_add(&counts_bins[k & 63], 1U);
      if ((unsigned int) k < sums_length) {
        okl_atomic_shared_add_float_float(&sums_bins[k], weight[i]);
      } else {
        okl_atomic_global_add_float_float(&sums[k], weight[i]);
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  #pragma unroll 1
  for (int bin = at_x; bin < 64; bin += 128) {
    const unsigned int total = counts_bins[bin];
    if (total != 0U) {
      atomic_add(&counts[bin], (int) total);
    }
  }
  #pragma unroll 1
  for (int bin = at_x; bin < sums_length; bin += 128) {
    const float total = sums_bins[bin];
    if (total != -0.0f || (!(bool) signbit(total) && !okl_fast_math())) {
      okl_atomic_global_add_float_float(&sums[bin], total);
    }
  }
}
