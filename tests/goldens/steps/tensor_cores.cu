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
    sum += __ldg(&D[10 * j + i]) * s[j];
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
  for (int step = 0; step < 4; ++step)
    for (int at = 0; at < 4; ++at)
      sums[at] = fma(__shfl_sync(0xffffffff, at < 2 ? upper : lower, lane / 4 * 4 + step),
                     __shfl_sync(0xffffffff, column, (lane % 4 * 2 + at % 2) * 4 + step), sums[at]);
#endif
}

// Variant: 8 tiles side by side, in a block of 10 x 8 x 1; the loop at operator.okl:8:7 multiplies
// 10 x 10 by 10 x 8
extern "C" __global__ __launch_bounds__(96) void _occa_apply_0_tuned(
    const int elements,
    const double *D,
    const double *u,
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
        s[slot][i] = __ldg(&u[10 * e + i]);
      }
    }
  }
  __syncthreads();
  {
    const int thread = (int) threadIdx.x + 12 * (int) threadIdx.y;
    const int warp = thread >> 5;
    const int group = (thread >> 2) & 7;
    const int quad = thread & 3;
    #pragma unroll 1
    for (int piece = warp; piece < 1; piece += 3) {
      const int row = min(8 + group, 9);
      const bool has_column = pack * 8 + group < tiles_x;
      if (__any_sync(0xffffffff, has_column)) {
        double sums[4] = {};
        const double *const start = &D[group];
        const double *const start_1 = &D[row];
        const double *const start_2 = (const double *) &s[group][0];
        #pragma unroll 2
        for (int first_step = 0; first_step < 8; first_step += 4) {
          const int j = first_step + quad;
          const double of_row = __ldg(&start[j * 10]);
          const double of_row_1 = __ldg(&start_1[j * 10]);
          const double of_column = start_2[j];
          okl_mma(sums, of_row, of_row_1, of_column);
        }
        const int j = 8 + quad;
        const double of_row = quad < 2 ? __ldg(&start[j * 10]) : -0.0;
        const double of_row_1 = quad < 2 ? __ldg(&start_1[j * 10]) : -0.0;
        const double of_column = quad < 2 ? start_2[j] : 0.0;
        okl_mma(sums, of_row, of_row_1, of_column);
        products[2 * quad * 10 + group] = sums[0];
        products[(2 * quad + 1) * 10 + group] = sums[1];
        if (group + 8 < 10) {
          products[2 * quad * 10 + (group + 8)] = sums[2];
        }
        if (group + 8 < 10) {
          products[(2 * quad + 1) * 10 + (group + 8)] = sums[3];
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
