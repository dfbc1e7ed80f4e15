// Times the samples of profile.hpp: by the host's clock on a CPU, and by events on a GPU.
//
// The program never waits for an event while it runs. Times are collected in batches, as far as they are ready, and
// their events are used again. Only the end of a context or of the process waits for the rest.

namespace {

// The events around one sample. On OpenCL there is only `end`, which is the command's own.
struct Bracket {
  Sample sample;
  Event start, end;
  Event before; // Now and then there is this one too, with no work between it and `start`.
};

// The events of one context. Its users hold the profile's lock.
class Timer {
public:
  explicit Timer(const Driver driver) : driver(driver) {}

  // The events are all made before any is recorded, since making one takes time that would be measured.
  Bracket bracket_for(const Sample &sample) {
    if (driver == Driver::OPENCL) return {sample, {driver}, {driver}, {driver}};
    const bool calibrates = samples < CALIBRATION_PERIOD || samples % CALIBRATION_PERIOD == 0;
    ++samples;
    return {sample, spare_event(), spare_event(), calibrates ? spare_event() : Event{driver}};
  }

  void await(const Bracket &bracket) {
    pending.push_back(bracket);
    if (++since_collection < BATCH) return;
    since_collection = 0;
    for (; !pending.empty() && !pending.front().end.is_pending(); pending.pop_front()) collect(pending.front());
  }

  // For a bracket whose events the driver refused.
  void abandon(Bracket &bracket) { close(bracket, {}); }

  // Waits for all samples, and gives the events back to the driver.
  void settle() {
    for (; !pending.empty(); pending.pop_front()) pending.front().end.wait(), collect(pending.front());
    for (; !spare.empty(); spare.pop_back()) spare.back().release();
  }

private:
  static constexpr long BATCH = 16, CALIBRATION_PERIOD = 16;

  const Driver driver;
  std::deque<Bracket> pending;
  std::vector<Event> spare;
  long samples = 0, since_collection = 0;
  // The least time between two events with nothing between them. Every sample has that much too, which is not work.
  std::optional<double> empty_seconds;

  Event spare_event() {
    Event event = {driver};
    if (spare.empty()) event.create();
    else event = spare.back(), spare.pop_back();
    return event;
  }

  void collect(Bracket &bracket) {
    if (driver == Driver::OPENCL) return close(bracket, bracket.end.seconds_of_command());
    if (const auto empty = bracket.before.handle ? bracket.start.seconds_since(bracket.before) : std::nullopt)
      empty_seconds = std::min(*empty, empty_seconds.value_or(*empty));
    const std::optional<double> seconds = bracket.end.seconds_since(bracket.start);
    close(bracket, seconds ? std::max(*seconds - empty_seconds.value_or(0), 0.0) : seconds);
  }

  void close(Bracket &bracket, const std::optional<double> seconds) {
    profile().add(bracket.sample, seconds, true);
    if (driver == Driver::OPENCL) return bracket.end.release();
    for (const Event &event : {bracket.start, bracket.end, bracket.before}) {
      if (event.handle) spare.push_back(event);
    }
  }
};

// Its users hold the profile's lock.
class Timers {
public:
  // The timer for a stream of the current context; or null, if its work cannot be timed now.
  Timer *of(const Stream stream) {
    if (is_exiting || events::is_capturing(stream)) return nullptr;
    // A driver shuts down in its own handlers of `exit`. It is running by now, so this one is called before those.
    if (by_context.empty()) std::atexit(settle_at_exit);
    return &by_context.try_emplace({stream.driver, context_of(stream.driver)}, stream.driver).first->second;
  }

  void settle() {
    for (auto &[context, timer] : by_context) timer.settle();
  }

  static Timers &only() {
    static Timers *const timers = new Timers;
    return *timers;
  }

private:
  std::map<std::pair<Driver, long>, Timer> by_context;
  bool is_exiting = false;

  // HIP has one context for each device, and OpenCL's events are not used again.
  static long context_of(const Driver driver) {
    static const Symbol<int(long *)> cuda_context = "cuCtxGetCurrent";
    static const Symbol<int(int *)> hip_device = "hipGetDevice";
    long context = 0;
    int device = 0;
    if (driver == Driver::CUDA) events::status_of(cuda_context, &context);
    if (driver == Driver::HIP) events::status_of(hip_device, &device);
    return context + device;
  }

  static void settle_at_exit() {
    if (process().owner != getpid()) return;
    const std::lock_guard guard(profile().lock);
    only().settle();
    only().is_exiting = true;
  }
};

// Counts the launch or copy that a GPU's driver is given during its life, and times it if it is a sample.
class TimedOnGpu {
public:
  // With a null row, it does nothing.
  TimedOnGpu(Row *row, const unsigned long size, const Stream stream) : stream(stream) {
    if (row) begin(*row, size);
  }
  TimedOnGpu(const TimedOnGpu &) = delete;
  ~TimedOnGpu() {
    if (bracket) end();
  }

  // Calls `enqueue` with the place for the event of an OpenCL command. `wanted` is the caller's own place, or null.
  template <class Enqueue>
  int command(void **wanted, const Enqueue &enqueue) {
    if (!bracket) return enqueue(wanted);
    const int status = enqueue(&bracket->end.handle);
    if (status) bracket->end.handle = nullptr;
    else if (wanted) events::status_of(events::cl_retain, *wanted = bracket->end.handle);
    is_recorded = !status;
    return status;
  }

private:
  const Stream stream;
  Timer *timer = nullptr;
  std::optional<Bracket> bracket;
  bool is_recorded = false;

  void begin(Row &row, const unsigned long size) {
    {
      const std::lock_guard guard(profile().lock);
      const std::optional<Sample> sample = profile().count(row, size, okl_now(), true);
      if (!sample) return;
      if (!(timer = Timers::only().of(stream))) return profile().add(*sample, {}, true);
      bracket = timer->bracket_for(*sample);
    }
    if (stream.driver != Driver::OPENCL)
      is_recorded = (!bracket->before.handle || bracket->before.record(stream)) && bracket->start.record(stream);
  }

  void end() {
    if (stream.driver != Driver::OPENCL) is_recorded = is_recorded && bracket->end.record(stream);
    const std::lock_guard guard(profile().lock);
    profile().trace_call(bracket->sample, okl_now());
    is_recorded ? timer->await(*bracket) : timer->abandon(*bracket);
  }
};

// Counts work that this thread has just done on a CPU.
void add_cpu_time(Row &row, const unsigned long size, const double began) {
  const double now = okl_now();
  const std::lock_guard guard(profile().lock);
  const std::optional<Sample> sample = profile().count(row, size, began, false);
  if (sample) profile().trace_call(*sample, now), profile().add(*sample, now - began, false);
}

// What one of our launchers has said that it is launching on this thread.
thread_local struct {
  Row *row;
  double began; // Zero unless it is on a CPU.
} announced;

// What is known of the variant that this thread is launching, if a contest has chosen it.
thread_local struct {
  const string *entry_folder;
  double gain; // Its speed over that of its nest as written, or zero if that is unknown.
} in_contest;

// The row of a kernel that is not ours. OCCA calls its own device kernels `_occa_<kernel>_<number>`.
Row &foreign_row(const string &symbol, const string &origin = "") {
  const bool is_translated = symbol.rfind("_occa_", 0) == 0 && symbol.rfind('_') > 6;
  const string kernel = is_translated ? symbol.substr(6, symbol.rfind('_') - 6) : symbol;
  const string steps = !origin.empty() ? origin : is_translated ? TRANSLATED_BY_OCCA : NATIVE;
  return profile().row_named(kernel + "\tnone\t" + steps + "\t" + symbol);
}

// The rows of the kernels that are not ours, by a driver's handle or by their `ForeignKernel`.
class ForeignRows {
public:
  void name(const void *function, const char *symbol) {
    const std::lock_guard guard(profile().lock);
    known[function] = {symbol, nullptr};
  }

  Row &of_function(const void *function) {
    const std::lock_guard guard(profile().lock);
    auto &[symbol, row] = known[function];
    return *(row = row ? row : &foreign_row(symbol.empty() ? "unknown" : symbol));
  }

  Row &of(const ForeignKernel &kernel) {
    const std::lock_guard guard(profile().lock);
    Row *&row = known[&kernel].second;
    return *(row = row ? row : &foreign_row(kernel.name, kernel.origin));
  }

private:
  std::unordered_map<const void *, std::pair<string, Row *>> known;
};

ForeignRows &foreign_rows() {
  static ForeignRows *const only = new ForeignRows;
  return *only;
}

// For a launch on CUDA or HIP, whether it is ours or not.
TimedOnGpu timed_launch(const bool is_cuda, void *function, void *stream, const unsigned long blocks) {
  Row *const row = !process().profile ? nullptr : announced.row ? announced.row : &foreign_rows().of_function(function);
  return {row, blocks, {is_cuda ? Driver::CUDA : Driver::HIP, stream}};
}

} // namespace

bool okl_occa_begin(const okl_occa_function *function, const char *label) {
  if (!process().profile) return false;
  const std::lock_guard guard(profile().lock);
  Row &row = profile().row_of(label, in_contest.entry_folder);
  if (in_contest.gain) row.gain = in_contest.gain;
  has_launched_ours = true;
  announced = {&row, function ? 0 : okl_now()};
  return true;
}

void okl_occa_end() {
  if (announced.began) add_cpu_time(*announced.row, 0, announced.began);
  announced = {};
}
