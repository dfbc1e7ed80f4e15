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

//? okl_timer
// Times the launch that it outlives.
struct okl_timer {
  const okl_occa_function *function;
  const char *label;
  double gain = 0;
  bool is_on = !okl_checking && okl_occa_begin(function, label, gain);
  ~okl_timer() {
    if (is_on) okl_occa_end();
  }
};
