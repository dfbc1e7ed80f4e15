// As much of the drivers of CUDA and HIP as `okl run` calls. A launch runs nothing, and prints what it was given.
//
// STAND_IN_PARAMETERS has a letter for each parameter to print: `i` for an int, and `p` for a pointer to a double,
// which is shown by that double.
//
// The device has a clock of its own, on which a block takes 5 microseconds, a byte 10 nanoseconds to copy, and an event 2
// microseconds. With STAND_IN_COUNTS, launches are not printed, and the calls for events are counted at exit.
//
// STAND_IN_TIMES has words such as `name=40`, which give the microseconds of each launch of a device kernel, or of all
// others for the name `*`. A launch with a negative time is refused.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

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

static double microseconds_of(const std::string &name, const unsigned blocks) {
  const std::string times = std::string(" ") + (getenv("STAND_IN_TIMES") ? getenv("STAND_IN_TIMES") : "");
  for (const std::string &key : {" " + name + "=", std::string(" *=")}) {
    if (const size_t at = times.find(key); at != std::string::npos) return atof(&times[at + key.size()]);
  }
  return 5.0 * blocks;
}

// A module that is loaded from a file has only the functions that the file names, and ends with its context.
struct Module {
  std::string binary;
  int context;
};
static std::map<void *, Module> &modules = *new std::map<void *, Module>;
static std::map<void *, void *> &module_of_function = *new std::map<void *, void *>;

static int load(void **module, const char *path) {
  const std::string binary = (std::stringstream() << std::ifstream(path).rdbuf()).str();
  if (binary.find("\177ELF") == std::string::npos) return 200;
  return modules[*module = new char] = {binary, context}, 0;
}

static int find(void **function, void *module, const char *name) {
  if (!modules.count(module)) return *function = (void *) name, 0;
  if (modules[module].binary.find(name + std::string(1, 0)) == std::string::npos) return 500;
  return module_of_function[*function = strdup(name)] = module, 0;
}

static int unload(void *module) {
  if (modules.count(module) && modules[module].context != context) abort();
  return puts(modules.erase(module) ? "unload contender" : "unload") < 0;
}

static int launch(const char *driver, void *function, const unsigned (&sizes)[7], void *stream, void **arguments) {
  if (sizes[3] * sizes[4] * sizes[5] > 1024) return 1;
  if (module_of_function.count(function) && modules.at(module_of_function[function]).context != context) abort();
  const double microseconds = microseconds_of((char *) function, sizes[0]);
  if (microseconds < 0) return 701;
  device_microseconds += microseconds;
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
int cuModuleLoad(void **module, const char *path) { return load(module, path); }
int hipModuleLoad(void **module, const char *path) { return load(module, path); }
int cuModuleGetFunction(void **function, void *module, const char *name) { return find(function, module, name); }
int hipModuleGetFunction(void **function, void *module, const char *name) { return find(function, module, name); }
int cuModuleUnload(void *module) { return unload(module); }
int hipModuleUnload(void *module) { return unload(module); }
int cuDeviceGetName(char *name, const int room, int) {
  return snprintf(name, room, "%s", getenv("STAND_IN_MODEL") ? getenv("STAND_IN_MODEL") : "H100") < 0;
}
int cuCtxSetCurrent(void *wanted) { return wanted != &buffer_ids; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuGetErrorString(int, const char **text) { return *text = "invalid argument", 0; }
const char *hipGetErrorString(int) { return "invalid argument"; }
int cuStreamSynchronize(void *) { return 0; }
int hipStreamSynchronize(void *) { return 0; }
}
