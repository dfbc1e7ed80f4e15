// So that host code can do arithmetic on a buffer, each gets a range of made-up addresses, and starts in its middle.
struct okl_driver_type : okl_gpu {
  enum { range_bits = 48, most_buffers = 1024 };
  unsigned long count = 0;
  void *buffers[most_buffers];

  okl_driver_type(const okl_occa_mode mode, void **kernels) : okl_gpu{mode, kernels} {}

  static unsigned long start(const unsigned long number) { return number ? (2 * number + 1) << (range_bits - 1) : 0; }

  unsigned long number_of(const volatile void *address) const {
    const unsigned long number = (unsigned long) address >> range_bits;
    return number <= count ? number : 0;
  }

  okl_any_pointer pointer(void *memory) { return address(okl_occa_pointer(mode, memory)); }

  //? .scratch(
  struct memory {
    okl_any_pointer data;
    void *buffer;
    unsigned long &count;
    ~memory() { buffer ? (--count, okl_occa_release_buffer(buffer)) : (void) 0; }
  };
  memory scratch(const long bytes) {
    void *const buffer = partial_results(bytes);
    return {address(buffer), buffer, count};
  }

  okl_any_pointer address(void *buffer) {
    unsigned long at = 0;
    while (at < count && buffers[at] != buffer) ++at;
    if (at == most_buffers) okl_fail("it has too many arrays");
    if (at == count) buffers[count++] = buffer;
    return okl_any_pointer{(void *) start(buffer ? at + 1 : 0)};
  }

  //? .buffer(
  void *buffer(const volatile void *address) const {
    return number_of(address) ? buffers[number_of(address) - 1] : nullptr;
  }

  //? .offset(
  long offset(const volatile void *address) const { return (unsigned long) address - start(number_of(address)); }
};
