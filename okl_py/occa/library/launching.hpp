// Launches on a GPU.
//
// OpenCL's launches are OCCA's. On CUDA and HIP, OCCA cannot ask for dynamic shared memory, and packs some arguments
// wrongly, so we launch. Once for each device kernel, OCCA is made to begin a launch, which shows us its function.

namespace {

typedef int LaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared,
                         void *stream, void **arguments, void **extra);

namespace cuda {
enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MAX_SHARED_MEMORY_OPTIN = 97 };
enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14 };
constexpr long PORTABLE_CLUSTER = 8;

struct LaunchConfig {
  unsigned grid[3], block[3], shared;
  void *stream, *attributes;
  unsigned attribute_count;
};

const Symbol<LaunchKernel> launch = "cuLaunchKernel";
const Symbol<int(void *)> synchronize = "cuStreamSynchronize";
const Symbol<int(int, const char **)> error_string = "cuGetErrorString";
const Symbol<int(int *)> current_device = "cuCtxGetDevice";
const Symbol<int(long *)> current_context = "cuCtxGetCurrent";
const Symbol<int(long)> set_context = "cuCtxSetCurrent";
const Symbol<int(int *, int, int)> device_attribute = "cuDeviceGetAttribute";
const Symbol<int(void *, int, int)> set_attribute = "cuFuncSetAttribute";
const Symbol<int(int *, void *, int, size_t)> active_blocks = "cuOccupancyMaxActiveBlocksPerMultiprocessor";
const Symbol<int(int *, void *, const LaunchConfig *)> active_clusters = "cuOccupancyMaxActiveClusters";

void require(const int status) {
  const char *text = nullptr;
  if (status) error_string(status, &text);
  if (status) throw std::runtime_error("CUDA: " + (text ? text : "error " + std::to_string(status)));
}

int attribute(const int which) {
  int device, value;
  require(current_device(&device));
  require(device_attribute(&value, which, device));
  return value;
}
} // namespace cuda

namespace hip {
const Symbol<LaunchKernel> launch = "hipModuleLaunchKernel";
const Symbol<int(void *)> synchronize = "hipStreamSynchronize";
const Symbol<const char *(int)> error_string = "hipGetErrorString";
const Symbol<int(int *, int *, void *, size_t, int)> fullest_launch = "hipModuleOccupancyMaxPotentialBlockSize";

void require(const int status) {
  if (status) throw std::runtime_error(string("HIP: ") + error_string(status));
}
} // namespace hip

namespace opencl {
enum { PLATFORM_NAME = 0x0902, DEVICE_MAX_COMPUTE_UNITS = 0x1002, DEVICE_PLATFORM = 0x1031, QUEUE_DEVICE = 0x1091 };
enum { DEVICE_SINGLE_FP_CONFIG = 0x101B, FP_FMA = 1 << 5, FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7 };
typedef Symbol<int(void *, unsigned, size_t, void *, size_t *)> Query;

const Query of_queue = "clGetCommandQueueInfo", of_device = "clGetDeviceInfo", of_platform = "clGetPlatformInfo";

template <class T>
T info(const Query &query, void *object, const unsigned which) {
  T value = {};
  if (const int status = query(object, which, sizeof value, &value, nullptr))
    throw std::runtime_error("OpenCL error " + std::to_string(status));
  return value;
}
} // namespace opencl

// The property `arch` of a device, where it changes a translation.
string architecture(const string &mode, const occa::Device *device) {
  if (mode == "CUDA") {
    occa::set_cuda_context(occa::mode_device(device));
    using namespace cuda;
    return "sm_" + std::to_string(10 * attribute(CAPABILITY_MAJOR) + attribute(CAPABILITY_MINOR));
  }
  if (mode != "OpenCL") return "";
  using namespace opencl;
  struct Name {
    char text[1024];
  };
  void *const id = info<void *>(of_queue, occa::opencl_device_queue(occa::mode_device(device)), QUEUE_DEVICE);
  const Name name = info<Name>(of_platform, info<void *>(of_device, id, DEVICE_PLATFORM), PLATFORM_NAME);
  return std::strstr(name.text, "Portable Computing Language") ? "pocl" : "";
}

// The flags with which a GPU's compiler computes what every other mode does. They follow the program's own, and so win.
// runtime/drivers/cuda_hip/nvrtc.py says which fault of nvcc's its second flag avoids.
string required_flags(const string &mode, const occa::Device *device) {
  if (mode == "CUDA" || (mode == "HIP" && !hip::launch.find()))
    return " --fmad=false -Xcicc=--Xllc,-do-base-address-strength-reduce=0";
  if (mode == "HIP") return " -ffp-contract=off";
  using namespace opencl;
  void *const id = info<void *>(of_queue, occa::opencl_device_queue(occa::mode_device(device)), QUEUE_DEVICE);
  const unsigned long has = info<unsigned long>(of_device, id, DEVICE_SINGLE_FP_CONFIG);
  return string(has & FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? " -cl-fp32-correctly-rounded-divide-sqrt" : "") +
         (has & FP_FMA ? "" : " -DOKL_NO_FMA");
}

// A device kernel as its driver knows it. HIP is CUDA underneath on NVIDIA's GPUs.
struct Native {
  bool is_cuda = false;
  void *function = nullptr, *stream = nullptr;
};

thread_local Native *awaited;

thread_local long launches_started;

// What OCCA's device kernels are to their driver.
class Functions {
public:
  struct Function {
    bool is_cuda;
    void *handle;
    long context; // In OCCA's CUDA mode.
  };

  Function of(const okl_occa_function &wanted) {
    const std::lock_guard guard(lock);
    if (const auto found = known.find(wanted.kernel); found != known.end()) return found->second;
    const Native shown = shown_by_occa(wanted.kernel);
    Function function = {shown.is_cuda, shown.function, 0};
    if (wanted.mode == okl_occa_cuda) cuda::require(cuda::current_context(&function.context));
    modules().before_unloading(function.handle, [this, kernel = wanted.kernel] {
      const std::lock_guard guard(lock);
      known.erase(kernel);
    });
    return known[wanted.kernel] = function;
  }

private:
  std::mutex lock;
  std::map<void *, Function> known;

  // No driver takes the block, should the launch ever get past us.
  static Native shown_by_occa(void *mode_kernel) {
    occa::Kernel kernel(mode_kernel);
    occa::clear_arguments(&kernel);
    occa::set_sizes(&kernel, occa::Dim{3, 1, 1, 1}, occa::Dim{3, 1 << 20, 1, 1});
    struct Awaiting : Native {
      Awaiting() { awaited = this; }
      ~Awaiting() { awaited = nullptr; }
    } found;
    occa::run(&kernel);
    if (!found.function) throw std::runtime_error("this OCCA starts its kernels in a way that we do not know");
    return found;
  }
};

// On CUDA this also makes the kernel's context the current one, as a launch by OCCA does.
Native native(const okl_occa_function &wanted) {
  static Functions *const functions = new Functions;
  const Functions::Function function = functions->of(wanted);
  const bool is_cuda_mode = wanted.mode == okl_occa_cuda;
  if (is_cuda_mode) cuda::require(cuda::set_context(function.context));
  return {function.is_cuda, wanted.contender ? wanted.contender : function.handle,
          (is_cuda_mode ? occa::cuda_stream : occa::hip_stream)(wanted.kernel)};
}

long cluster_size(const okl_occa_function &wanted) { return wanted.cluster[0] * wanted.cluster[1] * wanted.cluster[2]; }

// The same, with leave to use more than the portable shared memory and cluster.
Native prepared(const okl_occa_function &wanted) {
  const Native kernel = native(wanted);
  if (!kernel.is_cuda) return kernel;
  const long bytes = wanted.dynamic_shared;
  if (bytes && cuda::set_attribute(kernel.function, cuda::MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes)) {
    throw std::runtime_error("@shared takes " + std::to_string(bytes) + " bytes, but this device allows " +
                             std::to_string(cuda::attribute(cuda::MAX_SHARED_MEMORY_OPTIN)));
  }
  if (cluster_size(wanted) > cuda::PORTABLE_CLUSTER)
    cuda::require(cuda::set_attribute(kernel.function, cuda::NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  return kernel;
}

void launch_natively(const okl_occa_function &wanted, const okl_occa_launch &launch) {
  const Native kernel = prepared(wanted);
  const long *const grid = launch.grid, *const block = launch.block;
  const TimedOnGpu timed = timed_launch(kernel.is_cuda, kernel.function, kernel.stream, grid[0] * grid[1] * grid[2]);
  const int status = (kernel.is_cuda ? cuda::launch : hip::launch)(
      kernel.function, grid[0], grid[1], grid[2], block[0], block[1], block[2], wanted.dynamic_shared, kernel.stream,
      launch.arguments, nullptr);
  (kernel.is_cuda ? cuda::require : hip::require)(status);
  ++launches_started;
}

void launch_through_occa(const okl_occa_function &wanted, const okl_occa_launch &launch) {
  const auto dim = [](const long *sizes) { return occa::Dim{3, 0UL + sizes[0], 0UL + sizes[1], 0UL + sizes[2]}; };
  occa::Kernel kernel(wanted.kernel);
  occa::KernelArg arguments;
  for (int at = 0; at < launch.count; ++at) occa::add_bytes(&arguments, launch.arguments[at], launch.sizes[at]);
  occa::clear_arguments(&kernel);
  occa::push_argument(&kernel, arguments);
  occa::set_sizes(&kernel, dim(launch.grid), dim(launch.block));
  occa::run(&kernel);
}

int resident(const okl_occa_function &wanted, const int threads) {
  if (wanted.mode == okl_occa_opencl) {
    using namespace opencl;
    void *const device = info<void *>(of_queue, occa::opencl_kernel_queue(wanted.kernel), QUEUE_DEVICE);
    return info<unsigned>(of_device, device, DEVICE_MAX_COMPUTE_UNITS);
  }
  const Native kernel = prepared(wanted);
  int count = 0;
  if (!kernel.is_cuda) {
    int block = 0;
    hip::require(hip::fullest_launch(&count, &block, kernel.function, wanted.dynamic_shared, threads));
    return (long) count * block / threads;
  }
  if (cluster_size(wanted) == 1) {
    cuda::require(cuda::active_blocks(&count, kernel.function, threads, wanted.dynamic_shared));
    return count * cuda::attribute(cuda::MULTIPROCESSOR_COUNT);
  }
  cuda::LaunchConfig config = {{}, {(unsigned) threads, 1, 1}, (unsigned) wanted.dynamic_shared, nullptr, nullptr, 0};
  std::copy(wanted.cluster, wanted.cluster + 3, config.grid);
  cuda::require(cuda::active_clusters(&count, kernel.function, &config));
  return count;
}

template <class... Rest>
int intercept(const Symbol<LaunchKernel> &real, void *function, void *stream, const unsigned x, const unsigned y,
              const unsigned z, const Rest... rest) {
  const bool is_cuda = &real == &cuda::launch;
  if (awaited) return *awaited = {is_cuda, function, stream}, 0;
  const TimedOnGpu timed = timed_launch(is_cuda, function, stream, 1UL * x * y * z);
  return real(function, x, y, z, rest...);
}

} // namespace

extern "C" int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                              unsigned shared, void *stream, void **arguments, void **extra) {
  return intercept(cuda::launch, function, stream, x, y, z, i, j, k, shared, stream, arguments, extra);
}

extern "C" int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j,
                                     unsigned k, unsigned shared, void *stream, void **arguments, void **extra) {
  return intercept(hip::launch, function, stream, x, y, z, i, j, k, shared, stream, arguments, extra);
}

void *okl_occa_pointer(const okl_occa_mode mode, void *memory) {
  if (!memory) return nullptr;
  if (mode == okl_occa_opencl) return *occa::opencl_buffer(memory);
  return (mode == okl_occa_cuda ? occa::cuda_address : occa::hip_address)(memory);
}

const char *okl_occa_start(const okl_occa_function *function, const okl_occa_launch *launch) try {
  (function->mode == okl_occa_opencl ? launch_through_occa : launch_natively)(*function, *launch);
  return nullptr;
} catch (const std::exception &error) {
  thread_local string text;
  return (text = error.what()).c_str();
}

int okl_occa_resident(const okl_occa_function *function, const long threads) try {
  return std::max(resident(*function, std::min(threads, 1L << 20)), 1);
} catch (const std::exception &) {
  return 1;
}
