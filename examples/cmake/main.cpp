#include <cstdio>
#include <numeric>
#include <vector>

#include "squares.kernels.inc"
#include "squares.launchers.inc"

#ifdef __CUDACC__
static const char *fill(std::vector<double> &values) {
  const size_t bytes = values.size() * sizeof(double);
  double *memory;
  if (const cudaError_t status = cudaMalloc(&memory, bytes)) return cudaGetErrorString(status);
  const char *const error = okl_launch_terms(nullptr, values.size(), memory);
  const cudaError_t status = cudaMemcpy(values.data(), memory, bytes, cudaMemcpyDeviceToHost);
  cudaFree(memory);
  return error ? error : status ? cudaGetErrorString(status) : nullptr;
}
#else
static const char *fill(std::vector<double> &values) { return okl_launch_terms(values.size(), values.data()); }
#endif

int main() {
  std::vector<double> values(1000);
  if (const char *error = fill(values)) {
    std::fprintf(stderr, "%s\n", error);
    return 1;
  }
  std::printf("%.0f\n", std::accumulate(values.begin(), values.end(), 0.0));
}
