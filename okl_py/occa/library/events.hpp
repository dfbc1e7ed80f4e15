// The events of a GPU's driver, by which work is timed without waiting for it.
//
// Nothing here throws. A driver that lacks a function or refuses a call leaves a time unknown, and the program goes on.

namespace {

// HIP is CUDA underneath on NVIDIA's GPUs, so this says which driver is called, and not which mode OCCA is in.
enum class Driver { CUDA, HIP, OPENCL };

// A CUstream, a hipStream_t or a cl_command_queue.
struct Stream {
  Driver driver;
  void *handle;
};

namespace events {

// The status of a call, which is zero for success in all three drivers.
template <class Function, class... Arguments>
int status_of(const Symbol<Function> &function, const Arguments... arguments) {
  return function.find() ? function(arguments...) : -1;
}

// CUDA and HIP have the same functions for this, under other names.
struct Functions {
  Symbol<int(void **, unsigned)> create;
  Symbol<int(void *, void *)> record;
  Symbol<int(void *)> query, synchronize, destroy;
  Symbol<int(float *, void *, void *)> milliseconds_between;
  Symbol<int(void *, int *)> is_capturing;
};
constexpr int NOT_READY = 600;

const Functions of_cuda = {"cuEventCreate",     "cuEventRecord",      "cuEventQuery",       "cuEventSynchronize",
                           "cuEventDestroy_v2", "cuEventElapsedTime", "cuStreamIsCapturing"};
const Functions of_hip = {"hipEventCreateWithFlags", "hipEventRecord", "hipEventQuery", "hipEventSynchronize",
                          "hipEventDestroy", "hipEventElapsedTime", "hipStreamIsCapturing"};

const Functions &of(const Driver driver) { return driver == Driver::CUDA ? of_cuda : of_hip; }

enum { CL_EXECUTION_STATUS = 0x11D3, CL_COMMAND_START = 0x1282, CL_COMMAND_END = 0x1283 };
const Symbol<int(void *, unsigned, const void *, void **)> cl_mark = "clEnqueueMarkerWithWaitList";
const Symbol<int(void *, unsigned, size_t, void *, size_t *)> cl_info = "clGetEventInfo";
const Symbol<int(void *, unsigned, size_t, void *, size_t *)> cl_time = "clGetEventProfilingInfo";
const Symbol<int(unsigned, void *const *)> cl_wait = "clWaitForEvents";
const Symbol<int(void *)> cl_retain = "clRetainEvent", cl_release = "clReleaseEvent";

// Whether a stream's work is being captured into a graph. It does not run then, and to ask for the time of an event
// that was recorded there would spoil the capture.
bool is_capturing(const Stream stream) {
  int capture = 0;
  if (stream.driver == Driver::OPENCL || !of(stream.driver).is_capturing.find()) return false;
  return of(stream.driver).is_capturing(stream.handle, &capture) || capture;
}

} // namespace events

// A point in the work of a stream. It may be recorded again and again, on any stream of its first context.
//
// It has no destructor, since a CUDA event ends with its context and must not be touched after that. Its owner calls
// `release` while the context lasts, or else just forgets it.
struct Event {
  Driver driver = Driver::CUDA;
  void *handle = nullptr;

  // Has CUDA or HIP make the event in the current context, unless it has. Returns whether there is one.
  bool create() {
    if (!handle && events::status_of(events::of(driver).create, &handle, 0U)) handle = nullptr;
    return handle;
  }

  // Puts the event after all that the stream has been given so far. On CUDA and HIP, the stream's context must be the
  // current one. Returns whether the driver took it.
  bool record(const Stream stream) {
    using namespace events;
    if (stream.driver == Driver::OPENCL) release(); // Its events serve once.
    driver = stream.driver;
    if (driver == Driver::OPENCL) return !status_of(cl_mark, stream.handle, 0U, nullptr, &handle);
    return create() && !status_of(of(driver).record, handle, stream.handle);
  }

  // Whether the device has yet to get there. If the device has failed, there is nothing to wait for.
  bool is_pending() const {
    using namespace events;
    if (driver != Driver::OPENCL) return status_of(of(driver).query, handle) == NOT_READY;
    int state = 0; // It counts down to zero, and an error is negative.
    return !status_of(cl_info, handle, CL_EXECUTION_STATUS, sizeof state, &state, nullptr) && state > 0;
  }

  void wait() const {
    using namespace events;
    driver == Driver::OPENCL ? status_of(cl_wait, 1U, &handle) : status_of(of(driver).synchronize, handle);
  }

  // The device's time from an earlier event to this one, once neither is pending. An OpenCL queue has times only if it
  // was made for profiling, as OCCA's own are.
  std::optional<double> seconds_since(const Event &earlier) const {
    using namespace events;
    if (driver == Driver::OPENCL) return opencl_seconds_since(earlier, CL_COMMAND_END);
    float milliseconds;
    if (status_of(of(driver).milliseconds_between, &milliseconds, earlier.handle, handle)) return {};
    return 1e-3 * milliseconds;
  }

  // The time of the OpenCL command whose own event this is.
  std::optional<double> seconds_of_command() const { return opencl_seconds_since(*this, events::CL_COMMAND_START); }

  void release() {
    using namespace events;
    if (handle) status_of(driver == Driver::OPENCL ? cl_release : of(driver).destroy, handle);
    handle = nullptr;
  }

private:
  std::optional<double> opencl_seconds_since(const Event &earlier, const unsigned moment) const {
    using namespace events;
    long long from_nanoseconds, to_nanoseconds;
    if (status_of(cl_time, earlier.handle, moment, sizeof from_nanoseconds, &from_nanoseconds, nullptr) ||
        status_of(cl_time, handle, CL_COMMAND_END, sizeof to_nanoseconds, &to_nanoseconds, nullptr))
      return {};
    return 1e-9 * (to_nanoseconds - from_nanoseconds);
  }
};

} // namespace
