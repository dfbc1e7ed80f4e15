// The transpose of kernels.okl and the product of examples/matmul.okl, with schedulers written by hand
// for square grids whose side is a multiple of 8, walked along y.
// BAND is 1 or 8; PERSISTENT is 0 or 1.
#define FOR_EACH_TILE(side)                                                                          \
  for (unsigned id = blockIdx.x, once = 1; PERSISTENT ? id < (side) * (side) : once; id += gridDim.x, once = 0)
#define DECODE(side)                                                 \
  const int tile_y = id / BAND % (side);                             \
  const int tile_x = id / BAND / (side) * BAND + id % BAND;          \
  const int x = threadIdx.x, y = threadIdx.y

extern "C" __global__ __launch_bounds__(256) void transpose(int n, const float *__restrict__ a, float *__restrict__ out) {
  __shared__ float tile[32][33];
  const unsigned side = n / 32;
  FOR_EACH_TILE(side) {
    DECODE(side);
    for (int j = 0; j < 32; j += 8) tile[y + j][x] = a[(32 * tile_y + y + j) * n + 32 * tile_x + x];
    __syncthreads();
    for (int j = 0; j < 32; j += 8) out[(32 * tile_x + y + j) * n + 32 * tile_y + x] = tile[x][y + j];
    if (PERSISTENT) __syncthreads();
  }
}

extern "C" __global__ __launch_bounds__(256) void matmul(int M, int N, int K, const float *__restrict__ A,
                                                         const float *__restrict__ B, float *__restrict__ C) {
  __shared__ float a[16][16], b[16][16];
  const unsigned side = N / 16;
  FOR_EACH_TILE(side) {
    DECODE(side);
    const int row = 16 * tile_y + y, column = 16 * tile_x + x;
    float sum = 0;
    for (int k = 0; k < K; k += 16) {
      a[y][x] = row < M && k + x < K ? A[row * K + k + x] : 0;
      b[y][x] = k + y < K && column < N ? B[(k + y) * N + column] : 0;
      __syncthreads();
      for (int j = 0; j < 16; ++j) sum += a[y][j] * b[j][x];
      __syncthreads();
    }
    if (row < M && column < N) C[row * N + column] = sum;
  }
}
