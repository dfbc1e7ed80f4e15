#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#endif

extern "C" void _occa_sums_0(const int n, const float *__restrict__ x, float *__restrict__ partial) {
  for (int tile_x = 0; tile_x < 8; ++tile_x) {
    const int b = tile_x;
    float sum[64];
    int i[64];
    #pragma omp simd
    for (int lane_x = 0; lane_x < 64; ++lane_x) {
      const int position = lane_x;
      const int t = position;
      sum[lane_x] = 0;
      i[lane_x] = 64 * b + t;
    }
    long first = 64 * (long) b;
    for (; first + 1599 < n; first += 2048L) {
      #pragma omp simd
      for (int lane_x = 0; lane_x < 64; ++lane_x) {
        const int position = lane_x;
        const int t = position;
        #pragma GCC unroll 4
        for (int turn = 0; turn < 4; ++turn) {
          const int i_1 = (int) (first + turn * 512L) + position;
          sum[lane_x] += x[i_1];
        }
      }
    }
    for (; first + 63L < n; first += 512L) {
      #pragma omp simd
      for (int lane_x = 0; lane_x < 64; ++lane_x) {
        const int position = lane_x;
        const int t = position;
        const int i_1 = (int) first + position;
        sum[lane_x] += x[i_1];
      }
    }
    for (int lane_x = 0; lane_x < 64; ++lane_x) {
      const int position = lane_x;
      const int t = position;
      i[lane_x] = (int) first + position;
      for (; i[lane_x] < n; i[lane_x] += 512) {
        sum[lane_x] += x[i[lane_x]];
      }
      partial[64 * b + t] = sum[lane_x];
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#elif __GNUC__ >= 12
#pragma GCC pop_options
#endif
