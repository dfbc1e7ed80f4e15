// The streams of streams.okl through CUB, for the two types that the compiler is given.
#include <cub/device/device_transform.cuh>
#include <cuda/functional>

using T = ELEMENT;
using U = CONVERTED;

template <class Out, class F, class... In>
static int transform(int n, Out *out, F f, const In *...in) {
  return cub::DeviceTransform::Transform(cuda::std::make_tuple(in...), out, n, cuda::proclaim_copyable_arguments(f));
}

#define STREAM(name, Out, parameters, value, ...)                                   \
  extern "C" int name(int n, double scalar, const T *a, const T *b, Out *out) {     \
    const T s = scalar;                                                             \
    return transform(n, out, [s] __device__ parameters -> Out { return value; }, ##__VA_ARGS__); \
  }

STREAM(fill, T, (), s)
STREAM(copy, T, (T x), x, a)
STREAM(scale, T, (T x), s * x, a)
STREAM(add, T, (T x, T y), x + y, a, b)
STREAM(triad, T, (T x, T y), x + s * y, a, b)
STREAM(cast, U, (T x), (U) x, a)
