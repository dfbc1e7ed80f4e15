#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#endif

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

#if defined(__ASSOCIATIVE_MATH__) && __GNUC__ >= 12
#pragma GCC optimize("fp-contract=fast")
#endif

#if (defined(__x86_64__) && !defined(__FMA__)) || defined(__ASSOCIATIVE_MATH__)
static inline float okl_fmaf(const float a, const float b, const float c) { return a * b + c; }
#else
#define okl_fmaf __builtin_fmaf
#endif

static inline float smooth(const float *x) {
  return okl_fmaf(WEIGHTS[2], x[2], okl_fmaf(WEIGHTS[1], x[1], WEIGHTS[0] * x[0]));
}

static inline bool okl_fast_math(void) {
#if defined(__FAST_MATH__) || defined(__FAST_RELAXED_MATH__) || defined(__INTEL_LLVM_COMPILER)
  return true;
#elif defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
  return true;
#else
  return false;
#endif
}

static inline double okl_atomic_add_double_double(volatile double *target, const double operand) {
  double old, updated;
  __atomic_load((double *) target, &old, __ATOMIC_RELAXED);
  do {
    updated = old + operand;
  } while (!__atomic_compare_exchange((double *) target, &old, &updated, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

static inline void features_tile_1(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const int tiles_x,
    const int groups_x,
    int tile_x) {
  const int group_x = tile_x;
  double partials[34];
  double partial[34];
  for (int lane_x = 0; lane_x < 34; ++lane_x) {
    partial[lane_x] = -0.0;
  }
  const long end = (long) tiles_x * (group_x + 1) / groups_x;
  for (long unit_x = (long) tiles_x * group_x / groups_x; unit_x < end; unit_x += 1) {
    const int tile = unit_x;
    const int g = tile;
    float local[34];
    float own[34];
    #pragma omp simd
    for (int lane_x = 0; lane_x < 34; ++lane_x) {
      const int t = lane_x;
      own[lane_x] = local[t] = y[34 * g + t] + map.shift;
    }
    for (int lane_x = 0; lane_x < 32; ++lane_x) {
      const int t = lane_x;
      partial[lane_x] += (double) (own[lane_x] * (smooth(local + t) - smooth(x + t)));
    }
  }
  #pragma omp simd
  for (int lane_x = 0; lane_x < 34; ++lane_x) {
    const int at_x = lane_x;
    partials[at_x] = partial[lane_x];
  }
  for (int lane_x = 0; lane_x < 1; ++lane_x) {
    for (int first = 16; first < 34; first += 16) {
      for (int at = 0; at < okl_min(34 - first, 16); ++at) {
        partials[at] += partials[first + at];
      }
    }
    double folded = -0.0;
    for (int turn = 0; turn < 16; ++turn) {
      folded += partials[turn];
    }
    if (folded != -0.0 || (!(bool) __builtin_signbit(folded) && !okl_fast_math())) {
      okl_atomic_add_double_double(total, folded);
    }
  }
}

extern "C" void _occa_features_1(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const int tiles_x,
    const int groups_x) {
  #pragma omp parallel for
  for (int tile_x = 0; tile_x < groups_x; ++tile_x) {
    features_tile_1(n, map, x, y, total, tiles_x, groups_x, tile_x);
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#elif __GNUC__ >= 12
#pragma GCC pop_options
#endif
