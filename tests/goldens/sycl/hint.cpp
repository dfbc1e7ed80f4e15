#include <sycl/sycl.hpp>
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

static inline void _occa_constant_0_item(const sycl::nd_item<3> &okl_item, const int n, int *out) {
  const int g = okl_item.get_group(2);
  const int x = okl_item.get_local_id(2);
  const int y = okl_item.get_local_id(1);
  out[y * 16 + x] = 1 + y * 16 + x;
}

extern "C" void _occa_constant_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    int *out) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::work_group_size_hint(1,4,16)]] {
      _occa_constant_0_item(okl_item, n, out);
    });
  });
}

static inline void _occa_resident_0_item(const sycl::nd_item<3> &okl_item, const int n, int *out) {
  const int g = okl_item.get_group(2);
  const int x = okl_item.get_local_id(2);
  const int y = okl_item.get_local_id(1);
  out[y * 64 + x] = 1 + y * 64 + x;
}

extern "C" void _occa_resident_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    int *out) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::work_group_size_hint(1,2,64)]] {
      _occa_resident_0_item(okl_item, n, out);
    });
  });
}

static inline void _occa_declared_0_item(const sycl::nd_item<3> &okl_item, const int n, int *out) {
  const int g = okl_item.get_group(2);
  const int x = okl_item.get_local_id(2);
  const int y = okl_item.get_local_id(1);
  out[y * n + x] = 1 + y * n + x;
}

extern "C" void _occa_declared_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    int *out) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::work_group_size_hint(1,3,32)]] {
      _occa_declared_0_item(okl_item, n, out);
    });
  });
}

static inline int okl_min(const int a, const int b) { return a < b ? a : b; }

static inline void _occa_proved_0_item(const sycl::nd_item<3> &okl_item, const int n, int *out) {
  const int g = okl_item.get_group(2);
  const int x = okl_item.get_local_id(2);
  const int y = okl_item.get_local_id(1);
  out[y * okl_min(n, 24) + x] = 1 + y * okl_min(n, 24) + x;
}

extern "C" void _occa_proved_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    int *out) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) [[sycl::work_group_size_hint(1,2,24)]] {
      _occa_proved_0_item(okl_item, n, out);
    });
  });
}

static inline void _occa_unknown_0_item(const sycl::nd_item<3> &okl_item, const int n, int *out) {
  const int g = okl_item.get_group(2);
  const int x = okl_item.get_local_id(2);
  const int y = okl_item.get_local_id(1);
  out[y * n + x] = 1 + y * n + x;
}

extern "C" void _occa_unknown_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    int *out) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) {
      _occa_unknown_0_item(okl_item, n, out);
    });
  });
}

static inline void _occa_empty_0_item(const sycl::nd_item<3> &okl_item, const int n, int *out) {
  const int g = okl_item.get_group(2);
  const int x = okl_item.get_local_id(2);
  const int y = okl_item.get_local_id(1);
  out[y * 0 + x] = 1 + y * 0 + x;
}

extern "C" void _occa_empty_0(
    sycl::queue &okl_queue,
    const sycl::nd_range<3> &okl_range,
    int n,
    int *out) {
  okl_queue.submit([&](sycl::handler &okl_handler) {
    okl_handler.parallel_for(okl_range, [=](const sycl::nd_item<3> okl_item) {
      _occa_empty_0_item(okl_item, n, out);
    });
  });
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
