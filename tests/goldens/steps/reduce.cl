#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

__kernel __attribute__((reqd_work_group_size(128,1,1))) void _occa_dot_0(
    const int n,
    __global const double *restrict x,
    __global const double *restrict y,
    __global double *restrict total,
    const long tiles_x,
    const long batches,
    const int groups_x,
    __global double *const totals) {
  __local double partials[128];
  const int group_x = get_group_id(0);
  const int at_x = get_local_id(0);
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
  partials[at_x] = partial;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  for (int reach = 64; 0 < reach; reach /= 2) {
    if (at_x < reach && at_x + reach < 128) {
      partials[at_x] += partials[at_x + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (at_x < 1) {
    totals[group_x] = partials[0];
  }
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

// Variant: runs after the nest, and adds up the totals of its groups in a fixed order
__kernel __attribute__((reqd_work_group_size(256,1,1))) void _occa_dot_0_finish(
    const int n,
    __global const double *restrict x,
    __global const double *restrict y,
    __global double *total,
    const int groups_x,
    __global double *const totals) {
  __local double partials[256];
  const int at_x = get_local_id(0);
  double partial = -0.0;
  for (int group = at_x; group < (long) groups_x; group += 256) {
    partial += totals[group];
  }
  partials[at_x] = partial;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int reach = 128; 0 < reach; reach /= 2) {
    if (at_x < reach && at_x + reach < 256) {
      partials[at_x] += partials[at_x + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (at_x < 1) {
    if (partials[0] != -0.0 || (!(bool) signbit(partials[0]) && !okl_fast_math())) {
      *total += partials[0];
    }
  }
}
