// Lets NVRTC compile HIP output, so that it can run on an NVIDIA GPU. The rest of HIP's names are CUDA's.
#define __builtin_amdgcn_wave_barrier() __syncwarp()
#define __builtin_trap() __trap()
#define __builtin_amdgcn_is_private(pointer) __isLocal(pointer)
#define __shfl_down(value, distance, width) __shfl_down_sync(0xffffffff, value, distance, width)
