struct Map {
  float scale;
  float shift;
};

static inline int okl_min(const int a, const int b) { return a < b ? a : b; }

static inline void features_tile(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const long tiles_x,
    int tile_x) {
  const int i_tile = 64 * tile_x;
  #pragma omp simd
  for (int lane_x = 0; lane_x < okl_min(64, n - i_tile); ++lane_x) {
    const int i = i_tile + lane_x;
    y[i] = map.scale * x[i];
  }
}

extern "C" void _occa_features_0(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const long tiles_x) {
  #pragma omp parallel for
  for (int tile_x = 0; tile_x < tiles_x; ++tile_x) {
    features_tile(n, map, x, y, total, tiles_x, tile_x);
  }
}

static const float WEIGHTS[3] = {0.25f, 0.5f, 0.25f};

static inline float smooth(const float *x) {
  return WEIGHTS[0] * x[0] + WEIGHTS[1] * x[1] + WEIGHTS[2] * x[2];
}

static inline void okl_atomic_add_double_double(volatile double *target, const double operand) {
  double seen, updated;
  __atomic_load((double *) target, &seen, __ATOMIC_RELAXED);
  do {
    updated = seen + operand;
  } while (!__atomic_compare_exchange((double *) target, &seen, &updated, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

static inline void features_tile_1(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const int tiles_x,
    int tile_x) {
  const int g = tile_x;
  float local[34];
  float own[34];
  #pragma omp simd
  for (int lane_x = 0; lane_x < 34; ++lane_x) {
    const int t = lane_x;
    own[lane_x] = local[t] = y[34 * g + t] + map.shift;
  }
  for (int lane_x = 0; lane_x < 32; ++lane_x) {
    const int t = lane_x;
    okl_atomic_add_double_double(total, own[lane_x] * (smooth(local + t) - smooth(x + t)));
  }
}

extern "C" void _occa_features_1(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const int tiles_x) {
  #pragma omp parallel for
  for (int tile_x = 0; tile_x < tiles_x; ++tile_x) {
    features_tile_1(n, map, x, y, total, tiles_x, tile_x);
  }
}
