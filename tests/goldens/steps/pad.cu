extern "C" __global__ __launch_bounds__(16) void _occa_turn_0(
    const int squares,
    const double *__restrict__ a,
    double *b) {
  __shared__ double s[16][16] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  {
    double column[16];
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      column[j] = a[256 * e + 16 * j + i];
    }
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      s[j][i] = column[15 - j];
    }
  }
  __syncthreads();
  for (int j = 0; j < 16; ++j) {
    b[256 * e + 16 * j + i] = s[i][j];
  }
}

// Variant: it lengthens the rows of 's' by 1, which makes @shared memory faster
extern "C" __global__ __launch_bounds__(16) void _occa_turn_0_tuned(
    const int squares,
    const double *__restrict__ a,
    double *b) {
  __shared__ double s[16][17] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  {
    double column[16];
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      column[j] = a[256 * e + 16 * j + i];
    }
    #pragma unroll
    for (int j = 0; j < 16; ++j) {
      s[j][i] = column[15 - j];
    }
  }
  __syncthreads();
  for (int j = 0; j < 16; ++j) {
    b[256 * e + 16 * j + i] = s[i][j];
  }
}
