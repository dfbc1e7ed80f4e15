#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

extern "C" __global__ __launch_bounds__(256) void _occa_smooth_0(
    const int nx,
    const int ny,
    const float *u,
    float *v,
    long first_y) {
  const int j_tile = 1 + 16 * ((int) first_y + (int) blockIdx.y);
  const int thread_x = threadIdx.x;
  const int thread_y = threadIdx.y;
  const int i_tile = 1 + 16 * (int) blockIdx.x;
  if (thread_y < (long) (ny - 1) - j_tile) {
    const int j = j_tile + thread_y;
    if (thread_x < (long) (nx - 1) - i_tile) {
      const int i = i_tile + thread_x;
      v[i + (long) nx * j] = u[i - 1 + (long) nx * j] + u[i + 1 + (long) nx * j] +
          u[i + (long) nx * (j - 1)] + u[i + (long) nx * (j + 1)];
    }
  }
}

// Variant: a thread takes several iterations, 1 x 4 along 'i', 'j'
extern "C" __global__ __launch_bounds__(256) void _occa_smooth_0_tuned(
    const int nx,
    const int ny,
    const float *u,
    float *v,
    const int i_end,
    const int j_end,
    long first_y) {
  const int tile_j = (int) first_y + (int) blockIdx.y;
  const int thread_i = threadIdx.x;
  const int thread_j = threadIdx.y;
  const int tile_i = blockIdx.x;
  const int i_tile = 16 * tile_i;
  const int j_tile = 1 + 64 * tile_j;
  const int j_offset = 4 * thread_j;
  if (i_tile + thread_i >= 1 && i_tile + thread_i < i_end && j_tile + j_offset + 3 < j_end) {
    const float *const u_at = u + (i_tile + thread_i + (long) nx * (j_tile + j_offset));
    float *const v_at = v + (i_tile + thread_i + (long) nx * (j_tile + j_offset));
    float v_value[4];
    #pragma unroll
    for (int part_j = 0; part_j < 4; ++part_j) {
      v_value[part_j] = u_at[-1L + (long) nx * part_j] + u_at[1L + (long) nx * part_j] +
          u_at[nx * (part_j - 1L)] + u_at[nx * (part_j + 1L)];
    }
    #pragma unroll
    for (int part_j = 0; part_j < 4; ++part_j) {
      v_at[(long) nx * part_j] = v_value[part_j];
    }
  } else {
    #pragma unroll 1
    for (int part_j = 0; part_j < 4; ++part_j) {
      const int i = i_tile + thread_i;
      const int j = j_tile + j_offset + part_j;
      if (i >= 1 && i < i_end && j < j_end) {
        v[i + (long) nx * j] = u[i - 1 + (long) nx * j] + u[i + 1 + (long) nx * j] +
            u[i + (long) nx * (j - 1)] + u[i + (long) nx * (j + 1)];
      }
    }
  }
}

#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#endif
