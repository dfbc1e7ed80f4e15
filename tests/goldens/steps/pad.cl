#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif

__kernel __attribute__((reqd_work_group_size(16,1,1))) void _occa_turn_0(
    const int squares,
    __global const double *restrict a,
    __global double *b) {
  __local double s[16][16];
  const int e = get_group_id(0);
  const int i = get_local_id(0);
  {
    double column[16];
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      column[j] = a[256 * e + 16 * j + i];
    }
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      s[j][i] = column[15 - j];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int j = 0; j < 16; ++j) {
    b[256 * e + 16 * j + i] = s[i][j];
  }
}

// Variant: it lengthens the rows of 's' by 1, which makes @shared memory faster
__kernel __attribute__((reqd_work_group_size(16,1,1))) void _occa_turn_0_tuned(
    const int squares,
    __global const double *restrict a,
    __global double *b) {
  __local double s[16][17] __attribute__((aligned(16)));
  const int e = get_group_id(0);
  const int i = get_local_id(0);
  {
    double column[16];
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      column[j] = a[256 * e + 16 * j + i];
    }
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      s[j][i] = column[15 - j];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int j = 0; j < 16; ++j) {
    b[256 * e + 16 * j + i] = s[i][j];
  }
}
