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

// Variant: 3 tiles run side by side, in a block of 10 x 3 x 1
__kernel __attribute__((reqd_work_group_size(10,3,1))) void _occa_apply_0_tuned(
    const int elements,
    __global const double *D,
    __global const double *u,
    __global double *rhs,
    const int tiles_x) {
  __local double s[3][10] __attribute__((aligned(16)));
  const int pack = get_group_id(0);
  const int i = get_local_id(0);
  const int slot = get_local_id(1);
  {
    const int tile_x = pack * 3 + slot;
    if (tile_x < tiles_x) {
      const int e = tile_x;
      s[slot][i] = u[10 * e + i];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const int tile_x = pack * 3 + slot;
  if (tile_x < tiles_x) {
    const int e = tile_x;
    double sum = 0;
    for (int j = 0; j < 10; ++j) {
      sum = okl_fma(D[10 * j + i], s[slot][j], sum);
    }
    rhs[10 * e + i] += sum;
  }
}
