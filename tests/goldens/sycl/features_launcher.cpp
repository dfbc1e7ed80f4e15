#include <sycl/sycl.hpp>

#ifndef OKL_SUPPORT_COMMON
#define OKL_SUPPORT_COMMON
namespace {

struct okl_size {
  long x, y, z;
};

template <class Function>
struct okl_kernel {
  Function *function;
  long shared_bytes, dynamic_shared_bytes;
  okl_size cluster;
  int simd_length;
};

struct okl_error {
  char text[768];
};

// Each value is a long or a string.
template <class... Values>
[[noreturn]] void okl_fail(const char *format, const Values... values) {
  okl_error error;
  __builtin_snprintf(error.text, sizeof error.text, format, values...);
  throw error;
}

[[noreturn, gnu::unused]] inline void okl_fail(const char *text) { okl_fail("%s", text); }

[[gnu::unused]] inline long okl_product(const okl_size &size) { return size.x * size.y * size.z; }

inline void okl_check_block(const okl_size &block, const okl_size &axes, const long threads) {
  if ((double) block.x * block.y * block.z > threads) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows this kernel %ld threads",
             block.x, block.y, block.z, threads);
  }
  if (block.x > axes.x || block.y > axes.y || block.z > axes.z) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows %ld x %ld x %ld",
             block.x, block.y, block.z, axes.x, axes.y, axes.z);
  }
}

[[gnu::unused]] inline void okl_check_shared(const long bytes, const long most) {
  if (bytes > most) okl_fail("@shared takes %ld bytes, but this device allows %ld", bytes, most);
}

// Host code cannot read device memory, so it runs twice: to check every launch, and then to make them.
thread_local bool okl_checking;
thread_local char okl_message[1024];

template <class Driver, class Function, class... Arguments>
void okl_launch(Driver &driver, const okl_kernel<Function> &kernel, const okl_size &grid, const okl_size &block,
                Arguments... arguments) {
  if (okl_checking) {
    driver.check(kernel, grid, block);
  } else {
    driver.start(kernel, grid, block, arguments...);
  }
}

template <class HostCode>
const char *okl_run(const char *name, const HostCode &host_code) {
  try {
    okl_checking = true;
    host_code();
    okl_checking = false;
    host_code();
    return nullptr;
  } catch (const okl_error &error) {
    __builtin_snprintf(okl_message, sizeof okl_message, "%s: %s", name, error.text);
  } catch (...) {
    __builtin_snprintf(okl_message, sizeof okl_message, "%s: out of memory, or another C++ exception", name);
  }
  return okl_message;
}

}  // namespace
#endif

#ifndef OKL_SUPPORT_SYCL
#define OKL_SUPPORT_SYCL
namespace {

struct okl_sycl {
  sycl::queue &queue;

  template <class Function>
  int resident(const okl_kernel<Function> &, long) const {
    return (int) queue.get_device().get_info<sycl::info::device::max_compute_units>();
  }

  template <class Function>
  void check(const okl_kernel<Function> &kernel, [[maybe_unused]] const okl_size &grid, const okl_size &block) const {
    namespace info = sycl::info::device;
    if (!queue.is_in_order()) okl_fail("the queue must be in order, since each nest may depend on the last");
    const sycl::device device = queue.get_device();
    const auto axes = device.get_info<info::max_work_item_sizes<3>>();
    const long threads = device.get_info<info::max_work_group_size>();
    okl_check_block(block, {(long) axes[2], (long) axes[1], (long) axes[0]}, threads);
    if (kernel.shared_bytes) okl_check_shared(kernel.shared_bytes, device.get_info<info::local_mem_size>());
    if (kernel.simd_length) {
      bool supported = false;
      for (const long size : device.get_info<info::sub_group_sizes>()) supported |= size == kernel.simd_length;
      if (!supported) okl_fail("this device has no sub-groups of %ld, as @simd_length asks", (long) kernel.simd_length);
    }
#if __SYCL_ID_QUERIES_FIT_IN_INT__
    if ((double) okl_product(grid) * okl_product(block) > 2147483647) {
      okl_fail("the launch has 2^31 work-items or more; compile with -fno-sycl-id-queries-fit-in-int");
    }
#endif
  }

  template <class Function, class... Arguments>
  void start(const okl_kernel<Function> &kernel, const okl_size &grid, const okl_size &block,
             Arguments... arguments) const {
    const sycl::range<3> groups(grid.z, grid.y, grid.x), items(block.z, block.y, block.x);
    try {
      kernel.function(queue, sycl::nd_range<3>(groups * items, items), arguments...);
    } catch (const sycl::exception &error) {
      okl_fail("SYCL: %s", error.what());
    }
  }
};

}  // namespace
#endif

#ifndef OKL_SUPPORT_ARITHMETIC
#define OKL_SUPPORT_ARITHMETIC
namespace {

// `a / okl_checked(b)` is `a / b`, or an error where C leaves the result undefined. Likewise + - * % and shifts.
template <class T>
struct okl_operand {
  T value;
};

template <class T>
okl_operand<T> okl_checked(const T value) { return {value}; }

template <class T>
T okl_exact(const __int128 value) {
  if (value != (T) value) {
    okl_fail("host code or a loop bound overflows: a result does not fit in %ld signed bits", 8 * (long) sizeof(T));
  }
  return (T) value;
}

template <class T>
__int128 okl_divisor(const T value) {
  if (value == 0) okl_fail("host code or a loop bound divides by zero");
  return value;
}

template <class T>
int okl_shift(const long count) {
  const long bits = 8 * sizeof(T);
  if (count < 0 || count >= bits) okl_fail("host code or a loop bound shifts a %ld-bit integer by %ld", bits, count);
  return (int) count;
}

#define OKL_OPERATOR(op, result)                                                     \
  template <class A, class B>                                                        \
  auto operator op(const A a, const okl_operand<B> operand) -> decltype(a op B()) {  \
    typedef decltype(a op B()) T;                                                    \
    const B b = operand.value;                                                       \
    return result;                                                                   \
  }                                                                                  \
  template <class A, class B>                                                        \
  A operator op##=(A &a, const okl_operand<B> operand) { return a = (A) (a op operand); }
OKL_OPERATOR(+, okl_exact<T>((__int128) a + b))
OKL_OPERATOR(-, okl_exact<T>((__int128) a - b))
OKL_OPERATOR(*, okl_exact<T>((__int128) a * b))
OKL_OPERATOR(/, okl_exact<T>((T) a / okl_divisor<T>(b)))
OKL_OPERATOR(%, (T) ((T) a % okl_divisor<T>(b)))
OKL_OPERATOR(<<, (T) ((unsigned long) a << okl_shift<T>(b)))
OKL_OPERATOR(>>, a >> okl_shift<T>(b))
#undef OKL_OPERATOR

}  // namespace
#endif

const char *okl_launch_features(sycl::queue &okl_queue, int n, Map map, const float *x, float *y, double *total);

namespace okl_host_features {

static inline bool okl_aligned(const volatile void *pointer, const unsigned long bytes) {
  return (unsigned long) pointer % bytes == 0;
}

static const okl_kernel<decltype(_occa_features_0_vector)> okl_kernel_features_0_vector = {_occa_features_0_vector, 0, 0, {1, 1, 1}, 0};

static inline long okl_min(const long a, const long b) { return a < b ? a : b; }

static const okl_kernel<decltype(_occa_features_0)> okl_kernel_features_0 = {_occa_features_0, 0, 0, {1, 1, 1}, 0};

static const okl_kernel<decltype(_occa_features_1)> okl_kernel_features_1 = {_occa_features_1, 136, 0, {1, 1, 1}, 0};

static void features(okl_sycl &okl_driver, const int n, const Map map, const float *x, float *y, double *total) {
  {
    const long tiles_x = ((long) n + 63) / 64;
    if (tiles_x > 0) {
      if (tiles_x >= 512 && (okl_aligned(x, 16) && okl_aligned(y, 16))) {
        const long groups = (tiles_x + 3) / 4;
        okl_launch(okl_driver, okl_kernel_features_0_vector, {groups, 1, 1}, {64, 1, 1}, n, map, x, y, total);
      } else {
        for (long first_x = 0; first_x < tiles_x; first_x += okl_checked(33554431)) {
          okl_launch(okl_driver, okl_kernel_features_0, {okl_min(tiles_x - okl_checked(first_x), 33554431L), 1, 1}, {64, 1, 1}, n, map, x, y, total, first_x);
        }
      }
    }
  }
  if (n < 34) {
    return;
  }
  const int half = n / 34;
  {
    const int tiles_x = half;
    if (tiles_x > 0) {
      const long units = (long) tiles_x;
      const long blocks = okl_min((long) okl_driver.resident(okl_kernel_features_1, 34L), (long) tiles_x);
      okl_launch(okl_driver, okl_kernel_features_1, {blocks, 1, 1}, {34, 1, 1}, n, map, x, y, total, units);
    }
  }
}

}  // namespace okl_host_features

const char *okl_launch_features(sycl::queue &okl_queue, int n, Map map, const float *x, float *y, double *total) {
  return okl_run("features", [&] {
    okl_sycl okl_driver{okl_queue};
    okl_host_features::features(okl_driver, n, map, x, y, total);
  });
}
