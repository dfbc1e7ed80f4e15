// Notes what CUDA source reads and prefetches, as warps.hpp runs it.
// With -fsanitize=kernel-address, gcc calls a function before each access, and leaves it to us to define.
#include "warps.hpp"

#define UNWATCHED extern "C" __attribute__((no_sanitize("kernel-address")))

struct Watch { long start, size; bool *is_read; long (*requests)[2], count, capacity; } watch;

UNWATCHED void note_prefetch(const void *start, const long bytes) {
  if (watch.count < watch.capacity)
    watch.requests[watch.count][0] = (long) start - watch.start, watch.requests[watch.count][1] = bytes;
  ++watch.count;
}

UNWATCHED void __asan_loadN_noabort(const long address, const long bytes) {
  const long at = address - watch.start;
  if (at >= 0 && at + bytes <= watch.size) memset(watch.is_read + at, true, bytes);
}

UNWATCHED void __asan_storeN_noabort(long, long) {}
UNWATCHED void __asan_handle_no_return() {}
UNWATCHED void __asan_before_dynamic_init(const char *) {}
UNWATCHED void __asan_after_dynamic_init() {}

#define OF_SIZE(bytes)                                                                                       \
  UNWATCHED void __asan_load##bytes##_noabort(const long address) { __asan_loadN_noabort(address, bytes); } \
  UNWATCHED void __asan_store##bytes##_noabort(long) {}
OF_SIZE(1) OF_SIZE(2) OF_SIZE(4) OF_SIZE(8) OF_SIZE(16)

struct double4 { double x, y, z, w; };
