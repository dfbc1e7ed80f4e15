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
