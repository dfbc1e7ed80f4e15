#include <cuda_runtime.h>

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

#ifndef OKL_SUPPORT_CUDA
#define OKL_SUPPORT_CUDA
namespace {

struct okl_cuda {
  cudaStream_t stream;

  static void require(const cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // It is reported here, and must not surface again at the caller's next check.
    okl_fail("CUDA: %s", cudaGetErrorString(status));
  }

  static dim3 dimensions(const okl_size &size) { return dim3((unsigned) size.x, (unsigned) size.y, (unsigned) size.z); }

  static long attribute(const cudaDeviceAttr which) {
    int device, value;
    require(cudaGetDevice(&device));
    require(cudaDeviceGetAttribute(&value, which, device));
    return value;
  }

  // Opts in to what is beyond the portable limits, and gives the most threads that a block can have.
  template <class Function>
  static long prepare(const okl_kernel<Function> &kernel) {
    const void *const function = (const void *) kernel.function;
    if (const long bytes = kernel.dynamic_shared_bytes) {
      okl_check_shared(bytes, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
      require(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, (int) bytes));
    }
#if CUDART_VERSION >= 11080
    if (okl_product(kernel.cluster) > 8) {
      require(cudaFuncSetAttribute(function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    }
#endif
    cudaFuncAttributes attributes;
    require(cudaFuncGetAttributes(&attributes, function));
    return attributes.maxThreadsPerBlock;
  }

  // How many clusters, or blocks if there are none, the device holds at once.
  template <class Function>
  static int occupancy(const okl_kernel<Function> &kernel, const long threads) {
    const void *const function = (const void *) kernel.function;
    int count = 0;
#if CUDART_VERSION >= 11080
    if (okl_product(kernel.cluster) > 1) {
      cudaLaunchConfig_t config = {};
      config.gridDim = dimensions(kernel.cluster);
      config.blockDim = dimensions({threads, 1, 1});
      config.dynamicSmemBytes = kernel.dynamic_shared_bytes;
      require(cudaOccupancyMaxActiveClusters(&count, function, &config));
      return count;
    }
#endif
    require(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, (int) threads, kernel.dynamic_shared_bytes));
    return count * (int) attribute(cudaDevAttrMultiProcessorCount);
  }

  template <class Function>
  int resident(const okl_kernel<Function> &kernel, const long threads) const {
    const int count = threads <= prepare(kernel) ? occupancy(kernel, threads) : 0;
    return count ? count : 1;  // If none fits, `check` says why.
  }

  template <class Function>
  void check(const okl_kernel<Function> &kernel, const okl_size &, const okl_size &block) const {
    okl_check_block(block, {1024, 1024, 64}, prepare(kernel));
    if (okl_product(kernel.cluster) > 1 && !occupancy(kernel, okl_product(block))) {
      okl_fail("this device cannot hold a cluster of %ld of these blocks; 8 is portable", okl_product(kernel.cluster));
    }
  }

  template <class Function, class... Arguments>
  void start(const okl_kernel<Function> &kernel, const okl_size &grid, const okl_size &block,
             Arguments... arguments) const {
    void *addresses[] = {&arguments..., nullptr};
    require(cudaLaunchKernel((const void *) kernel.function, dimensions(grid), dimensions(block), addresses,
                             kernel.dynamic_shared_bytes, stream));
  }
};

}  // namespace
#endif

const char *okl_launch_features(cudaStream_t okl_stream, int n, Map map, const float *x, float *y, double *total);

namespace okl_host_features {

static inline bool okl_aligned(const volatile void *pointer, const unsigned long bytes) {
  return (unsigned long) pointer % bytes == 0;
}

static const okl_kernel<decltype(_occa_features_0_vector)> okl_kernel_features_0_vector = {_occa_features_0_vector, 0, 0, {1, 1, 1}, 0};

static const okl_kernel<decltype(_occa_features_0)> okl_kernel_features_0 = {_occa_features_0, 0, 0, {1, 1, 1}, 0};

static const okl_kernel<decltype(_occa_features_1)> okl_kernel_features_1 = {_occa_features_1, 136, 0, {1, 1, 1}, 0};

static inline long okl_min(const long a, const long b) { return a < b ? a : b; }

static void features(okl_cuda &okl_driver, const int n, const Map map, const float *x, float *y, double *total) {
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

const char *okl_launch_features(cudaStream_t okl_stream, int n, Map map, const float *x, float *y, double *total) {
  return okl_run("features", [&] {
    okl_cuda okl_driver{okl_stream};
    okl_host_features::features(okl_driver, n, map, x, y, total);
  });
}
