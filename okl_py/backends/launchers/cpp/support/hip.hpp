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
