struct okl_sycl {
  sycl::queue &queue;

  template <class Function>
  int resident(const okl_kernel<Function> &, long) const {
    return (int) queue.get_device().get_info<sycl::info::device::max_compute_units>();
  }

  template <class Function>
  void check(const okl_kernel<Function> &kernel, [[maybe_unused]] const okl_size &grid, const okl_size &block) const {
    namespace info = sycl::info::device;
    if (!queue.is_in_order()) okl_fail("the queue must be in order, since each nest may depend on the last");
    const sycl::device device = queue.get_device();
    const auto axes = device.get_info<info::max_work_item_sizes<3>>();
    const long threads = device.get_info<info::max_work_group_size>();
    okl_check_block(block, {(long) axes[2], (long) axes[1], (long) axes[0]}, threads);
    if (kernel.shared_bytes) okl_check_shared(kernel.shared_bytes, device.get_info<info::local_mem_size>());
    if (kernel.simd_length) {
      bool supported = false;
      for (const long size : device.get_info<info::sub_group_sizes>()) supported |= size == kernel.simd_length;
      if (!supported) okl_fail("this device has no sub-groups of %ld, as @simd_length asks", (long) kernel.simd_length);
    }
#if __SYCL_ID_QUERIES_FIT_IN_INT__
    if ((double) okl_product(grid) * okl_product(block) > 2147483647) {
      okl_fail("the launch has 2^31 work-items or more; compile with -fno-sycl-id-queries-fit-in-int");
    }
#endif
  }

  template <class Function, class... Arguments>
  void start(const okl_kernel<Function> &kernel, const okl_size &grid, const okl_size &block,
             Arguments... arguments) const {
    const sycl::range<3> groups(grid.z, grid.y, grid.x), items(block.z, block.y, block.x);
    try {
      kernel.function(queue, sycl::nd_range<3>(groups * items, items), arguments...);
    } catch (const sycl::exception &error) {
      okl_fail("SYCL: %s", error.what());
    }
  }
};
