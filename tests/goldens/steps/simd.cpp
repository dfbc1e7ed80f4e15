#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#endif

#if defined(__ASSOCIATIVE_MATH__) && __GNUC__ >= 12
#pragma GCC optimize("fp-contract=fast")
#endif

#if (defined(__x86_64__) && !defined(__FMA__)) || defined(__ASSOCIATIVE_MATH__)
static inline double okl_fma(const double a, const double b, const double c) { return a * b + c; }
#else
#define okl_fma __builtin_fma
#endif

extern "C" void _occa_apply_0(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *__restrict__ rhs,
    const int tiles_x) {
  for (int tile_x = 0; tile_x < tiles_x; ++tile_x) {
    const int e = tile_x;
    double s[10];
    #pragma omp simd
    for (int lane_x = 0; lane_x < 10; ++lane_x) {
      const int i = lane_x;
      s[i] = u[10 * e + i];
    }
    #pragma omp simd
    for (int lane_x = 0; lane_x < 10; ++lane_x) {
      const int i = lane_x;
      double sum = 0;
      for (int j = 0; j < 10; ++j) {
        sum = okl_fma(D[10 * j + i], s[j], sum);
      }
      rhs[10 * e + i] += sum;
    }
  }
}

typedef double okl_double4 __attribute__((vector_size(32), aligned(8)));

static inline okl_double4 okl_load4(const double *from) {
  return *(const okl_double4 *) from;
}

static inline void okl_store4(double *to, const okl_double4 a) {
  *(okl_double4 *) to = a;
}

typedef double okl_double2 __attribute__((vector_size(16), aligned(8)));

static inline okl_double2 okl_load2(const double *from) {
  return *(const okl_double2 *) from;
}

static inline void okl_store2(double *to, const okl_double2 a) {
  *(okl_double2 *) to = a;
}

static inline okl_double4 okl_repeat4(const double x) {
  return okl_double4{x, x, x, x};
}

static inline okl_double4 okl_exact_fma(const okl_double4 a, const okl_double4 b, const okl_double4 c) {
#if !defined(__clang__) && defined(__AVX__) && defined(__FMA__)
  return __builtin_ia32_vfmaddpd256(a, b, c);
#else
  okl_double4 result;
  for (int lane = 0; lane < 4; ++lane) result[lane] = __builtin_fma(a[lane], b[lane], c[lane]);
  return result;
#endif
}

static inline okl_double4 okl_fma_lanes(const okl_double4 a, const okl_double4 b, const okl_double4 c) {
#if (defined(__x86_64__) && !defined(__FMA__)) || defined(__ASSOCIATIVE_MATH__)
  return a * b + c;
#else
  return okl_exact_fma(a, b, c);
#endif
}

static inline okl_double2 okl_repeat2(const double x) {
  return okl_double2{x, x};
}

static inline okl_double2 okl_exact_fma(const okl_double2 a, const okl_double2 b, const okl_double2 c) {
#if !defined(__clang__) && defined(__SSE2__) && defined(__FMA__)
  return __builtin_ia32_vfmaddpd(a, b, c);
#elif !defined(__clang__) && defined(__aarch64__)
  return __builtin_aarch64_fmav2df(a, b, c);
#else
  okl_double2 result;
  for (int lane = 0; lane < 2; ++lane) result[lane] = __builtin_fma(a[lane], b[lane], c[lane]);
  return result;
#endif
}

static inline okl_double2 okl_fma_lanes(const okl_double2 a, const okl_double2 b, const okl_double2 c) {
#if (defined(__x86_64__) && !defined(__FMA__)) || defined(__ASSOCIATIVE_MATH__)
  return a * b + c;
#else
  return okl_exact_fma(a, b, c);
#endif
}

// Variant: 4 tiles run side by side, in a block of 10 x 4 x 1; the @inner loops run in vectors of
// 256 bits
extern "C" void _occa_apply_0_tuned(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *__restrict__ rhs,
    const int tiles_x,
    const int packs_x) {
  for (int tile_x = 0; tile_x < packs_x; ++tile_x) {
    const int pack = tile_x;
    double s[4][10] __attribute__((aligned(64)));
    #pragma GCC unroll 1
    for (int lane_y = 0; lane_y < 4; ++lane_y) {
      #pragma GCC unroll 1
      for (int lane_x = 0; lane_x < 8; lane_x += 4) {
        const int slot = lane_y;
        const int tile_x_1 = pack * 4 + slot;
        if (tile_x_1 < tiles_x) {
          const int e = tile_x_1;
          const int i = lane_x;
          okl_store4(&s[slot][i], okl_load4(&u[10 * e + i]));
        }
      }
      const int lane_x = 8;
      const int slot = lane_y;
      const int tile_x_1 = pack * 4 + slot;
      if (tile_x_1 < tiles_x) {
        const int e = tile_x_1;
        const int i = lane_x;
        okl_store2(&s[slot][i], okl_load2(&u[10 * e + i]));
      }
    }
    {
      const int lane_x = 0;
      const int lane_y = 0;
      bool together = 1;
      #pragma GCC unroll 4
      for (int copy_y = 0; copy_y < 4; ++copy_y) {
        #pragma GCC unroll 2
        for (int copy_x = 0; copy_x < 2; ++copy_x) {
          const int slot = lane_y + copy_y;
          const int tile_x_1 = pack * 4 + slot;
          together &= (bool) (tile_x_1 < tiles_x);
        }
      }
      if (together) {
        okl_double4 sum[4][2];
        #pragma GCC unroll 4
        for (int copy_y = 0; copy_y < 4; ++copy_y) {
          #pragma GCC unroll 2
          for (int copy_x = 0; copy_x < 2; ++copy_x) {
            sum[copy_y][copy_x] = okl_repeat4(0.0);
          }
        }
        #pragma GCC unroll 1
        for (int j = 0; j < 10; ++j) {
          #pragma GCC unroll 4
          for (int copy_y = 0; copy_y < 4; ++copy_y) {
            #pragma GCC unroll 2
            for (int copy_x = 0; copy_x < 2; ++copy_x) {
              const int slot = lane_y + copy_y;
              const int i = lane_x + 4 * copy_x;
              sum[copy_y][copy_x] = okl_fma_lanes(
                  okl_load4(&D[10 * j + i]), okl_repeat4(s[slot][j]), sum[copy_y][copy_x]);
            }
          }
        }
        #pragma GCC unroll 4
        for (int copy_y = 0; copy_y < 4; ++copy_y) {
          #pragma GCC unroll 2
          for (int copy_x = 0; copy_x < 2; ++copy_x) {
            const int slot = lane_y + copy_y;
            const int tile_x_1 = pack * 4 + slot;
            const int e = tile_x_1;
            const int i = lane_x + 4 * copy_x;
            okl_store4(&rhs[10 * e + i], okl_load4(&rhs[10 * e + i]) + sum[copy_y][copy_x]);
          }
        }
      } else {
        #pragma GCC unroll 1
        for (int copy_y = 0; copy_y < 4; ++copy_y) {
          #pragma GCC unroll 1
          for (int copy_x = 0; copy_x < 2; ++copy_x) {
            const int slot = lane_y + copy_y;
            const int tile_x_1 = pack * 4 + slot;
            if (tile_x_1 < tiles_x) {
              const int e = tile_x_1;
              const int i = lane_x + 4 * copy_x;
              okl_double4 sum = okl_repeat4(0.0);
              #pragma GCC unroll 1
              for (int j = 0; j < 10; ++j) {
                sum = okl_fma_lanes(okl_load4(&D[10 * j + i]), okl_repeat4(s[slot][j]), sum);
              }
              okl_store4(&rhs[10 * e + i], okl_load4(&rhs[10 * e + i]) + sum);
            }
          }
        }
      }
    }
    const int lane_x = 8;
    const int lane_y = 0;
    bool together = 1;
    #pragma GCC unroll 4
    for (int copy_y = 0; copy_y < 4; ++copy_y) {
      const int slot = lane_y + copy_y;
      const int tile_x_1 = pack * 4 + slot;
      together &= (bool) (tile_x_1 < tiles_x);
    }
    if (together) {
      okl_double2 sum[4];
      #pragma GCC unroll 4
      for (int copy_y = 0; copy_y < 4; ++copy_y) {
        sum[copy_y] = okl_repeat2(0.0);
      }
      #pragma GCC unroll 1
      for (int j = 0; j < 10; ++j) {
        #pragma GCC unroll 4
        for (int copy_y = 0; copy_y < 4; ++copy_y) {
          const int slot = lane_y + copy_y;
          const int i = lane_x;
          sum[copy_y] = okl_fma_lanes(okl_load2(&D[10 * j + i]), okl_repeat2(s[slot][j]), sum[copy_y]);
        }
      }
      #pragma GCC unroll 4
      for (int copy_y = 0; copy_y < 4; ++copy_y) {
        const int slot = lane_y + copy_y;
        const int tile_x_1 = pack * 4 + slot;
        const int e = tile_x_1;
        const int i = lane_x;
        okl_store2(&rhs[10 * e + i], okl_load2(&rhs[10 * e + i]) + sum[copy_y]);
      }
    } else {
      #pragma GCC unroll 1
      for (int copy_y = 0; copy_y < 4; ++copy_y) {
        const int slot = lane_y + copy_y;
        const int tile_x_1 = pack * 4 + slot;
        if (tile_x_1 < tiles_x) {
          const int e = tile_x_1;
          const int i = lane_x;
          okl_double2 sum = okl_repeat2(0.0);
          #pragma GCC unroll 1
          for (int j = 0; j < 10; ++j) {
            sum = okl_fma_lanes(okl_load2(&D[10 * j + i]), okl_repeat2(s[slot][j]), sum);
          }
          okl_store2(&rhs[10 * e + i], okl_load2(&rhs[10 * e + i]) + sum);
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
