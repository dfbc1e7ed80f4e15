extern "C" __global__ __launch_bounds__(64) void _occa_normalise_0(
    const int rows, const int columns, float *a) {
  __shared__ float partials[64] __attribute__((aligned(16)));
  __shared__ float sum;
  const int r = blockIdx.x;
  const int t = threadIdx.x;
  if (t < 1) {
    sum = 0;
  }
  {
    float partial = -0.0f;
    for (int c = t; c < columns; c += 64) {
      partial += a[r * columns + c];
    }
    __syncthreads();
    {
      const int at_x = t;
      partials[at_x] = partial;
    }
    __syncthreads();
    {
      const int at_x = t;
      if (at_x < 16) {
        float folded = -0.0f;
        #pragma unroll
        for (int turn = 0; turn < 4; ++turn) {
          folded += partials[at_x + 16 * turn];
        }
        partials[at_x] = folded;
      }
    }
    __syncthreads();
    if (t < 1) {
      float folded = -0.0f;
      #pragma unroll
      for (int turn = 0; turn < 16; ++turn) {
        folded += partials[turn];
      }
      if (folded != -0.0f || !(bool) signbit(folded)) {
        sum += folded;
      }
    }
    __syncthreads();
  }
  __syncthreads();
  for (int c = t; c < columns; c += 64) {
    a[r * columns + c] /= sum;
  }
}

// Variant: each thread takes 4 positions, so a tile has 16 x 1 x 1 threads, which wait only for
// their warp
extern "C" __global__ __launch_bounds__(16) void _occa_normalise_0_tuned(
    const int rows,
    const int columns,
    float *a) {
  __shared__ float partials[16] __attribute__((aligned(16)));
  __shared__ float sum;
  const int r = blockIdx.x;
  const int thread = threadIdx.x;
  if (thread < 1) {
    sum = 0;
  }
  {
    float partial[4];
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      partial[part_x] = -0.0f;
    }
    {
      int first = thread;
      for (; first + 48 < columns; first += 64) {
        float a_value[4];
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          a_value[part_x] = a[r * columns + (first + 16 * part_x)];
        }
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          partial[part_x] += a_value[part_x];
        }
      }
      if (first < columns) {
        bool taken[4];
        float a_value[4];
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          taken[part_x] = (bool) (first + 16 * part_x < columns);
          a_value[part_x] = taken[part_x] ? a[r * columns + (first + 16 * part_x)] : 0.0f;
        }
        #pragma unroll
        for (int part_x = 0; part_x < 4; ++part_x) {
          if (taken[part_x]) {
            partial[part_x] += a_value[part_x];
          }
        }
      }
    }
    __syncwarp();
    float own[4];
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      own[part_x] = partial[part_x];
    }
    if (thread < 16) {
      float folded = -0.0f;
      #pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        folded += own[turn];
      }
      partials[thread] = folded;
    }
    __syncwarp();
    if (thread < 1) {
      float folded = -0.0f;
      #pragma unroll
      for (int turn = 0; turn < 16; ++turn) {
        folded += partials[turn];
      }
      if (folded != -0.0f || !(bool) signbit(folded)) {
        sum += folded;
      }
    }
    __syncwarp();
  }
  __syncwarp();
  int first = thread;
  for (; first + 48 < columns; first += 64) {
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      a[r * columns + (first + 16 * part_x)] /= sum;
    }
  }
  if (first < columns) {
    #pragma unroll
    for (int part_x = 0; part_x < 4; ++part_x) {
      if (first + 16 * part_x < columns) {
        a[r * columns + (first + 16 * part_x)] /= sum;
      }
    }
  }
}
