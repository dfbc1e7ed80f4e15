#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#endif

static inline long okl_min(const long a, const long b) { return a < b ? a : b; }

extern "C" void _occa_smooth_0(
    const int nx,
    const int ny,
    const float *u,
    float *v,
    const long tiles_x,
    const long tiles_y) {
  for (int tile_y = 0; tile_y < tiles_y; ++tile_y) {
    for (int tile_x = 0; tile_x < tiles_x; ++tile_x) {
      const int j_tile = 1 + 16 * tile_y;
      const int first_tile = tile_x;
      if (first_tile % 256 == 0) {
        for (int lane_y = 0; lane_y < okl_min(16L, (long) (ny - 1) - j_tile); ++lane_y) {
          const int j = j_tile + lane_y;
          for (int tile = first_tile; tile < okl_min((long) first_tile + 256, tiles_x); ++tile) {
            const int i_tile = 1 + 16 * tile;
            #pragma omp simd
            for (int lane_x = 0; lane_x < okl_min(16L, (long) (nx - 1) - i_tile); ++lane_x) {
              const int i = i_tile + lane_x;
              v[i + (long) nx * j] = u[i - 1 + (long) nx * j] + u[i + 1 + (long) nx * j] +
                  u[i + (long) nx * (j - 1)] + u[i + (long) nx * (j + 1)];
            }
          }
        }
      }
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#elif __GNUC__ >= 12
#pragma GCC pop_options
#endif
