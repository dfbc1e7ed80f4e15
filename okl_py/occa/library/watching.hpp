// Stands between the program and the calls that --profile must see beside our own launches: copies, the launches of
// kernels that are not ours, and the end of a context. Without --profile, each function here only passes its call on.

namespace {

Row *copies(const Direction direction) { return process().profile ? &profile().copies[direction] : nullptr; }

template <class... Arguments>
void copy_on_cpu(const Direction direction, const unsigned long bytes, const Symbol<void(Arguments...)> &real,
                 const Arguments... arguments) {
  const double began = process().profile ? okl_now() : 0;
  real(arguments...);
  if (began) add_cpu_time(*copies(direction), bytes, began);
}

Row *row_of_opencl_launch(void *kernel) {
  enum { KERNEL_FUNCTION_NAME = 0x1190 };
  static const opencl::Query of_kernel = "clGetKernelInfo";
  if (!process().profile || announced.row) return announced.row;
  char symbol[1024] = "unknown";
  events::status_of(of_kernel, kernel, KERNEL_FUNCTION_NAME, sizeof symbol, symbol, nullptr);
  const std::lock_guard guard(profile().lock);
  return &foreign_row(symbol);
}

} // namespace

// Declares `real` as the program's own definition of a function.
#define REAL(function, symbol) static const Symbol<decltype(function)> real = symbol

// A copy of CUDA or HIP. One that waits is ordered as work of the null stream is.
#define WATCHED_COPY(waiting, asynchronous, driver, direction)             \
  int waiting(void *to, void *from, size_t bytes) {                        \
    REAL(waiting, #waiting);                                               \
    const TimedOnGpu timed(copies(direction), bytes, {driver, nullptr});   \
    return real(to, from, bytes);                                          \
  }                                                                        \
  int asynchronous(void *to, void *from, size_t bytes, void *stream) {     \
    REAL(asynchronous, #asynchronous);                                     \
    const TimedOnGpu timed(copies(direction), bytes, {driver, stream});    \
    return real(to, from, bytes, stream);                                  \
  }

#define WATCHED_TRANSFER(function, direction)                                                                       \
  int function(void *queue, void *buffer, unsigned blocks, size_t offset, size_t bytes, void *host, unsigned count, \
               void *awaited, void **event) {                                                                       \
    REAL(function, #function);                                                                                      \
    return TimedOnGpu(copies(direction), bytes, {Driver::OPENCL, queue}).command(event, [&](void **place) {         \
      return real(queue, buffer, blocks, offset, bytes, host, count, awaited, place);                               \
    });                                                                                                             \
  }

extern "C" {

WATCHED_COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, Driver::CUDA, TO_DEVICE)
WATCHED_COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, Driver::CUDA, TO_HOST)
WATCHED_COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, Driver::CUDA, WITHIN_DEVICE)
WATCHED_COPY(hipMemcpyHtoD, hipMemcpyHtoDAsync, Driver::HIP, TO_DEVICE)
WATCHED_COPY(hipMemcpyDtoH, hipMemcpyDtoHAsync, Driver::HIP, TO_HOST)
WATCHED_COPY(hipMemcpyDtoD, hipMemcpyDtoDAsync, Driver::HIP, WITHIN_DEVICE)
WATCHED_TRANSFER(clEnqueueWriteBuffer, TO_DEVICE)
WATCHED_TRANSFER(clEnqueueReadBuffer, TO_HOST)

int clEnqueueCopyBuffer(void *queue, void *from, void *to, size_t from_offset, size_t to_offset, size_t bytes,
                        unsigned count, void *awaited, void **event) {
  REAL(clEnqueueCopyBuffer, __func__);
  return TimedOnGpu(copies(WITHIN_DEVICE), bytes, {Driver::OPENCL, queue}).command(event, [&](void **place) {
    return real(queue, from, to, from_offset, to_offset, bytes, count, awaited, place);
  });
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, const size_t *offsets, const size_t *threads,
                           const size_t *block, unsigned count, void *awaited, void **event) {
  REAL(clEnqueueNDRangeKernel, __func__);
  unsigned long size = 1;
  for (unsigned axis = 0; threads && axis < std::min(axes, 3U); ++axis) size *= threads[axis];
  return TimedOnGpu(row_of_opencl_launch(kernel), size, {Driver::OPENCL, queue}).command(event, [&](void **place) {
    return real(queue, kernel, axes, offsets, threads, block, count, awaited, place);
  });
}

// OCCA's ~device calls this, which may destroy the context and its events.
int cuDevicePrimaryCtxRelease_v2(int device) {
  REAL(cuDevicePrimaryCtxRelease_v2, __func__);
  if (process().profile && process().owner == getpid()) {
    const std::lock_guard guard(profile().lock);
    Timers::only().settle();
  }
  return real(device);
}

void serial_copy_in(void *, void *, unsigned long, unsigned long, void *) asm(SERIAL_COPY_IN);
void serial_copy_out(void *, void *, unsigned long, unsigned long, void *) asm(SERIAL_COPY_OUT);
void serial_copy_within(void *, void *, unsigned long, unsigned long, unsigned long, void *) asm(SERIAL_COPY_WITHIN);
occa::Kernel build_from_binary(const occa::Device *, const string &, const string &, const occa::Json &)
    asm(BUILD_FROM_BINARY);

void serial_copy_in(void *memory, void *host, unsigned long bytes, unsigned long offset, void *properties) {
  REAL(serial_copy_in, SERIAL_COPY_IN);
  copy_on_cpu(TO_DEVICE, bytes, real, memory, host, bytes, offset, properties);
}

void serial_copy_out(void *memory, void *host, unsigned long bytes, unsigned long offset, void *properties) {
  REAL(serial_copy_out, SERIAL_COPY_OUT);
  copy_on_cpu(TO_HOST, bytes, real, memory, host, bytes, offset, properties);
}

void serial_copy_within(void *to, void *from, unsigned long bytes, unsigned long to_offset, unsigned long from_offset,
                        void *properties) {
  REAL(serial_copy_within, SERIAL_COPY_WITHIN);
  copy_on_cpu(WITHIN_DEVICE, bytes, real, to, from, bytes, to_offset, from_offset, properties);
}

occa::Kernel build_from_binary(const occa::Device *device, const string &file, const string &name,
                               const occa::Json &properties) {
  REAL(build_from_binary, BUILD_FROM_BINARY);
  if (!is_occa_known()) return real(device, file, name, properties);
  return note_build(real(device, file, name, properties), device, name, file, FROM_BINARY);
}

#ifndef OKL_CHECKER
void serial_run(const void *) asm(SERIAL_RUN);

void serial_run(const void *kernel) {
  const ForeignKernel *const foreign = process().profile ? foreign_kernels().find(kernel) : nullptr;
  if (!foreign) return occa::serial_run(kernel);
  const double began = okl_now();
  if (foreign_kernels().run(kernel)) add_cpu_time(foreign_rows().of(*foreign), 0, began);
}
#endif
}
