// As much of the drivers of CUDA and HIP as `okl run` calls. A launch runs nothing, and prints what it was given.
//
// STAND_IN_PARAMETERS has a letter for each parameter to print: `i` for an int, and `p` for a pointer to a double,
// which is shown by that double.

#include <cstdio>
#include <cstdlib>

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
int cuMemAlloc_v2(void **address, const size_t bytes) { return printf("allocate %zu\n", bytes), !(*address = malloc(bytes)); }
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
