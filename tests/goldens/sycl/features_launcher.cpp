#include <sycl/sycl.hpp>

const char *okl_launch_features(sycl::queue &okl_queue, int n, Map map, const float *x, float *y,
                                double *total);

namespace {
namespace okl_host_features {

struct okl_error {
  char text[768];
};

// Each value is a long or a string. The zero after them lets compilers take a format that has none.
template <class... Values>
[[noreturn]] void okl_fail(const char *format, const Values... values) {
  okl_error error;
  __builtin_snprintf(error.text, sizeof error.text, format, values..., 0);
  throw error;
}

// `a / okl_checked(b)` is `a / b`, or an error where C leaves the result undefined. Likewise + - * % and shifts.
template <class T>
struct okl_operand {
  T value;
};
template <class T>
okl_operand<T> okl_checked(const T value) { return {value}; }

template <class T>
T okl_exact(const __int128 value) {
  if (value == (T) value) return (T) value;
  okl_fail("host code or a loop bound overflows: a result does not fit in %ld signed bits", 8 * (long) sizeof(T));
}

template <class A, class B, class T = decltype(A() + B())>
T operator+(const A a, const okl_operand<B> b) { return okl_exact<T>((__int128) a + b.value); }

template <class A, class B>
A operator+=(A &a, const okl_operand<B> b) { return a = (A) (a + okl_checked(b.value)); }

template <class A, class B, class T = decltype(A() - B())>
T operator-(const A a, const okl_operand<B> b) { return okl_exact<T>((__int128) a - b.value); }

static inline bool okl_aligned(const volatile void *pointer, const unsigned long bytes) {
  return (unsigned long) pointer % bytes == 0;
}

static inline long okl_min(const long a, const long b) { return a < b ? a : b; }

template <class okl_platform>
void features(okl_platform &okl_driver, const int n, const Map map, const float *x, float *y, double *total) {
  {
    const long tiles_x = ((long) n + 63) / 64;
    if (tiles_x > 0) {
      if (tiles_x >= 512 && okl_aligned(x, 16) && okl_aligned(y, 16)) {
        const long groups = (tiles_x + 3) / 4;
        okl_driver.launch(_occa_features_0_vector, {groups, 1, 1}, {64, 1, 1}, n, map, x, y, total);
      } else {
        for (long first_x = 0; first_x < tiles_x; first_x += okl_checked(33554431)) {
          okl_driver.launch(_occa_features_0, {okl_min(tiles_x - okl_checked(first_x), 33554431L), 1, 1},
                            {64, 1, 1}, n, map, x, y, total, first_x);
        }
      }
    }
  }
  if (n < 34) {
    return;
  }
  const int half = n / 34;
  const int tiles_x = half;
  if (tiles_x > 0) {
    const long units = tiles_x;
    const long blocks = okl_min((long) okl_driver.resident(_occa_features_1, 34L), (long) tiles_x);
    okl_driver.check_shared(408);
    okl_driver.check_real_threads();
    okl_driver.launch(_occa_features_1, {blocks, 1, 1}, {34, 1, 1}, n, map, x, y, total, units);
  }
}

// Support code, as far as these kernels use it.

// Host code cannot read device memory, so it runs twice: to check every launch, and then to make them.
thread_local bool okl_checking;

template <class HostCode>
const char *okl_run(const char *name, const HostCode &host_code) {
  thread_local char message[1024];
  try {
    okl_checking = true;
    host_code();
    okl_checking = false;
    host_code();
    return nullptr;
  } catch (const okl_error &error) {
    __builtin_snprintf(message, sizeof message, "%s: %s", name, error.text);
  } catch (...) {
    __builtin_snprintf(message, sizeof message, "%s: out of memory, or another C++ exception", name);
  }
  return message;
}

struct okl_size {
  long x, y, z;
};

inline void okl_check_block(const okl_size block, const okl_size axes, const long threads) {
  if ((double) block.x * block.y * block.z > threads) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows this kernel %ld threads",
             block.x, block.y, block.z, threads);
  }
  if (block.x > axes.x || block.y > axes.y || block.z > axes.z) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows %ld x %ld x %ld",
             block.x, block.y, block.z, axes.x, axes.y, axes.z);
  }
}

inline void okl_check_shared(const long bytes, const long most) {
  if (bytes > most) okl_fail("@shared takes %ld bytes, but this device allows %ld", bytes, most);
}

struct okl_sycl {
  sycl::queue &queue;

  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return check(grid, block);
    const sycl::range<3> groups(grid.z, grid.y, grid.x), items(block.z, block.y, block.x);
    try {
      kernel(queue, sycl::nd_range<3>(groups * items, items), arguments...);
    } catch (const sycl::exception &error) {
      okl_fail("SYCL: %s", error.what());
    }
  }

  void check_shared(const long bytes) const {
    if (okl_checking) okl_check_shared(bytes, queue.get_device().get_info<sycl::info::device::local_mem_size>());
  }

  void check_real_threads() const {
    if (!okl_checking) return;
    const std::string platform = queue.get_device().get_platform().get_info<sycl::info::platform::name>();
    if (platform.find("Portable Computing Language") == std::string::npos) return;
    okl_fail("PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: \"pocl\"'.");
  }

  template <class Kernel>
  int resident(Kernel *, long) const {
    return (int) queue.get_device().get_info<sycl::info::device::max_compute_units>();
  }

  void check([[maybe_unused]] const okl_size grid, const okl_size block) const {
    if (!queue.is_in_order()) okl_fail("the queue must be in order, since each nest may depend on the last");
    const sycl::device device = queue.get_device();
    const auto axes = device.get_info<sycl::info::device::max_work_item_sizes<3>>();
    const long threads = device.get_info<sycl::info::device::max_work_group_size>();
    okl_check_block(block, {(long) axes[2], (long) axes[1], (long) axes[0]}, threads);
#if __SYCL_ID_QUERIES_FIT_IN_INT__
    if ((double) grid.x * grid.y * grid.z * block.x * block.y * block.z > 2147483647) {
      okl_fail("the launch has 2^31 work-items or more; compile with -fno-sycl-id-queries-fit-in-int");
    }
#endif
  }
};

}  // namespace okl_host_features
}  // namespace

const char *okl_launch_features(sycl::queue &okl_queue, int n, Map map, const float *x, float *y,
                                double *total) {
  return okl_host_features::okl_run("features", [&] {
    okl_host_features::okl_sycl okl_driver{okl_queue};
    okl_host_features::features(okl_driver, n, map, x, y, total);
  });
}
