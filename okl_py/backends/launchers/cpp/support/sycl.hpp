struct okl_sycl {
  sycl::queue &queue;

  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return check(grid, block);
    const sycl::range<3> groups(grid.z, grid.y, grid.x), items(block.z, block.y, block.x);
    try {
      kernel(queue, sycl::nd_range<3>(groups * items, items), arguments...);
    } catch (const sycl::exception &error) {
      okl_fail("SYCL: %s", error.what());
    }
  }

  //? .check_shared(
  void check_shared(const long bytes) const {
    if (okl_checking) okl_check_shared(bytes, queue.get_device().get_info<sycl::info::device::local_mem_size>());
  }

  //? .check_simd_length(
  void check_simd_length(const long length) const {
    if (!okl_checking) return;
    for (const long size : queue.get_device().get_info<sycl::info::device::sub_group_sizes>()) {
      if (size == length) return;
    }
    okl_fail("this device has no sub-groups of %ld, as @simd_length asks", length);
  }

  //? .check_real_threads(
  void check_real_threads() const {
    if (!okl_checking) return;
    const std::string platform = queue.get_device().get_platform().get_info<sycl::info::platform::name>();
    if (platform.find("Portable Computing Language") == std::string::npos) return;
    okl_fail("PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: \"pocl\"'.");
  }

  //? .scratch(
  // Memory for the partial results of a @reduce. A thread keeps it for its later calls on the same queue, until the
  // thread ends or has used several other queues.
  struct memory {
    sycl::queue queue;
    long bytes;
    double *data;
  };
  struct kept_memory : std::vector<memory> {
    void free_oldest() {
      memory oldest = front();
      erase(begin());
      oldest.queue.wait();
      sycl::free(oldest.data, oldest.queue);
    }
    ~kept_memory() {
      while (!empty()) free_oldest();
    }
  };
  memory scratch(const long bytes) const {
    constexpr size_t most_kept = 16;
    thread_local kept_memory kept;
    for (const memory &known : kept) {
      if (known.queue == queue && known.bytes >= bytes) return known;
    }
    if (kept.size() == most_kept) kept.free_oldest();
    double *const data = sycl::malloc_device<double>(bytes / sizeof(double), queue);
    if (!data) okl_fail("the device has no memory left for the partial results of a @reduce");
    kept.push_back({queue, bytes, data});
    return kept.back();
  }

  //? .resident(
  template <class Kernel>
  int resident(Kernel *, long) const {
    return (int) queue.get_device().get_info<sycl::info::device::max_compute_units>();
  }

  void check([[maybe_unused]] const okl_size grid, const okl_size block) const {
    if (!queue.is_in_order()) okl_fail("the queue must be in order, since each nest may depend on the last");
    const sycl::device device = queue.get_device();
    const auto axes = device.get_info<sycl::info::device::max_work_item_sizes<3>>();
    const long threads = device.get_info<sycl::info::device::max_work_group_size>();
    okl_check_block(block, {(long) axes[2], (long) axes[1], (long) axes[0]}, threads);
#if __SYCL_ID_QUERIES_FIT_IN_INT__
    if ((double) grid.x * grid.y * grid.z * block.x * block.y * block.z > 2147483647) {
      okl_fail("the launch has 2^31 work-items or more; compile with -fno-sycl-id-queries-fit-in-int");
    }
#endif
  }
};
