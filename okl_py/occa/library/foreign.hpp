// Keeps track of the kernels of a CPU mode that are not ours, so that --check can name them and --profile time them.

namespace {

struct ForeignKernel {
  string name, file;
  const char *origin;
};

constexpr const char *NATIVE = "native", *TRANSLATED_BY_OCCA = "translated by OCCA", *FROM_BINARY = "from a binary";

// Whether one of our launchers has started a nest, since this thread last began to run a kernel.
thread_local bool has_launched_ours;

class ForeignKernels {
public:
  // A null `origin` says that the kernel is ours. It may have the address of a foreign one that has been freed.
  void note(const occa::Kernel &kernel, const occa::Device *device, const string &name, const string &file,
            const char *origin) {
    const std::lock_guard guard(lock);
    const bool is_on_cpu = occa::mode(device) == "Serial" || occa::mode(device) == "OpenMP";
    const void *const address = occa::mode_kernel(&kernel);
    if (origin && is_on_cpu) by_address[address] = &all.emplace_back(ForeignKernel{name, file, origin});
    else by_address.erase(address);
  }

  // Null unless an occa::serial::kernel is foreign, as far as is known.
  const ForeignKernel *find(const void *kernel) {
    const std::lock_guard guard(lock);
    const auto found = by_address.find(kernel);
    return found == by_address.end() ? nullptr : found->second;
  }

  // Runs a kernel that was found, and says whether it was indeed foreign. A binary may turn out to be one of ours.
  bool run(const void *kernel) {
    has_launched_ours = false;
    occa::serial_run(kernel);
    const std::lock_guard guard(lock);
    if (has_launched_ours) by_address.erase(kernel);
    return !has_launched_ours;
  }

private:
  std::mutex lock;
  std::deque<ForeignKernel> all;
  std::unordered_map<const void *, const ForeignKernel *> by_address;
};

ForeignKernels &foreign_kernels() {
  static ForeignKernels *const only = new ForeignKernels;
  return *only;
}

} // namespace
