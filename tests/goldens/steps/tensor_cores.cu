static __device__ inline double okl_pinned(double x) {
#ifdef __CUDA_ARCH__
  asm("" : "+d"(x));  // The compiler leaves this where it is, and so all that leads to it.
#endif
  return x;
}

extern "C" __global__ __launch_bounds__(10) void _occa_apply_0(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs) {
  __shared__ double s[10] __attribute__((aligned(16)));
  const int e = blockIdx.x;
  const int i = threadIdx.x;
  s[i] = okl_pinned(u[10 * e + i]);
  __syncthreads();
  double sum = 0;
  for (int j = 0; j < 10; ++j) {
    sum = fma(okl_pinned(D[10 * j + i]), s[j], sum);
  }
  rhs[10 * e + i] += sum;
}

static __device__ inline void okl_mma(double *sums, const double upper, const double lower, const double column) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(upper), "d"(lower), "d"(column));
#elif __CUDA_ARCH__ >= 800
  for (int at = 0; at < 4; at += 2)
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(sums[at]), "+d"(sums[at + 1]) : "d"(at ? lower : upper), "d"(column));
#else
  const int lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
  for (int depth = 0; depth < 4; ++depth)
    for (int at = 0; at < 4; ++at)
      sums[at] = fma(__shfl_sync(0xffffffff, at < 2 ? upper : lower, lane / 4 * 4 + depth),
                     __shfl_sync(0xffffffff, column, (lane % 4 * 2 + at % 2) * 4 + depth), sums[at]);
#endif
}

// Variant: 8 tiles run side by side, in a block of 10 x 8 x 1; the loop at operator.okl:8:7
// multiplies 10 x 10 by 10 x 8
extern "C" __global__ __launch_bounds__(96) void _occa_apply_0_tuned(
    const int elements,
    const double *__restrict__ D,
    const double *__restrict__ u,
    double *rhs,
    const int tiles_x) {
  __shared__ double products[80] __attribute__((aligned(16)));
  __shared__ double s[8][12] __attribute__((aligned(16)));
  const int pack = blockIdx.x;
  const int i = threadIdx.x;
  const int slot = threadIdx.y;
  {
    const int tile_x = pack * 8 + slot;
    if (tile_x < tiles_x) {
      const int e = tile_x;
      if (i < 10) {
        s[slot][i] = okl_pinned(u[10 * e + i]);
      }
    }
  }
  __syncthreads();
  {
    const int thread = (int) threadIdx.x + 12 * (int) threadIdx.y;
    const int warp = thread >> 5;
    const int line = (thread >> 2) & 7;
    const int quad = thread & 3;
    #pragma unroll 1
    for (int piece = warp; piece < 1; piece += 3) {
      const int row = min(8 + line, 9);
      const bool has_column = pack * 8 + line < tiles_x;
      if (__any_sync(0xffffffff, has_column)) {
        double sums[4] = {};
        const double *const start = &D[line];
        const double *const start_1 = &D[row];
        const double *const start_2 = (const double *) &s[line][0];
        #pragma unroll 2
        for (int first_trip = 0; first_trip < 8; first_trip += 4) {
          const int j = first_trip + quad;
          const double of_row = okl_pinned(start[j * 10]);
          const double of_row_1 = okl_pinned(start_1[j * 10]);
          const double of_column = start_2[j];
          okl_mma(sums, of_row, of_row_1, of_column);
        }
        const int j = 8 + quad;
        const double of_row = quad < 2 ? okl_pinned(start[j * 10]) : -0.0;
        const double of_row_1 = quad < 2 ? okl_pinned(start_1[j * 10]) : -0.0;
        const double of_column = quad < 2 ? start_2[j] : 0.0;
        okl_mma(sums, of_row, of_row_1, of_column);
        products[2 * quad * 10 + line] = sums[0];
        products[(2 * quad + 1) * 10 + line] = sums[1];
        if (line + 8 < 10) {
          products[2 * quad * 10 + (line + 8)] = sums[2];
        }
        if (line + 8 < 10) {
          products[(2 * quad + 1) * 10 + (line + 8)] = sums[3];
        }
      }
    }
  }
  __syncthreads();
  const int tile_x = pack * 8 + slot;
  if (tile_x < tiles_x) {
    const int e = tile_x;
    if (i < 10) {
      double sum = 0;
      sum = products[(int) threadIdx.y * 10 + (int) threadIdx.x];
      rhs[10 * e + i] += sum;
    }
  }
}
