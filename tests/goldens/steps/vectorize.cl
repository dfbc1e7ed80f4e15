#pragma OPENCL FP_CONTRACT OFF

__kernel __attribute__((reqd_work_group_size(128,1,1))) void _occa_scale_0(
    const int n,
    const float factor,
    __global const float *restrict x,
    __global float *restrict y) {
  const int i_tile = 128 * (int) get_group_id(0);
  const int thread_x = get_local_id(0);
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    y[i] = factor * x[i];
  }
}

struct __attribute__((aligned(16))) float_x4 {
  float part[4];
};

// Variant: each thread takes 4 iterations, with wide accesses to 'x', 'y', if those are aligned and
// apart
__kernel __attribute__((reqd_work_group_size(128,1,1))) void _occa_scale_0_vector(
    const int n,
    const float factor,
    __global const float *restrict x,
    __global float *restrict y) {
  const int group = get_group_id(0);
  const int thread = get_local_id(0);
  const int tile = group * 4 + thread / 32;
  const int lane = thread % 32 * 4;
  const long first = ((long) group * 128 + thread) * 4;
  if (tile < ((long) n + 127) / 128) {
    const int i_tile = 128 * tile;
    if (first + 4 <= n) {
      const struct float_x4 x_pack = *(__global const struct float_x4 *) (x + first);
      struct float_x4 y_pack;
      #pragma unroll
      for (int part = 0; part < 4; ++part) {
        y_pack.part[part] = factor * x_pack.part[part];
      }
      *(__global struct float_x4 *) (y + first) = y_pack;
    } else {
      #pragma unroll 1
      for (int part = 0; part < 4; ++part) {
        if (lane + part < n - i_tile) {
          const int i = i_tile + (lane + part);
          y[i] = factor * x[i];
        }
      }
    }
  }
}
