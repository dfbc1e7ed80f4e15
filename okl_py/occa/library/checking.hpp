// For --check: learns the lengths of arrays, fills new memory with BLANK, and runs launches under the checker.

namespace {

struct Passed {
  char *pointer;
  void *memory; // Null for a value, and for a pointer that the program gave as it is.
};

// The arguments of the kernel that this thread is running, which OCCA goes through in order.
thread_local std::vector<Passed> *passed;

unsigned long bytes_of(void *mode_memory) {
  static const bool counts_elements = occa::byte_size.find();
  const occa::Memory memory(mode_memory);
  return (counts_elements ? occa::byte_size : occa::size)(&memory);
}

Variable placed(const okl_occa_variable &variable) {
  if (variable.space != GLOBAL) return {variable.space, nullptr, (okl_word) variable.bytes, true};
  if (!passed || passed->empty()) throw std::runtime_error("this OCCA does not show us the arguments of its kernels");
  const Passed argument = variable.position < (long) passed->size() ? (*passed)[variable.position] : Passed{};
  if (argument.pointer && !argument.memory) {
    throw std::runtime_error("argument " + std::to_string(variable.position + 1) +
                             " is not an occa::memory, so its length is unknown; wrapMemory would give it one");
  }
  return {GLOBAL, argument.pointer, argument.memory ? bytes_of(argument.memory) : 0, variable.written};
}

// What has been found in one device kernel. It is never freed, since no one tells us when the kernel is unloaded.
struct History {
  std::vector<Problems> known; // For each site.
  std::map<std::pair<long, okl_problem>, Group *> groups;

  // Has Python put the checker's new findings into words, as `explained` in okl_py/occa/reports.py does.
  void learn(const okl_occa_probes &probes, const string &found) {
    const Fields answer = python().ask("explain", {probes.kernel, probes.table, found});
    for (size_t at = 0; at + 2 < answer.size(); at += 3) {
      const long site = std::stol(answer[at]);
      const okl_problem problem = okl_problem(std::stoi(answer[at + 1]));
      known[site] |= only(problem);
      groups[{site, problem}] = &findings().group_of(unpacked(answer[at + 2]), probes.kernel);
    }
  }

  // Counts a launch in each group that it has met.
  void count(const std::vector<Problems> &met) const {
    for (const auto &[finding, group] : groups) {
      if (met[finding.first] & only(finding.second)) findings().count(*group);
    }
  }
};

History &history_of(const okl_occa_probes &probes) {
  if (!*probes.history) {
    *probes.history = new History{std::vector<Problems>(probes.site_count)};
    findings().checked_kernels.insert(probes.kernel);
  }
  return *(History *) *probes.history;
}

} // namespace

extern "C" {

void serial_run(const void *) asm(SERIAL_RUN);
void *argument_pointer(const occa::Argument *) asm(ARGUMENT_POINTER);
void *host_malloc(unsigned long) asm(HOST_MALLOC);

void serial_run(const void *kernel) {
  struct Passing : std::vector<Passed> {
    Passing() { passed = this; }
    ~Passing() { passed = nullptr; }
  } arguments;
  const ForeignKernel *const foreign = foreign_kernels().find(kernel);
  if (!foreign) return occa::serial_run(kernel);
  if (!foreign_kernels().run(kernel)) return;
  const std::lock_guard guard(process().lock);
  ++findings().unchecked_calls[foreign];
}

void *argument_pointer(const occa::Argument *argument) {
  void *const pointer = occa::argument_pointer(argument);
  if (passed) passed->push_back({(char *) pointer, occa::argument_memory(argument)});
  return pointer;
}

// Whoever writes the memory, in whatever way, removes the mark, and a copy carries it along.
void *host_malloc(const unsigned long bytes) {
  void *const start = occa::host_malloc(bytes);
  if (start) std::fill_n((unsigned *) start, bytes / sizeof BLANK, BLANK);
  return start;
}
}

const char *okl_occa_check(const okl_occa_probes *probes, const char *(*call)(const void *), const void *closure,
                           void *attach) try {
  const std::lock_guard guard(process().lock);
  static Checker *const checker = new Checker;
  std::vector<Variable> variables;
  for (long at = 0; at < probes->variable_count; ++at) variables.push_back(placed(probes->variables[at]));
  History &history = history_of(*probes);
  has_launched_ours = true;
  const char *const found =
      checker->run({call, (long *(*)(okl_checker *)) attach, closure, variables.data(), history.known.data(),
                    probes->variable_count, probes->site_count, probes->iterator_count, probes->granule,
                    probes->has_warp_barriers, true});
  if (!found) return "the launch is too large to check; try a smaller problem";
  ++findings().launches;
  if (std::strcmp(found, "[]")) history.learn(*probes, found);
  history.count(checker->met);
  return checker->failure;
} catch (const std::exception &error) {
  thread_local string text;
  return (text = error.what()).c_str();
}
