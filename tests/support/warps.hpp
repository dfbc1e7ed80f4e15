// Runs CUDA source on the CPU. Each thread is a fibre, which runs until it must wait for its warp or its block.
// __CUDA_ARCH__ is not defined, so the matrix instruction takes the form that it has on an old GPU.
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <deque>

#define __global__
#define __device__
#define __constant__
#define __ldg(address) (*(address))
#define __isLocal(address) false
#define __shared__ static
#define __launch_bounds__(...)

struct alignas(16) double2 { double x, y; };
struct float3 { float x, y, z; };
struct Dim { unsigned x, y, z; };
static Dim threadIdx, blockIdx, blockDim, gridDim;
unsigned char shared_memory[1 << 18] __attribute__((aligned(128)));

namespace warps {
struct Meeting { int size, arrived, round; };
struct Thread { ucontext_t context; Dim index; bool has_ended; double offer[2]; int exchanges; char stack[1 << 16]; };
static Thread threads[1024];
static Meeting block, of_warp[32], of_lanes[32];  // The last leaves out the lanes that a short warp lacks.
static ucontext_t scheduler;
static int current, progress;
static void (*kernel)(void **);
static void **arguments;

static void meet(Meeting &meeting) {
  const int round = meeting.round;
  if (++meeting.arrived == meeting.size) meeting.arrived = 0, ++meeting.round;
  ++progress;
  while (meeting.round == round) swapcontext(&threads[current].context, &scheduler);
}

// Gives the slot in which each lane of the warp has put a value. It takes all 32, as the instructions do.
static int offer(const double value) {
  const int slot = threads[current].exchanges++ % 2;
  threads[current].offer[slot] = value;
  meet(of_warp[current / 32]);
  return slot;
}

static void start() {
  kernel(arguments);
  threads[current].has_ended = true;
  ++progress;
}

// The first warp runs as far as it can before the next starts, or the last does, which shows a missing barrier.
static bool run_block(const bool backwards) {
  const int count = blockDim.x * blockDim.y * blockDim.z, warps = (count + 31) / 32;
  block = {count, 0, 0};
  for (int at = 0; at < count; ++at) {
    Thread &thread = threads[at];
    of_warp[at / 32] = {32, 0, 0};
    of_lanes[at / 32] = {at % 32 + 1, 0, 0};
    thread.index = {at % blockDim.x, at / blockDim.x % blockDim.y, at / blockDim.x / blockDim.y};
    thread.has_ended = thread.exchanges = 0;
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, start, 0);
  }
  for (int before = -1; before != progress;) {
    before = progress;
    for (int turn = 0; turn < warps; ++turn)
      for (int first = 32 * (backwards ? warps - 1 - turn : turn), last = -1; last != progress;)
        for (last = progress, current = first; current < count && current < first + 32; ++current)
          if (!threads[current].has_ended) threadIdx = threads[current].index, swapcontext(&scheduler, &threads[current].context);
  }
  for (int at = 0; at < count; ++at)
    if (!threads[at].has_ended) return false;
  return true;
}
}  // namespace warps

static void __syncthreads() { warps::meet(warps::block); }

static void __syncwarp() { warps::meet(warps::of_lanes[warps::current / 32]); }

// An asynchronous copy spoils its cell at once, and arrives as late as it may.
struct Copy { void *to; const void *from; size_t size; int batch; };
static std::deque<Copy> copies[1024];
static int batches[1024];

template <class T> void okl_copy_async(T *to, const T *from) {
  memset(to, 0xff, sizeof(T));
  copies[warps::current].push_back({to, from, sizeof(T), batches[warps::current]});
}

template <int latest> void okl_await_copies() {
  const int first_late = ++batches[warps::current] - latest;
  for (auto &own = copies[warps::current]; !own.empty() && own.front().batch < first_late; own.pop_front())
    memcpy(own.front().to, own.front().from, own.front().size);
}

static double __shfl_sync(unsigned, const double value, const int lane) {
  const int slot = warps::offer(value);
  return warps::threads[warps::current / 32 * 32 + lane].offer[slot];
}

static bool __any_sync(unsigned, const bool holds) {
  const int slot = warps::offer(holds);
  for (int lane = 0; lane < 32; ++lane)
    if (warps::threads[warps::current / 32 * 32 + lane].offer[slot]) return true;
  return false;
}

template <class T> T min(const T a, const T b) { return b < a ? b : a; }
template <class T> T max(const T a, const T b) { return a < b ? b : a; }
template <class T> T atomicAdd(T *place, const T value) { return (*place += value) - value; }
template <class T> T atomicSub(T *place, const T value) { return (*place -= value) + value; }
template <class T> T atomicExch(T *place, const T value) {
  const T old = *place;
  return *place = value, old;
}
template <class T> T atomicMin(T *place, const T value) { return atomicExch(place, min(*place, value)); }
template <class T> T atomicMax(T *place, const T value) { return atomicExch(place, max(*place, value)); }
template <class T> T atomicAnd(T *place, const T value) { return atomicExch(place, *place & value); }
template <class T> T atomicOr(T *place, const T value) { return atomicExch(place, *place | value); }
template <class T> T atomicXor(T *place, const T value) { return atomicExch(place, *place ^ value); }
template <class T> T atomicCAS(T *place, const T expected, const T value) {
  const T old = *place;
  return *place = old == expected ? value : old, old;
}
static double __longlong_as_double(const long long bits) { return __builtin_bit_cast(double, bits); }
static long long __double_as_longlong(const double value) { return __builtin_bit_cast(long long, value); }
static float __uint_as_float(const unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(const float value) { return __builtin_bit_cast(unsigned, value); }

// As in a GPU's global memory, it takes subnormal numbers for zero.
static float atomicAdd(float *place, const float value) {
  const auto flushed = [](const float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 * x : x; };
  const float old = *place;
  return *place = flushed(flushed(old) + flushed(value)), old;
}

// False if some thread waits for ever.
extern "C" bool launch(void (*kernel)(void **), const Dim *shape, void **arguments) {
  warps::kernel = kernel, warps::arguments = arguments, gridDim = shape[0], blockDim = shape[1];
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
        if (!warps::run_block(blockIdx.x % 2)) return false;
  return true;
}
