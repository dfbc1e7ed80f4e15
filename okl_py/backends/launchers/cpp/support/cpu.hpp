// A device kernel is a function that loops over its tiles, and has their number among its arguments.
struct okl_cpu {
  template <class Function>
  void check(const okl_kernel<Function> &, const okl_size &, const okl_size &block) const {
    const long most = 2147483647;
    okl_check_block(block, {most, most, most}, most);
  }

  template <class Function, class... Arguments>
  void start(const okl_kernel<Function> &kernel, const okl_size &, const okl_size &, Arguments... arguments) const {
    kernel.function(arguments...);
  }
};
