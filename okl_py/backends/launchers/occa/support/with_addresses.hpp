struct okl_driver_type : okl_gpu {
  okl_any_pointer pointer(void *memory) const { return okl_any_pointer{okl_occa_pointer(mode, memory)}; }

  //? .scratch(
  struct memory {
    okl_any_pointer data;
  };
  memory scratch(const long bytes) const { return {okl_any_pointer{partial_results(bytes)}}; }
};
