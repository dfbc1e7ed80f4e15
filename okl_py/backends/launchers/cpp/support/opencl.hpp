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

  //? any_pointer
  struct any_pointer {
    size_t address;
    template <class T>
    operator T *() const { return (T *) address; }
  };

  //? .address(
  any_pointer address(cl_mem buffer) {
    if (!buffer) return {0};
    for (const range &known : ranges) {
      if (known.buffer == buffer) return {known.start};
    }
    void *host;  // A buffer that uses the caller's memory is only as well aligned as that.
    require(clGetMemObjectInfo(buffer, CL_MEM_HOST_PTR, sizeof host, &host, nullptr));
    return {origin(buffer, (size_t) host % 256)};
  }

  //? .buffer(
  cl_mem buffer(const volatile void *address) const { return find(address).buffer; }

  //? .offset(
  cl_long offset(const volatile void *address) const { return (size_t) address - find(address).start; }

  //? .scratch(
  // Memory for the partial results of a @reduce. The queue keeps it for as long as a launch needs it.
  struct memory {
    any_pointer data;
    cl_mem handle;
    std::vector<range> &ranges;
    ~memory() { handle ? (ranges.pop_back(), (void) clReleaseMemObject(handle)) : (void) 0; }
  };
  memory scratch(const long bytes) {
    if (okl_checking) return {{0}, nullptr, ranges};
    cl_context context;
    cl_int status;
    require(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, nullptr));
    const cl_mem handle = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    require(status);
    return {{origin(handle)}, handle, ranges};
  }

  //? .resident(
  int resident(const char *, long) const { return info<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS); }

  //? .check_shared(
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

  //? origin(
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

  //? find(
  range find(const volatile void *address) const {
    const size_t number = (size_t) address >> range_bits;
    return number >= 1 && number <= ranges.size() ? ranges[number - 1] : range{nullptr, (size_t) address};
  }

  cl_command_queue queue;
  cl_program program;
  cl_device_id device;
  std::vector<range> ranges;
};
