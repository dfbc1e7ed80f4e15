// A device kernel is a function that loops over its tiles, and has their number among its arguments.
struct okl_cpu {
  static void check(const okl_size block) {
    const long most = 2147483647;
    okl_check_block(block, {most, most, most}, most);
  }

  //? .launch(
  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, okl_size, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return check(block);
    kernel(arguments...);
  }

  //? .launch_stoppable(
  // For a kernel that returns null, or why it stopped.
  template <class Kernel, class... Arguments>
  void launch_stoppable(Kernel *kernel, okl_size, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return check(block);
    if (const char *failure = kernel(arguments...)) okl_fail("%s", failure);
  }
};
