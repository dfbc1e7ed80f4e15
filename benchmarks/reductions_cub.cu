// The reductions of reductions.okl through CUB's DeviceReduce. `room` is memory for its partial results.
#include <cub/device/device_reduce.cuh>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

struct Product {
  const double *x, *y;
  __host__ __device__ double operator()(const int i) const { return x[i] * y[i]; }
};

#define REDUCTION(name, call)                                                                         \
  extern "C" int name(int n, const double *x, const double *y, double *total, void *room, size_t bytes) { \
    return cub::DeviceReduce::call;                                                                   \
  }

REDUCTION(sum, Sum(room, bytes, x, total, n))
REDUCTION(maximum, Max(room, bytes, x, total, n))
REDUCTION(dot, Sum(room, bytes, thrust::make_transform_iterator(thrust::make_counting_iterator(0), Product{x, y}), total, n))
