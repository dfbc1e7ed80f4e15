#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>
#include <vector>

struct Map {
  float scale;
  float shift;
};

const char *okl_launch_features(cl_command_queue okl_queue, cl_program okl_program, int n, Map map, cl_mem x,
                                cl_mem y, cl_mem total);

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
        okl_driver.launch("_occa_features_0_vector", {groups, 1, 1}, {64, 1, 1}, n, map, okl_driver.buffer(x),
                          okl_driver.buffer(y), okl_driver.buffer(total));
      } else {
        okl_driver.launch("_occa_features_0", {tiles_x, 1, 1}, {64, 1, 1}, n, map, okl_driver.buffer(x),
                          okl_driver.buffer(y), okl_driver.buffer(total));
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
    const long blocks = okl_min((long) okl_driver.resident("_occa_features_1", 34L), (long) tiles_x);
    okl_driver.check_shared(408);
    okl_driver.launch("_occa_features_1", {blocks, 1, 1}, {34, 1, 1}, n, map, okl_driver.buffer(x),
                      okl_driver.buffer(y), okl_driver.buffer(total), units);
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

// OpenCL has buffers where the others have addresses. So that host code can do the same arithmetic here, each
// buffer gets a range of made-up addresses, and starts in the middle of it.
class okl_opencl {
  struct range {
    cl_mem buffer;
    size_t start;
  };

 public:
  okl_opencl(cl_command_queue queue, cl_program program) : queue(queue), program(program) {
    cl_command_queue_properties properties;
    require(clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, nullptr));
    require(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, nullptr));
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
      okl_fail("the queue must be in order, since each nest may depend on the last");
    }
  }

  struct any_pointer {
    size_t address;
    template <class T>
    operator T *() const { return (T *) address; }
  };

  any_pointer address(cl_mem buffer) {
    if (!buffer) return {0};
    for (const range &known : ranges) {
      if (known.buffer == buffer) return {known.start};
    }
    void *host;  // A buffer that uses the caller's memory is only as well aligned as that.
    require(clGetMemObjectInfo(buffer, CL_MEM_HOST_PTR, sizeof host, &host, nullptr));
    return {origin(buffer, (size_t) host % 256)};
  }

  cl_mem buffer(const volatile void *address) const { return find(address).buffer; }

  int resident(const char *, long) const { return info<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS); }

  void check_shared(const long bytes) const {
    if (okl_checking) okl_check_shared(bytes, info<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE));
  }

  template <class... Arguments>
  void launch(const char *kernel, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return check(kernel, grid, block);
    const instance created(program, kernel);
    const size_t sizes[] = {sizeof arguments..., 0};
    const void *const values[] = {&arguments..., nullptr};
    for (cl_uint at = 0; values[at]; ++at) require(clSetKernelArg(created.handle, at, sizes[at], values[at]));
    const size_t local[] = {(size_t) block.x, (size_t) block.y, (size_t) block.z};
    const size_t global[] = {grid.x * local[0], grid.y * local[1], grid.z * local[2]};
    require(clEnqueueNDRangeKernel(queue, created.handle, 3, nullptr, global, local, 0, nullptr, nullptr));
  }

 private:
  enum { range_bits = 48 };

  size_t origin(cl_mem buffer, const size_t misalignment = 0) {
    ranges.push_back({buffer, ((ranges.size() + 1) << range_bits) + (1UL << (range_bits - 1)) + misalignment});
    return ranges.back().start;
  }

  // A kernel's arguments are state, so threads do not share one.
  struct instance {
    cl_kernel handle;
    instance(cl_program program, const char *name) {
      cl_int status;
      handle = clCreateKernel(program, name, &status);
      if (status != CL_SUCCESS) okl_fail("cannot find %s in the program: OpenCL error %ld", name, (long) status);
    }
    instance(const instance &) = delete;
    ~instance() { clReleaseKernel(handle); }
  };

  void check(const char *kernel, const okl_size grid, const okl_size block) const {
    size_t axes[16], required[3];
    require(clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof axes, axes, nullptr));
    const long threads = info<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE), most = CL_LONG_MAX;
    okl_check_block(block, {(long) axes[0], (long) axes[1], (long) axes[2]}, threads);
    if (grid.x > most / block.x || grid.y > most / block.y || grid.z > most / block.z) {
      okl_fail("the grid has too many work-items to count");
    }
    check_built();
    const instance created(program, kernel);
    require(clGetKernelWorkGroupInfo(created.handle, device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required,
                                     required, nullptr));
    const okl_size built = {(long) required[0], (long) required[1], (long) required[2]};
    if (built.x && (built.x != block.x || built.y != block.y || built.z != block.z)) {
      okl_fail("the program's %s has another block; translate kernels and launchers with the same flags", kernel);
    }
  }

  // The log says why a build has failed. On PoCL, that may be the kernels' own #error.
  void check_built() const {
    cl_build_status status;
    require(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof status, &status, nullptr));
    if (status != CL_BUILD_ERROR) return;
    size_t bytes;
    require(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &bytes));
    std::vector<char> log(bytes + 1);
    require(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, bytes, log.data(), nullptr));
    okl_fail("the program's build has failed: %s", log.data());
  }

  static void require(const cl_int status) {
    if (status != CL_SUCCESS) okl_fail("OpenCL error %ld", (long) status);
  }

  template <class T>
  T info(const cl_device_info which) const {
    T value;
    require(clGetDeviceInfo(device, which, sizeof value, &value, nullptr));
    return value;
  }

  range find(const volatile void *address) const {
    const size_t number = (size_t) address >> range_bits;
    return number >= 1 && number <= ranges.size() ? ranges[number - 1] : range{nullptr, (size_t) address};
  }

  cl_command_queue queue;
  cl_program program;
  cl_device_id device;
  std::vector<range> ranges;
};

}  // namespace okl_host_features
}  // namespace

const char *okl_launch_features(cl_command_queue okl_queue, cl_program okl_program, int n, Map map, cl_mem x,
                                cl_mem y, cl_mem total) {
  return okl_host_features::okl_run("features", [&] {
    okl_host_features::okl_opencl okl_driver{okl_queue, okl_program};
    okl_host_features::features(okl_driver, n, map, okl_driver.address(x), okl_driver.address(y),
                                okl_driver.address(total));
  });
}
