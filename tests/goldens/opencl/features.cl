#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL FP_CONTRACT OFF

struct Map {
  float scale;
  float shift;
};

__kernel __attribute__((reqd_work_group_size(64,1,1))) void _occa_features_0(
    const int n,
    const struct Map map,
    __global const float *restrict x,
    __global float *restrict y,
    __global double *total) {
  const int i_tile = 64 * (int) get_group_id(0);
  const int thread_x = get_local_id(0);
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    y[i] = map.scale * x[i];
  }
}

struct __attribute__((aligned(16))) float_x4 {
  float part[4];
};

// Variant: each thread takes 4 iterations, with wide accesses to 'x', 'y', if those are aligned and
// apart, in a launch of 512 tiles or more
__kernel __attribute__((reqd_work_group_size(64,1,1))) void _occa_features_0_vector(
    const int n,
    const struct Map map,
    __global const float *restrict x,
    __global float *restrict y,
    __global double *total) {
  const int group = get_group_id(0);
  const int thread = get_local_id(0);
  const int tile = group * 4 + thread / 16;
  const int lane = thread % 16 * 4;
  const long first = ((long) group * 64 + thread) * 4;
  if (tile < ((long) n + 63) / 64) {
    const int i_tile = 64 * tile;
    if (first + 4 <= n) {
      const struct float_x4 x_pack = *(__global const struct float_x4 *) (x + first);
      struct float_x4 y_pack;
      #pragma unroll
      for (int part = 0; part < 4; ++part) {
        y_pack.part[part] = map.scale * x_pack.part[part];
      }
      *(__global struct float_x4 *) (y + first) = y_pack;
    } else {
      #pragma unroll 1
      for (int part = 0; part < 4; ++part) {
        if (lane + part < n - i_tile) {
          const int i = i_tile + (lane + part);
          y[i] = map.scale * x[i];
        }
      }
    }
  }
}

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

__constant float WEIGHTS[3] = {0.25f, 0.5f, 0.25f};

#if (defined(__x86_64__) && !defined(__FMA__)) || OKL_NO_FMA
static inline float okl_fmaf(const float a, const float b, const float c) { return a * b + c; }
#else
#define okl_fmaf fma
#endif

static inline float smooth_global(__global const float *x) {
  return okl_fmaf(WEIGHTS[2], x[2], okl_fmaf(WEIGHTS[1], x[1], WEIGHTS[0] * x[0]));
}

static inline float smooth(__local const float *x) {
  return okl_fmaf(WEIGHTS[2], x[2], okl_fmaf(WEIGHTS[1], x[1], WEIGHTS[0] * x[0]));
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

static inline double okl_atomic_global_add_double_double(volatile __global double *target, const double operand) {
#ifdef __NV_CL_C_VERSION
  __asm__ volatile("red.global.add.f64 [%0], %1;" :: "l"(target), "d"((double) operand) : "memory");
  return 0;
#endif
  volatile __global ulong *const word = (volatile __global ulong *) target;
  ulong seen = atom_add(word, 0), before;
  do {
    before = seen;
    const double old = as_double(before);
    const double updated = old + operand;
    seen = atom_cmpxchg(word, before, as_ulong(updated));
  } while (seen != before);
  return as_double(before);
}

__kernel __attribute__((reqd_work_group_size(34,1,1))) void _occa_features_1(
    const int n,
    const struct Map map,
    __global const float *restrict x,
    __global float *restrict y,
    __global double *total,
    const long units) {
  __local double partials[34];
  __local float local_[34];
  for (long unit = (int) get_group_id(0); unit < units; unit += (int) get_num_groups(0)) {
    const int g = unit;
    const int t = get_local_id(0);
    float own;
    own = local_[t] = y[34 * g + t] + map.shift;
    barrier(CLK_LOCAL_MEM_FENCE);
    {
      double partial = -0.0;
      if (t < 32) {
        partial += (double) (own * (smooth(local_ + t) - smooth_global(x + t)));
      }
      {
        const int at_x = t;
        partials[at_x] = partial;
      }
      barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
      {
        const int at_x = t;
        if (at_x < 16) {
          double folded = -0.0;
          #pragma unroll
          for (int turn = 0; turn < 2; ++turn) {
            folded += partials[at_x + 16 * turn];
          }
          if (at_x + 32 < 34) {
            folded += partials[at_x + 32];
          }
          partials[at_x] = folded;
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE);
      if (t < 1) {
        double folded = -0.0;
        #pragma unroll
        for (int turn = 0; turn < 16; ++turn) {
          folded += partials[turn];
        }
        if (folded != -0.0 || (!(bool) signbit(folded) && !okl_fast_math())) {
          okl_atomic_global_add_double_double(total, folded);
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
