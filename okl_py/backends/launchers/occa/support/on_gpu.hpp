struct okl_device_kernel {
  okl_occa_function function;

  template <class... Arguments>
  void launch(const char *label, const okl_size grid, const okl_size block, Arguments... arguments) const {
    if (okl_checking) {
      if (function.mode == okl_occa_opencl) return;
      return okl_check_block(block, {1024, 1024, function.mode == okl_occa_cuda ? 64 : 1024}, 1024);
    }
    void *addresses[] = {&arguments..., nullptr};
    const unsigned long sizes[] = {sizeof arguments..., 0};
    const okl_occa_launch launch = {
        {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, addresses, sizes, sizeof...(arguments)};
    const okl_timer timer{&function, label};
    if (const char *error = okl_occa_start(&function, &launch)) okl_fail("%s", error);
  }

  //? .contest(
  template <class... Arguments>
  okl_turn contest(okl_occa_contest &contest, const okl_size tiles, const Arguments &...arguments) const {
    return okl_turn(contest, &function, tiles, arguments...);
  }

  //? .resident(
  int resident(const long threads) const { return okl_occa_resident(&function, threads); }
};

struct okl_gpu {
  okl_occa_mode mode;
  void *const *kernels;
  void *contender = nullptr;

  okl_device_kernel variant(const int number, const long shared = 0, const okl_size cluster = {1, 1, 1}) const {
    // To a contender's launcher, number 0 is the contender and number 1 is the nest as written, which is `kernels[0]`.
    void *const kernel = kernels[contender ? 0 : number], *const function = number ? nullptr : contender;
    return {{mode, kernel, shared, {cluster.x, cluster.y, cluster.z}, function}};
  }

  //? partial_results(
  void *partial_results(const long bytes) const {
    void *found = nullptr;
    const okl_occa_function function = variant(0).function;
    if (const char *error = okl_checking ? nullptr : okl_occa_scratch(&function, bytes, &found)) okl_fail("%s", error);
    return found;
  }
};
