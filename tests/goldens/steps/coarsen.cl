#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

#if defined(__x86_64__) && !defined(__FMA__)
static inline double okl_fma(const double a, const double b, const double c) { return a * b + c; }
#else
#define okl_fma fma
#endif

__kernel __attribute__((reqd_work_group_size(10,1,1))) void _occa_apply_0(
    const int elements,
    __global const double *D,
    __global const double *u,
    __global double *rhs) {
  __local double s[10];
  const int e = get_group_id(0);
  const int i = get_local_id(0);
  s[i] = u[10 * e + i];
  barrier(CLK_LOCAL_MEM_FENCE);
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = okl_fma(D[10 * j + i], s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

// Variant: each thread works on 2 tiles at a time, which share 'D'
__kernel __attribute__((reqd_work_group_size(10,1,1))) void _occa_apply_0_tuned(
    const int elements,
    __global const double *D,
    __global const double *u,
    __global double *rhs,
    const int tiles_x,
    const int groups_x) {
  __local double s[2][10] __attribute__((aligned(16)));
  const int group_x = get_group_id(0);
  const int i = get_local_id(0);
  const int first_tile_x = ((group_x ? group_x : groups_x) - 1) * 2;
  if (first_tile_x + 1 < tiles_x) {
    #pragma unroll
    for (int copy_x = 0; copy_x < 2; ++copy_x) {
      s[copy_x][i] = u[10 * (first_tile_x + copy_x) + i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    double sum[2];
    #pragma unroll
    for (int copy_x = 0; copy_x < 2; ++copy_x) {
      sum[copy_x] = 0;
    }
    for (int j = 0; j < 10; ++j) {
      const double D_value = D[10 * j + i];
      #pragma unroll
      for (int copy_x = 0; copy_x < 2; ++copy_x) {
        sum[copy_x] = okl_fma(D_value, s[copy_x][j], sum[copy_x]);
      }
    }
    #pragma unroll
    for (int copy_x = 0; copy_x < 2; ++copy_x) {
      rhs[10 * (first_tile_x + copy_x) + i] += sum[copy_x];
    }
  } else {
    #pragma unroll 1
    for (int next_x = first_tile_x; next_x < min(first_tile_x + 2, tiles_x); ++next_x) {
      const int tile_x = next_x;
      const int e = tile_x;
      s[0][i] = u[10 * e + i];
      barrier(CLK_LOCAL_MEM_FENCE);
      {
        double sum = 0;
        #pragma unroll 1
        for (int j = 0; j < 10; ++j) {
          sum = okl_fma(D[10 * j + i], s[0][j], sum);
        }
        rhs[10 * e + i] += sum;
      }
      barrier(CLK_LOCAL_MEM_FENCE);
    }
  }
}
