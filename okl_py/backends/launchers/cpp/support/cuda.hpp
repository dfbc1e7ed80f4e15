struct okl_cuda {
  cudaStream_t stream;
  long dynamic_shared_bytes;

  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return okl_check_block(block, {1024, 1024, 64}, most_threads((const void *) kernel));
    void *addresses[] = {&arguments..., nullptr};
    require(cudaLaunchKernel((const void *) kernel, dimensions(grid), dimensions(block), addresses,
                             dynamic_shared_bytes, stream));
  }

  //? .with_shared(
  // Opts in to shared memory beyond 48 KB, and gives a driver that asks for it.
  template <class Kernel>
  okl_cuda with_shared(Kernel *kernel, const long bytes) const {
    if (okl_checking) {
      okl_check_shared(bytes, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
      require(cudaFuncSetAttribute((const void *) kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int) bytes));
    }
    return {stream, bytes};
  }

  //? .scratch(
  // Memory for the partial results of a @reduce. It is taken and given back in the stream's order.
  struct memory {
    double *data;
    cudaStream_t stream;
    ~memory() { data ? (void) cudaFreeAsync(data, stream) : (void) 0; }
  };
  memory scratch(const long bytes) const {
    void *data = nullptr;
    if (!okl_checking) {
      cudaStreamCaptureStatus capture;
      require(cudaStreamIsCapturing(stream, &capture));
      require(capture == cudaStreamCaptureStatusNone ? cudaMallocFromPoolAsync(&data, bytes, pool(), stream)
                                                     : cudaMallocAsync(&data, bytes, stream));
    }
    return {(double *) data, stream};
  }
  // The device's default pool would give its memory back at each synchronisation.
  static cudaMemPool_t pool() {
    static cudaMemPool_t pools[256];
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    require(cudaGetDevice(&properties.location.id));
    cudaMemPool_t found = __atomic_load_n(&pools[properties.location.id], __ATOMIC_ACQUIRE);
    if (found) return found;
    unsigned long long kept = ~0ULL;
    require(cudaMemPoolCreate(&found, &properties));
    require(cudaMemPoolSetAttribute(found, cudaMemPoolAttrReleaseThreshold, &kept));
    __atomic_store_n(&pools[properties.location.id], found, __ATOMIC_RELEASE);
    return found;
  }

  //? .launch_clusters(
  template <class Kernel, class... Arguments>
  void launch_clusters(Kernel *kernel, const okl_size cluster, const okl_size grid, const okl_size block,
                       Arguments... arguments) const {
    if (okl_checking) allow_cluster((const void *) kernel, cluster);
    launch(kernel, grid, block, arguments...);
    if (okl_checking && !active_clusters((const void *) kernel, cluster, okl_product(block))) {
      okl_fail("this device cannot hold a cluster of %ld of these blocks; 8 is portable", okl_product(cluster));
    }
  }

  //? .resident(
  // How many blocks the device holds at once. If none fits, the launch says why.
  template <class Kernel>
  int resident(Kernel *kernel, const long threads) const {
    int count = 0;
    if (threads <= most_threads((const void *) kernel)) {
      require(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, (const void *) kernel, (int) threads,
                                                            dynamic_shared_bytes));
    }
    return count ? count * (int) attribute(cudaDevAttrMultiProcessorCount) : 1;
  }

  //? .resident_clusters(
  // How many clusters the device holds at once. If none fits, the launch says why.
  template <class Kernel>
  int resident_clusters(Kernel *kernel, const okl_size cluster, const long threads) const {
    const void *const function = (const void *) kernel;
    allow_cluster(function, cluster);
    const int count = threads <= most_threads(function) ? active_clusters(function, cluster, threads) : 0;
    return count ? count : 1;
  }

  //? allow_cluster(
  static void allow_cluster(const void *kernel, const okl_size cluster) {
    if (okl_product(cluster) <= 8) return;
    require(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }

  //? active_clusters(
  int active_clusters(const void *kernel, const okl_size cluster, const long threads) const {
    cudaLaunchConfig_t config = {};
    config.gridDim = dimensions(cluster);
    config.blockDim = dimensions({threads, 1, 1});
    config.dynamicSmemBytes = dynamic_shared_bytes;
    int count = 0;
    require(cudaOccupancyMaxActiveClusters(&count, kernel, &config));
    return count;
  }

  //? attribute(
  static long attribute(const cudaDeviceAttr which) {
    int device, value;
    require(cudaGetDevice(&device));
    require(cudaDeviceGetAttribute(&value, which, device));
    return value;
  }

  static long most_threads(const void *kernel) {
    cudaFuncAttributes attributes;
    require(cudaFuncGetAttributes(&attributes, kernel));
    return attributes.maxThreadsPerBlock;
  }

  static dim3 dimensions(const okl_size size) { return dim3((unsigned) size.x, (unsigned) size.y, (unsigned) size.z); }

  static void require(const cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // The error is reported here, and must not surface again at the caller's next check.
    okl_fail("CUDA: %s", cudaGetErrorString(status));
  }
};
