extern "C" __global__ __launch_bounds__(128) void _occa_histogram_0(
    const int n,
    const int classes,
    const int *key,
    const float *weight,
    int *counts,
    float *sums) {
  const int i_tile = 128 * (int) blockIdx.x;
  const int thread_x = threadIdx.x;
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    const int k = key[i];
    atomicAdd(&counts[k & 63], 1);
    atomicAdd(&sums[k], weight[i]);
  }
}

// Variant: each block has 64 bins of its own for 'counts', and up to 4096 bins of its own for
// 'sums', if the arrays are apart
extern "C" __global__ __launch_bounds__(128) void _occa_histogram_0_tuned(
    const int n,
    const int classes,
    const int *key,
    const float *weight,
    int *counts,
    float *sums,
    const long tiles_x,
    const int sums_length,
    const int groups_x) {
  __shared__ unsigned int counts_bins[64] __attribute__((aligned(16)));
  __shared__ float sums_bins[4096] __attribute__((aligned(16)));
  const int group_x = blockIdx.x;
  const int at_x = threadIdx.x;
  #pragma unroll 1
  for (int bin = at_x; bin < 64; bin += 128) {
    counts_bins[bin] = 0U;
  }
  #pragma unroll 1
  for (int bin = at_x; bin < sums_length; bin += 128) {
    sums_bins[bin] = -0.0f;
  }
  __syncthreads();
  for (long unit_x = group_x; unit_x < tiles_x; unit_x += groups_x) {
    const int tile = unit_x;
    const int i_tile = 128 * tile;
    if (at_x < n - i_tile) {
      const int i = i_tile + at_x;
      const int k = key[i];
      atomicAdd(&counts_bins[k & 63], 1U);
      if ((unsigned int) k < sums_length) {
        atomicAdd(&sums_bins[k], weight[i]);
      } else {
        atomicAdd(&sums[k], weight[i]);
      }
    }
  }
  __syncthreads();
  #pragma unroll 1
  for (int bin = at_x; bin < 64; bin += 128) {
    const unsigned int total = counts_bins[bin];
    if (total != 0U) {
      atomicAdd(&counts[bin], (int) total);
    }
  }
  #pragma unroll 1
  for (int bin = at_x; bin < sums_length; bin += 128) {
    const float total = sums_bins[bin];
    if (total != -0.0f || !(bool) signbit(total)) {
      atomicAdd(&sums[bin], total);
    }
  }
}
