// As much of the drivers of CUDA and HIP as `okl run` calls. A launch runs nothing, and prints what it was given.
//
// STAND_IN_PARAMETERS has a letter for each parameter to print: `i` for an int, and `p` for a pointer to a double,
// which is shown by that double.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <map>

static std::map<void *, unsigned long long> buffer_ids;
static unsigned long long last_buffer_id;

static int launch(const char *driver, void *function, const unsigned (&sizes)[7], void *stream, void **arguments) {
  if (sizes[3] * sizes[4] * sizes[5] > 1024) return 1;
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
int cuModuleGetFunction(void **, void *, const char *) { return 0; }
int hipModuleGetFunction(void **, void *, const char *) { return 0; }
int cuModuleUnload(void *) { return puts("unload") < 0; }
int hipModuleUnload(void *) { return puts("unload") < 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuGetErrorString(int, const char **text) { return *text = "invalid argument", 0; }
const char *hipGetErrorString(int) { return "invalid argument"; }
int cuStreamSynchronize(void *) { return 0; }
int hipStreamSynchronize(void *) { return 0; }
}
