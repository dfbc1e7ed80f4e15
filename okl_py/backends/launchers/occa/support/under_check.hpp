struct okl_driver_type {
  struct checked {
    const okl_occa_probes &probes;

    template <class Kernel, class... Arguments>
    void launch(Kernel *kernel, okl_size, const okl_size block, Arguments... arguments) const {
      run(block, [&]() -> const char * { return kernel(arguments...), nullptr; });
    }

    //? .launch_stoppable(
    template <class Kernel, class... Arguments>
    void launch_stoppable(Kernel *kernel, okl_size, const okl_size block, Arguments... arguments) const {
      run(block, [&] { return kernel(arguments...); });
    }

    template <class Call>
    void run(const okl_size block, const Call &call) const {
      const long most = 1 << 21; // A stamp has room for no more positions.
      if (okl_checking) return okl_check_block(block, {most, most, most}, most);
      const auto invoke = [](const void *closure) { return (*(const Call *) closure)(); };
      if (const char *error = okl_occa_check(&probes, invoke, &call, (void *) okl_attach)) okl_fail("%s", error);
    }
  };

  static checked variant(const okl_occa_probes &probes) { return {probes}; }
  static okl_any_pointer pointer(void *address) { return okl_any_pointer{address}; }
};
