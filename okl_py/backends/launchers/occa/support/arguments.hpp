//? okl_any_pointer{
struct okl_any_pointer {
  void *address;
  template <class T>
  operator T *() const { return (T *) address; }
};

//? okl_value_at{
// OCCA passes a value by its address, which may be less aligned than its type is in OKL.
struct okl_value_at {
  const void *address;
  template <class T>
  operator T() const {
    alignas(T) char copy[sizeof(T)];
    return *(T *) __builtin_memcpy(copy, address, sizeof copy);
  }
};

//? okl_turn(
// The call of a contest. If the launch is left to the nest as written, this must outlive it.
struct okl_turn : okl_occa_turn {
  template <class... Arguments>
  okl_turn(okl_occa_contest &contest, const okl_occa_function *as_written, const okl_size tiles,
           const Arguments &...arguments)
      : okl_occa_turn{true, nullptr, nullptr} {
    if (okl_checking) return;
    const void *const addresses[] = {(const void *) &arguments..., nullptr};
    (okl_occa_turn &) *this = okl_occa_take_turn(&contest, as_written, okl_product(tiles), addresses);
    if (error) okl_fail("%s", error);
  }
  ~okl_turn() {
    if (is_as_written && !okl_checking) okl_occa_end_turn(sample);
  }
};

//? okl_timer
// Times the launch that it outlives.
struct okl_timer {
  const okl_occa_function *function;
  const char *label;
  bool is_on = !okl_checking && okl_occa_begin(function, label);
  ~okl_timer() {
    if (is_on) okl_occa_end();
  }
};
