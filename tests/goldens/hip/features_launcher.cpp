#include <hip/hip_runtime.h>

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

#ifndef OKL_SUPPORT_HIP
#define OKL_SUPPORT_HIP
namespace {

struct okl_hip {
  hipStream_t stream;

  static void require(const hipError_t status) {
    if (status == hipSuccess) return;
    (void) hipGetLastError();  // It is reported here, and must not surface again at the caller's next check.
    okl_fail("HIP: %s", hipGetErrorString(status));
  }

  static dim3 dimensions(const okl_size &size) { return dim3((unsigned) size.x, (unsigned) size.y, (unsigned) size.z); }

  static long attribute(const hipDeviceAttribute_t which) {
    int device, value;
    require(hipGetDevice(&device));
    require(hipDeviceGetAttribute(&value, which, device));
    return value;
  }

  template <class Function>
  static long most_threads(const okl_kernel<Function> &kernel) {
    hipFuncAttributes attributes;
    require(hipFuncGetAttributes(&attributes, (const void *) kernel.function));
    return attributes.maxThreadsPerBlock;
  }

  template <class Function>
  int resident(const okl_kernel<Function> &kernel, const long threads) const {
    int count = 0;
    if (threads <= most_threads(kernel)) {
      require(hipOccupancyMaxActiveBlocksPerMultiprocessor(&count, (const void *) kernel.function, (int) threads, 0));
    }
    return count ? count * (int) attribute(hipDeviceAttributeMultiprocessorCount) : 1;
  }

  template <class Function>
  void check(const okl_kernel<Function> &kernel, const okl_size &, const okl_size &block) const {
    okl_check_block(block, {1024, 1024, 1024}, most_threads(kernel));
    if (kernel.shared_bytes) okl_check_shared(kernel.shared_bytes, attribute(hipDeviceAttributeMaxSharedMemoryPerBlock));
  }

  template <class Function, class... Arguments>
  void start(const okl_kernel<Function> &kernel, const okl_size &grid, const okl_size &block,
             Arguments... arguments) const {
    void *addresses[] = {&arguments..., nullptr};
    require(hipLaunchKernel((const void *) kernel.function, dimensions(grid), dimensions(block), addresses, 0, stream));
  }
};

}  // namespace
#endif

const char *okl_launch_features(hipStream_t okl_stream, int n, Map map, const float *x, float *y, double *total);

namespace okl_host_features {

static inline bool okl_aligned(const volatile void *pointer, const unsigned long bytes) {
  return (unsigned long) pointer % bytes == 0;
}

static const okl_kernel<decltype(_occa_features_0_vector)> okl_kernel_features_0_vector = {_occa_features_0_vector, 0, 0, {1, 1, 1}, 0};

static const okl_kernel<decltype(_occa_features_0)> okl_kernel_features_0 = {_occa_features_0, 0, 0, {1, 1, 1}, 0};

static const okl_kernel<decltype(_occa_features_1)> okl_kernel_features_1 = {_occa_features_1, 136, 0, {1, 1, 1}, 0};

static inline long okl_min(const long a, const long b) { return a < b ? a : b; }

static void features(okl_hip &okl_driver, const int n, const Map map, const float *x, float *y, double *total) {
  {
    const long tiles_x = ((long) n + 63) / 64;
    if (tiles_x > 0) {
      if (tiles_x >= 512 && (okl_aligned(x, 16) && okl_aligned(y, 16))) {
        const long groups = (tiles_x + 3) / 4;
        okl_launch(okl_driver, okl_kernel_features_0_vector, {groups, 1, 1}, {64, 1, 1}, n, map, x, y, total);
      } else {
        okl_launch(okl_driver, okl_kernel_features_0, {tiles_x, 1, 1}, {64, 1, 1}, n, map, x, y, total);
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

const char *okl_launch_features(hipStream_t okl_stream, int n, Map map, const float *x, float *y, double *total) {
  return okl_run("features", [&] {
    okl_hip okl_driver{okl_stream};
    okl_host_features::features(okl_driver, n, map, x, y, total);
  });
}
