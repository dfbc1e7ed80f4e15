#pragma OPENCL FP_CONTRACT OFF

// Variant: for a block of 48 x 1 x 1
__kernel __attribute__((reqd_work_group_size(48,1,1))) void _occa_reverse_0_fixed(
    const int rows,
    const int width,
    __global const float *restrict a_buffer,
    const long a_offset,
    __global float *restrict b_buffer,
    const long b_offset) {
  __global const float *a = (__global const float *) ((__global const char *) a_buffer + a_offset);
  __global float *b = (__global float *) ((__global char *) b_buffer + b_offset);
  const int row = get_group_id(0);
  const int i = get_local_id(0);
  b[48 * row + i] = a[48 * row + 48 - 1 - i];
}
