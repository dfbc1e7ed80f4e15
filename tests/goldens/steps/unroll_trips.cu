extern "C" __global__ __launch_bounds__(10) void _occa_apply_0(
    const int elements,
    const double *D,
    const double *u,
    double *rhs) {
  __shared__ double s[10] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  s[i] = __ldg(&u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = fma(__ldg(&D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

// Variant: constant loops of up to 16 trips are unrolled
extern "C" __global__ __launch_bounds__(10) void _occa_apply_0_tuned(
    const int elements,
    const double *D,
    const double *u,
    double *rhs) {
  __shared__ double s[10] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  s[i] = __ldg(&u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  #pragma unroll
  for (int j = 0; j < 10; ++j) {
    sum = fma(__ldg(&D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}
