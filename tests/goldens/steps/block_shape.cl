#pragma OPENCL FP_CONTRACT OFF

__kernel __attribute__((reqd_work_group_size(16,16,1))) void _occa_smooth_0(
    const int nx,
    const int ny,
    __global const float *u,
    __global float *v) {
  const int j_tile = 1 + 16 * (int) get_group_id(1);
  const int thread_x = get_local_id(0);
  const int thread_y = get_local_id(1);
  const int i_tile = 1 + 16 * (int) get_group_id(0);
  if (thread_y < (long) (ny - 1) - j_tile) {
    const int j = j_tile + thread_y;
    if (thread_x < (long) (nx - 1) - i_tile) {
      const int i = i_tile + thread_x;
      v[i + (long) nx * j] = u[i - 1 + (long) nx * j] + u[i + 1 + (long) nx * j] +
          u[i + (long) nx * (j - 1)] + u[i + (long) nx * (j + 1)];
    }
  }
}

// Variant: the block becomes 128 x 2 along 'i', 'j'
__kernel __attribute__((reqd_work_group_size(128,2,1))) void _occa_smooth_0_tuned(
    const int nx,
    const int ny,
    __global const float *u,
    __global float *v,
    const int i_end,
    const int j_end) {
  const int tile_j = get_group_id(1);
  const int thread_i = get_local_id(0);
  const int thread_j = get_local_id(1);
  const int tile_i = get_group_id(0);
  const int i_tile = 128 * tile_i;
  const int j_tile = 1 + 2 * tile_j;
  const int i = i_tile + thread_i;
  const int j = j_tile + thread_j;
  if (i >= 1 && i < i_end && j < j_end) {
    v[i + (long) nx * j] = u[i - 1 + (long) nx * j] + u[i + 1 + (long) nx * j] + u[i + (long) nx * (j - 1)] +
        u[i + (long) nx * (j + 1)];
  }
}
