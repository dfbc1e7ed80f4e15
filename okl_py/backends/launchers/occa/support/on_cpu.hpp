struct okl_driver_type {
  struct timed : okl_cpu {
    okl_timer timer;
  };

  static timed variant(const char *label) { return {{}, {nullptr, label}}; }
  static okl_any_pointer pointer(void *address) { return okl_any_pointer{address}; }
};
