struct okl_driver_type {
  struct timed : okl_cpu {
    okl_timer timer;
  };

  static timed variant(const char *label) { return {{}, {nullptr, label}}; }
  static okl_any_pointer pointer(void *address) { return okl_any_pointer{address}; }

  //? .contest(
  template <class... Arguments>
  static okl_turn contest(okl_occa_contest &contest, const okl_size tiles, const Arguments &...arguments) {
    return okl_turn(contest, nullptr, tiles, arguments...);
  }
};
