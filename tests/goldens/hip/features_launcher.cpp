#include <hip/hip_runtime.h>

const char *okl_launch_features(hipStream_t okl_stream, int n, Map map, const float *x, float *y,
                                double *total);

namespace {
namespace okl_host_features {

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
        okl_driver.launch(_occa_features_0, {tiles_x, 1, 1}, {64, 1, 1}, n, map, x, y, total);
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
    okl_driver.launch(_occa_features_1, {blocks, 1, 1}, {34, 1, 1}, n, map, x, y, total, units);
  }
}

// Support code, as far as these kernels use it.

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

struct okl_hip {
  hipStream_t stream;

  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return okl_check_block(block, {1024, 1024, 1024}, most_threads((const void *) kernel));
    void *addresses[] = {&arguments..., nullptr};
    require(hipLaunchKernel((const void *) kernel, dimensions(grid), dimensions(block), addresses, 0, stream));
  }

  void check_shared(const long bytes) const {
    if (okl_checking) okl_check_shared(bytes, attribute(hipDeviceAttributeMaxSharedMemoryPerBlock));
  }

  // How many blocks the device holds at once. If none fits, the launch says why.
  template <class Kernel>
  int resident(Kernel *kernel, const long threads) const {
    int count = 0;
    if (threads <= most_threads((const void *) kernel)) {
      require(hipOccupancyMaxActiveBlocksPerMultiprocessor(&count, (const void *) kernel, (int) threads, 0));
    }
    return count ? count * (int) attribute(hipDeviceAttributeMultiprocessorCount) : 1;
  }

  static long attribute(const hipDeviceAttribute_t which) {
    int device, value;
    require(hipGetDevice(&device));
    require(hipDeviceGetAttribute(&value, which, device));
    return value;
  }

  static long most_threads(const void *kernel) {
    hipFuncAttributes attributes;
    require(hipFuncGetAttributes(&attributes, kernel));
    return attributes.maxThreadsPerBlock;
  }

  static dim3 dimensions(const okl_size size) { return dim3((unsigned) size.x, (unsigned) size.y, (unsigned) size.z); }

  static void require(const hipError_t status) {
    if (status == hipSuccess) return;
    (void) hipGetLastError();  // The error is reported here, and must not surface again at the caller's next check.
    okl_fail("HIP: %s", hipGetErrorString(status));
  }
};

}  // namespace okl_host_features
}  // namespace

const char *okl_launch_features(hipStream_t okl_stream, int n, Map map, const float *x, float *y,
                                double *total) {
  return okl_host_features::okl_run("features", [&] {
    okl_host_features::okl_hip okl_driver{okl_stream};
    okl_host_features::features(okl_driver, n, map, x, y, total);
  });
}
