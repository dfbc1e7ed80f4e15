struct Map {
  float scale;
  float shift;
};

extern "C" __global__ __launch_bounds__(64) void _occa_features_0(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total) {
  const int i_tile = 64 * (int) blockIdx.x;
  const int thread_x = threadIdx.x;
  if (thread_x < n - i_tile) {
    const int i = i_tile + thread_x;
    y[i] = map.scale * x[i];
  }
}

struct __attribute__((aligned(16))) float_x4 {
  float part[4];
};

// Variant: each thread takes 4 iterations, with wide accesses to 'x', 'y', if those are aligned and
// apart, in a launch of 512 tiles or more
extern "C" __global__ __launch_bounds__(64) void _occa_features_0_vector(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total) {
  const int group = blockIdx.x;
  const int thread = threadIdx.x;
  const int tile = group * 4 + thread / 16;
  const int lane = thread % 16 * 4;
  const long first = ((long) group * 64 + thread) * 4;
  if (tile < ((long) n + 63) / 64) {
    const int i_tile = 64 * tile;
    if (first + 4 <= n) {
      const float_x4 x_pack = *(const float_x4 *) (x + first);
      float_x4 y_pack;
      #pragma unroll
      for (int part = 0; part < 4; ++part) {
        y_pack.part[part] = map.scale * x_pack.part[part];
      }
      *(float_x4 *) (y + first) = y_pack;
    } else {
      #pragma unroll 1
      for (int part = 0; part < 4; ++part) {
        if (lane + part < n - i_tile) {
          const int i = i_tile + (lane + part);
          y[i] = map.scale * x[i];
        }
      }
    }
  }
}

static __device__ const float WEIGHTS[3] = {0.25f, 0.5f, 0.25f};

static __device__ inline float smooth(const float *x) {
  return fmaf(WEIGHTS[2], x[2], fmaf(WEIGHTS[1], x[1], WEIGHTS[0] * x[0]));
}

extern "C" __global__ __launch_bounds__(34) void _occa_features_1(
    const int n,
    const Map map,
    const float *__restrict__ x,
    float *__restrict__ y,
    double *total,
    const long units) {
  __shared__ double partials[34] __attribute__((aligned(16)));
  __shared__ float local[34] __attribute__((aligned(16)));
  for (long unit = (int) blockIdx.x; unit < units; unit += (int) gridDim.x) {
    const int g = unit;
    const int t = threadIdx.x;
    float own;
    own = local[t] = y[34 * g + t] + map.shift;
    __syncthreads();
    {
      double partial = -0.0;
      if (t < 32) {
        partial += (double) (own * (smooth(local + t) - smooth(x + t)));
      }
      {
        const int at_x = t;
        partials[at_x] = partial;
      }
      __syncthreads();
      {
        const int at_x = t;
        if (at_x < 16) {
          double folded = -0.0;
          #pragma unroll
          for (int turn = 0; turn < 2; ++turn) {
            folded += partials[at_x + 16 * turn];
          }
          if (at_x + 32 < 34) {
            folded += partials[at_x + 32];
          }
          partials[at_x] = folded;
        }
      }
      __syncthreads();
      if (t < 1) {
        double folded = -0.0;
        #pragma unroll
        for (int turn = 0; turn < 16; ++turn) {
          folded += partials[turn];
        }
        if (folded != -0.0 || !(bool) signbit(folded)) {
          atomicAdd(total, folded);
        }
      }
      __syncthreads();
    }
    __syncthreads();
  }
}
