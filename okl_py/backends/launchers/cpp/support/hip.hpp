struct okl_hip {
  hipStream_t stream;

  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return okl_check_block(block, {1024, 1024, 1024}, most_threads((const void *) kernel));
    void *addresses[] = {&arguments..., nullptr};
    require(hipLaunchKernel((const void *) kernel, dimensions(grid), dimensions(block), addresses, 0, stream));
  }

  //? .check_shared(
  void check_shared(const long bytes) const {
    if (okl_checking) okl_check_shared(bytes, attribute(hipDeviceAttributeMaxSharedMemoryPerBlock));
  }

  //? .scratch(
  // Memory for the partial results of a @reduce. It is taken and given back in the stream's order.
  struct memory {
    double *data;
    hipStream_t stream;
    ~memory() { data ? (void) hipFreeAsync(data, stream) : (void) 0; }
  };
  memory scratch(const long bytes) const {
    void *data = nullptr;
    if (!okl_checking) require(hipMallocAsync(&data, bytes, stream));
    return {(double *) data, stream};
  }

  //? .resident(
  // How many blocks the device holds at once. If none fits, the launch says why.
  template <class Kernel>
  int resident(Kernel *kernel, const long threads) const {
    int count = 0;
    if (threads <= most_threads((const void *) kernel)) {
      require(hipOccupancyMaxActiveBlocksPerMultiprocessor(&count, (const void *) kernel, (int) threads, 0));
    }
    return count ? count * (int) attribute(hipDeviceAttributeMultiprocessorCount) : 1;
  }

  //? attribute(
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
