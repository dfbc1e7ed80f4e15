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
    const int groups_x,
    __global double *const totals) {
  __local double partials[128];
  const int group_x = get_group_id(0);
  const int at_x = get_local_id(0);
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
  barrier(CLK_LOCAL_MEM_FENCE);
  if (at_x < 16) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 8; ++turn) {
      folded += partials[at_x + 16 * turn];
    }
    partials[at_x] = folded;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (at_x < 1) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 16; ++turn) {
      folded += partials[turn];
    }
    totals[group_x] = folded;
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

// Variant: runs after the nest, and adds up its totals in a fixed order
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
  barrier(CLK_LOCAL_MEM_FENCE);
  if (at_x < 16) {
    double folded = -0.0;
    #pragma unroll
    for (int turn = 0; turn < 16; ++turn) {
      folded += partials[at_x + 16 * turn];
    }
    partials[at_x] = folded;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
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
