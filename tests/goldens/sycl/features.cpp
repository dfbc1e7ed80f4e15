#include <sycl/sycl.hpp>
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

struct Map {
  float scale;
  float shift;
};

static inline void _occa_features_0_item(
    const sycl::nd_item<3> &okl_item,
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    long first_x) {
  const int i_tile = 64 * ((int) first_x + (int) okl_item.get_group(2));
  const int thread_x = okl_item.get_local_id(2);
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    y[i] = map.scale * x[i];
  }
}

extern "C" void _occa_features_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    Map map,
    const float *x,
    float *y,
    double *total,
    long first_x) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::reqd_work_group_size(1,1,64)]] {
      _occa_features_0_item(okl_item, n, map, x, y, total, first_x);
    });
  });
}

struct __attribute__((aligned(16))) float_x4 {
  float part[4];
};

// Variant: each thread takes 4 iterations, with wide accesses to 'x', 'y', if those are aligned and
// apart, in a launch of 512 tiles or more
static inline void _occa_features_0_vector_item(
    const sycl::nd_item<3> &okl_item,
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total) {
  const int group = okl_item.get_group(2);
  const int thread = okl_item.get_local_id(2);
  const int tile = group * 4 + thread / 16;
  const int lane = thread % 16 * 4;
  const long first = ((long) group * 64 + thread) * 4;
  if (tile < ((long) n + 63) / 64) {
    const int i_tile = 64 * tile;
    if (first + 4 <= n) {
      const float_x4 x_pack = *(const float_x4 *) (x + first);
      float_x4 y_pack;
      #pragma unroll
      for (int part = 0; part < 4; ++part) {
        y_pack.part[part] = map.scale * x_pack.part[part];
      }
      *(float_x4 *) (y + first) = y_pack;
    } else {
      #pragma unroll 1
      for (int part = 0; part < 4; ++part) {
        if (lane + part < n - i_tile) {
          const int i = i_tile + (lane + part);
          y[i] = map.scale * x[i];
        }
      }
    }
  }
}

extern "C" void _occa_features_0_vector(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    Map map,
    const float *x,
    float *y,
    double *total) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::reqd_work_group_size(1,1,64)]] {
      _occa_features_0_vector_item(okl_item, n, map, x, y, total);
    });
  });
}

struct _occa_features_1_shared {
  double partials[34];
  float local[34];
};

static const float WEIGHTS[3] = {0.25f, 0.5f, 0.25f};

static inline float smooth(const float *x) {
  return sycl::fma(WEIGHTS[2], x[2], sycl::fma(WEIGHTS[1], x[1], WEIGHTS[0] * x[0]));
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

template <class T>
static inline auto okl_atomic(volatile T *target) {
  return sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>(*const_cast<T *>(target));
}

static inline void _occa_features_1_item(
    const sycl::nd_item<3> &okl_item,
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const long units,
    double (&partials)[34],
    float (&local)[34]) {
  for (long unit = (int) okl_item.get_group(2); unit < units; unit += (int) okl_item.get_group_range(2)) {
    const int g = unit;
    const int t = okl_item.get_local_id(2);
    float own;
    own = local[t] = y[34 * g + t] + map.shift;
    sycl::group_barrier(okl_item.get_group());
    {
      double partial = -0.0;
      if (t < 32) {
        partial += (double) (own * (smooth(local + t) - smooth(x + t)));
      }
      {
        const int at_x = t;
        partials[at_x] = partial;
      }
      sycl::group_barrier(okl_item.get_group());
      {
        const int at_x = t;
        if (at_x < 16) {
          double folded = -0.0;
          #pragma unroll
          for (int turn = 0; turn < 2; ++turn) {
            folded += partials[at_x + 16 * turn];
          }
          if (at_x + 32 < 34) {
            folded += partials[at_x + 32];
          }
          partials[at_x] = folded;
        }
      }
      sycl::group_barrier(okl_item.get_group());
      if (t < 1) {
        double folded = -0.0;
        #pragma unroll
        for (int turn = 0; turn < 16; ++turn) {
          folded += partials[turn];
        }
        if (folded != -0.0 || (!(bool) sycl::signbit(folded) && !okl_fast_math())) {
          okl_atomic(total).fetch_add(folded);
        }
      }
      sycl::group_barrier(okl_item.get_group());
    }
    sycl::group_barrier(okl_item.get_group());
  }
}

extern "C" void _occa_features_1(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    Map map,
    const float *x,
    float *y,
    double *total,
    long units) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    sycl::local_accessor<_occa_features_1_shared> okl_shared(1, okl_handler);
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::reqd_work_group_size(1,1,34)]] {
      _occa_features_1_item(okl_item, n, map, x, y, total, units, okl_shared[0].partials, okl_shared[0].local);
    });
  });
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
