extern "C" __global__ __launch_bounds__(256) void _occa_smooth_0(
    const int nx,
    const int ny,
    const float *u,
    float *v,
    long first_y) {
  const int j_tile = 1 + 16 * ((int) first_y + (int) blockIdx.y);
  const int thread_x = threadIdx.x;
  const int thread_y = threadIdx.y;
  const int i_tile = 1 + 16 * (int) blockIdx.x;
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
extern "C" __global__ __launch_bounds__(256) void _occa_smooth_0_tuned(
    const int nx,
    const int ny,
    const float *u,
    float *v,
    const int i_end,
    const int j_end,
    long first_y) {
  const int tile_j = (int) first_y + (int) blockIdx.y;
  const int thread_i = threadIdx.x;
  const int thread_j = threadIdx.y;
  const int tile_i = blockIdx.x;
  const int i_tile = 128 * tile_i;
  const int j_tile = 1 + 2 * tile_j;
  const int i = i_tile + thread_i;
  const int j = j_tile + thread_j;
  if (i >= 1 && i < i_end && j < j_end) {
    v[i + (long) nx * j] = u[i - 1 + (long) nx * j] + u[i + 1 + (long) nx * j] + u[i + (long) nx * (j - 1)] +
        u[i + (long) nx * (j + 1)];
  }
}
