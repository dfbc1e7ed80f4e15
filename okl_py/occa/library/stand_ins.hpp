// Loads contenders from the cache, launches them, and times launches for a contest.

namespace {

// CUDA and HIP have the same functions for this, under other names.
struct ModuleFunctions {
  Symbol<int(void **, const char *)> load;
  Symbol<int(void **, void *, const char *)> find;
  Symbol<int(void *)> unload;
  Symbol<int(int *)> current_device;
  Symbol<int(char *, int, int)> device_name;
};

const ModuleFunctions &module_functions(const bool is_cuda) {
  static const ModuleFunctions of_cuda = {"cuModuleLoad", "cuModuleGetFunction", "cuModuleUnload", "cuCtxGetDevice",
                                          "cuDeviceGetName"};
  static const ModuleFunctions of_hip = {"hipModuleLoad", "hipModuleGetFunction", "hipModuleUnload", "hipGetDevice",
                                         "hipDeviceGetName"};
  return is_cuda ? of_cuda : of_hip;
}

// Where one launch is made: on a GPU's stream, whose context this makes the current one, or else on the CPU.
struct Place {
  std::optional<Stream> stream;

  explicit Place(const okl_occa_function *as_written) {
    if (!as_written) return;
    const Native kernel = native(*as_written);
    stream = {kernel.is_cuda ? Driver::CUDA : Driver::HIP, kernel.stream};
  }

  bool is_cuda() const { return stream->driver == Driver::CUDA; }
  bool is_capturing() const { return stream && events::is_capturing(*stream); }

  // The model of the GPU or of the CPU.
  string model() const {
    if (!stream) return cpu_model();
    const ModuleFunctions &driver = module_functions(is_cuda());
    char name[256] = "";
    int device = 0;
    events::status_of(driver.current_device, &device);
    events::status_of(driver.device_name, name + 0, 255, device);
    return name;
  }

private:
  static string cpu_model() {
    static const string *const model = [] {
      string text;
      read_some(Descriptor(open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC)).number, text);
      const size_t start = std::min({text.find("model name"), text.find("CPU part"), text.size()});
      return new string(text.substr(start, text.find('\n', start) - start));
    }();
    return *model;
  }
};

// A contender that is loaded for one device. Its library stays open, which does no harm.
class StandIn {
public:
  const Contender &contender;

  StandIn(const string &folder, const Contender &contender, const Place &place) : contender(contender) {
    const string path = folder + contender.name;
    void *const library = dlopen((path + ".host").c_str(), RTLD_NOW | RTLD_LOCAL);
    const auto *const found = (const okl_occa_stand_in *) (library ? dlsym(library, "okl_stand_in") : nullptr);
    if (found && place.stream) {
      driver = &module_functions(place.is_cuda());
      if (events::status_of(driver->load, &module, (path + ".device").c_str())) module = nullptr;
      if (!module || events::status_of(driver->find, &function, module, found->symbol)) return;
    }
    exported = found;
  }
  StandIn(const StandIn &) = delete;
  ~StandIn() {
    if (module) events::status_of(driver->unload, module);
  }

  bool is_loaded() const { return exported; }

  // Gives null, or an error that starts with the kernel's name.
  const char *launch(const okl_occa_function *as_written, const void *const *arguments) const {
    const okl_occa_contender self = {as_written ? as_written->kernel : nullptr, function, contender.label.c_str()};
    return exported->launch(&self, arguments);
  }

private:
  const okl_occa_stand_in *exported = nullptr;
  const ModuleFunctions *driver = nullptr;
  void *module = nullptr, *function = nullptr;
};

// Times what is launched between its making and `stop`, without waiting for it.
class Stopwatch {
public:
  explicit Stopwatch(const Place &place) : stream(place.stream) {
    if (!stream) {
      began = Clock::now();
      return;
    }
    end.driver = stream->driver; // It is made first, since that takes time which would be measured.
    is_sound = end.create() && start.record(*stream);
  }
  Stopwatch(const Stopwatch &) = delete;
  ~Stopwatch() { start.release(), end.release(); }

  void stop() {
    if (stream) is_sound = is_sound && end.record(*stream);
    else ended = Clock::now();
  }

  bool is_pending() const { return stream && is_sound && end.is_pending(); }

  // Nothing, if the driver has refused to time it.
  std::optional<double> seconds() const {
    if (!stream) return std::chrono::duration<double>(ended - began).count();
    return is_sound ? end.seconds_since(start) : std::nullopt;
  }

private:
  typedef std::chrono::steady_clock Clock;

  const std::optional<Stream> stream;
  Event start, end;
  bool is_sound = true;
  Clock::time_point began, ended;
};

} // namespace
