// As much of the drivers of CUDA and HIP as `okl run` calls. A launch runs nothing, and prints what it was given.
//
// STAND_IN_PARAMETERS has a letter for each parameter to print: `i` for an int, and `p` for a pointer to a double,
// which is shown by that double.
//
// The device has a clock of its own, on which a block takes 5 microseconds, a byte 10 nanoseconds to copy, and an event 2
// microseconds. With STAND_IN_COUNTS, launches are not printed, and the calls for events are counted at exit.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

static std::map<void *, unsigned long long> buffer_ids;
static unsigned long long last_buffer_id;

struct Event {
  double microseconds;
  int context;
};
static double device_microseconds;
static int context, events_made, events_recorded, events_awaited;
static bool has_shut_down;

// As with a real driver, an event must not be used once its context has ended, or the driver has shut down.
static Event &alive(Event *event) { return event->context == context && !has_shut_down ? *event : (abort(), *event); }
static int copy(void *to, void *from, const size_t bytes) {
  return memcpy(to, from, bytes), device_microseconds += bytes / 100.0, 0;
}

[[gnu::destructor]] static void shut_down() {
  has_shut_down = true;
  if (getenv("STAND_IN_COUNTS"))
    printf("made %d recorded %d awaited %d\n", events_made, events_recorded, events_awaited);
}

static int launch(const char *driver, void *function, const unsigned (&sizes)[7], void *stream, void **arguments) {
  if (sizes[3] * sizes[4] * sizes[5] > 1024) return 1;
  device_microseconds += 5.0 * sizes[0];
  if (getenv("STAND_IN_COUNTS")) return 0;
  printf("%s %s grid %u,%u,%u block %u,%u,%u shared %u stream %s:", driver, (char *) function, sizes[0], sizes[1],
         sizes[2], sizes[3], sizes[4], sizes[5], sizes[6], (char *) stream);
  for (const char *kind = getenv("STAND_IN_PARAMETERS"); kind && *kind; ++kind, ++arguments) {
    if (*kind == 'i') printf(" %d", *(int *) *arguments);
    else if (const double *pointer = *(double **) *arguments) printf(" &%g", *pointer);
    else printf(" null");
  }
  puts("");
  return 0;
}

extern "C" {

#define LAUNCH(name, driver)                                                                                  \
  int name(void *function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k, unsigned shared, \
           void *stream, void **arguments, void **) {                                                         \
    return launch(driver, function, {x, y, z, i, j, k, shared}, stream, arguments);                           \
  }
LAUNCH(cuLaunchKernel, "CUDA")
LAUNCH(hipModuleLaunchKernel, "HIP")

#define EVENTS(prefix, create, destroy)                                                                    \
  int create(Event **event, unsigned) { return ++events_made, *event = new Event{0, context}, 0; }         \
  int destroy(Event *event) { return alive(event).context = -1, 0; }                                       \
  int prefix##EventRecord(Event *event, void *) {                                                          \
    return ++events_recorded, alive(event).microseconds = device_microseconds += 2, 0;                     \
  }                                                                                                        \
  int prefix##EventQuery(Event *event) { return alive(event).microseconds > device_microseconds - 50 ? 600 : 0; } \
  int prefix##EventSynchronize(Event *event) { return ++events_awaited, alive(event), 0; }                 \
  int prefix##EventElapsedTime(float *milliseconds, Event *from, Event *to) {                              \
    return *milliseconds = (alive(to).microseconds - alive(from).microseconds) / 1000, 0;                  \
  }                                                                                                        \
  int prefix##StreamIsCapturing(void *, int *status) { return *status = !!getenv("STAND_IN_CAPTURES"), 0; }
EVENTS(cu, cuEventCreate, cuEventDestroy_v2)
EVENTS(hip, hipEventCreateWithFlags, hipEventDestroy)

int cuMemcpyHtoD_v2(void *to, void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes, void *) { return copy(to, from, bytes); }
int hipMemcpyHtoD(void *to, void *from, size_t bytes) { return copy(to, from, bytes); }
int hipMemcpyDtoH(void *to, void *from, size_t bytes) { return copy(to, from, bytes); }
int hipMemcpyDtoDAsync(void *to, void *from, size_t bytes, void *) { return copy(to, from, bytes); }

// An H100, but with 5 multiprocessors, each of which holds 3 blocks.
int cuDeviceGetAttribute(int *value, const int which, int) {
  *value = which == 75 ? 9 : which == 16 ? 5 : which == 97 ? 232448 : 0;
  return 0;
}
int cuFuncSetAttribute(void *, const int which, const int value) {
  printf("attribute %d = %d\n", which, value);
  return value > 232448;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, void *, int, size_t) { return *count = 3, 0; }
int cuOccupancyMaxActiveClusters(int *count, void *, const unsigned *grid) { return *count = 15 / *grid, 0; }
int hipModuleOccupancyMaxPotentialBlockSize(int *grid, int *block, void *, size_t, const int most) {
  return *grid = 15, *block = most, 0;
}
int cuMemAlloc_v2(void **address, const size_t bytes) {
  printf("allocate %zu\n", bytes);
  buffer_ids[*address = malloc(bytes)] = ++last_buffer_id;
  return 0;
}
int cuMemFree_v2(void *address) { return puts("free"), !buffer_ids.erase(address); }
int cuPointerGetAttribute(unsigned long long *id, const int which, void *address) {
  return which == 7 && buffer_ids.count(address) ? *id = buffer_ids[address], 0 : 1;
}
// The worst that may follow: the next context has the same handle, and the program's arrays get the freed addresses.
int cuDevicePrimaryCtxRelease_v2(int) {
  for (auto &[address, id] : buffer_ids) id = ++last_buffer_id;
  ++context;
  return 0;
}
int cuCtxGetCurrent(void **context) { return *context = &buffer_ids, 0; }
int cuStreamDestroy_v2(void *) { return puts("destroy") < 0; }
int hipMalloc(void **address, const size_t bytes) { return cuMemAlloc_v2(address, bytes); }
int hipFree(void *address) { return cuMemFree_v2(address); }
int hipPointerGetAttribute(unsigned long long *id, int which, void *at) { return cuPointerGetAttribute(id, which, at); }
int hipStreamDestroy(void *) { return puts("destroy") < 0; }
int hipGetDevice(int *device) { return *device = 0; }
// OpenCL is the real one, and this only shows its calls.
int clReleaseMemObject(void *buffer) { return puts("release"), ((int (*)(void *)) dlsym(RTLD_NEXT, __func__))(buffer); }
int cuModuleGetFunction(void **function, void *, const char *name) { return *function = (void *) name, 0; }
int hipModuleGetFunction(void **function, void *, const char *name) { return *function = (void *) name, 0; }
int cuModuleUnload(void *) { return puts("unload") < 0; }
int hipModuleUnload(void *) { return puts("unload") < 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuGetErrorString(int, const char **text) { return *text = "invalid argument", 0; }
const char *hipGetErrorString(int) { return "invalid argument"; }
int cuStreamSynchronize(void *) { return 0; }
int hipStreamSynchronize(void *) { return 0; }
}
