// What the user asked of this process, and what has happened in it.

namespace {

struct Process {
  const string properties = okl_occa_settings().properties;
  const bool strict = okl_occa_settings().strict, profile = okl_occa_settings().profile;

  std::recursive_mutex lock;
  pid_t owner = getpid(); // A forked child has nothing to report, unless it builds.
  bool was_asked = false, is_stopping = false;
  long ours = 0, theirs = 0;
  std::set<string> said;
};

// It is never destroyed, since it is needed after all destructors.
Process &process() {
  static Process *const only = new Process;
  return *only;
}

void say_once(const string &text) {
  const std::lock_guard guard(process().lock);
  if (!text.empty() && process().said.insert(text).second) std::fputs((text + "\n").c_str(), stderr);
}

[[noreturn]] void stop(const string &text) {
  say_once(text);
  process().is_stopping = true;
  std::exit(1);
}

// The number that MPI's launcher has given this process; or nothing, if none started it.
string rank() {
  for (const char *name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"}) {
    if (std::getenv(name)) return variable(name);
  }
  return "";
}

// The first line of a report that each rank prints.
string heading(const string &report) { return "okl run: " + report + (rank().empty() ? "" : " of rank " + rank()); }

} // namespace

void okl_occa_finish(const char *error) {
  if (!error) return;
  if (IS_CHECK) stop("okl run: error: " + string(error));
  occa::error("okl run", "launch", 0, error);
}
