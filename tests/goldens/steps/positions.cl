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

__kernel __attribute__((reqd_work_group_size(64,1,1))) void _occa_normalise_0(
    const int rows,
    const int columns,
    __global float *a) {
  __local float partials[64];
  __local float sum;
  const int r = get_group_id(0);
  const int t = get_local_id(0);
  if (t < 1) {
    sum = 0;
  }
  {
    float partial = -0.0f;
    for (int c = t; c < columns; c += 64) {
      partial += a[r * columns + c];
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    {
      const int at_x = t;
      partials[at_x] = partial;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    {
      const int at_x = t;
      if (at_x < 16) {
        float folded = -0.0f;
        #pragma unroll
        for (int turn = 0; turn < 4; ++turn) {
          folded += partials[at_x + 16 * turn];
        }
        partials[at_x] = folded;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t < 1) {
      float folded = -0.0f;
      #pragma unroll
      for (int turn = 0; turn < 16; ++turn) {
        folded += partials[turn];
      }
      if (folded != -0.0f || (!(bool) signbit(folded) && !okl_fast_math())) {
        sum += folded;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int c = t; c < columns; c += 64) {
    a[r * columns + c] /= sum;
  }
}

// Variant: each thread takes 4 positions, so a tile has 16 x 1 x 1 threads
__kernel __attribute__((reqd_work_group_size(16,1,1))) void _occa_normalise_0_tuned(
    const int rows,
    const int columns,
    __global float *a) {
  float partial[4];
  float a_value[4];
  bool taken[4];
  float a_value_1[4];
  float own[4];
  __local float partials[16];
  __local float sum;
  const int r = get_group_id(0);
  const int thread = get_local_id(0);
  if (thread < 1) {
    sum = 0;
  }
  {
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      partial[part_x] = -0.0f;
    }
    {
      int first = thread;
      for (; first + 48 < columns; first += 64) {
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          a_value[part_x] = a[r * columns + (first + 16 * part_x)];
        }
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          partial[part_x] += a_value[part_x];
        }
      }
      if (first < columns) {
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          taken[part_x] = (bool) (first + 16 * part_x < columns);
          a_value_1[part_x] = taken[part_x] ? a[r * columns + (first + 16 * part_x)] : 0.0f;
        }
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          if (taken[part_x]) {
            partial[part_x] += a_value_1[part_x];
          }
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      own[part_x] = partial[part_x];
    }
    if (thread < 16) {
      float folded = -0.0f;
      #pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        folded += own[turn];
      }
      partials[thread] = folded;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread < 1) {
      float folded = -0.0f;
      #pragma unroll
      for (int turn = 0; turn < 16; ++turn) {
        folded += partials[turn];
      }
      if (folded != -0.0f || (!(bool) signbit(folded) && !okl_fast_math())) {
        sum += folded;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  int first = thread;
  for (; first + 48 < columns; first += 64) {
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      a[r * columns + (first + 16 * part_x)] /= sum;
    }
  }
  if (first < columns) {
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      if (first + 16 * part_x < columns) {
        a[r * columns + (first + 16 * part_x)] /= sum;
      }
    }
  }
}
