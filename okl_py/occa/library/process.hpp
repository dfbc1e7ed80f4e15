// What the user asked of this process, what has happened in it, and what is said when it ends.

namespace {

#ifdef OKL_CHECKER
constexpr bool IS_CHECK = true;
#else
constexpr bool IS_CHECK = false;
#endif

struct Row {
  long calls = 0;
  double seconds = 0;
};

struct Process {
  const string properties = variable("OKL_RUN_PROPS");
  const bool strict = variable("OKL_RUN_STRICT") == "1", profile = variable("OKL_RUN_PROFILE") == "1";
  // A file in memory that only the process of `okl run` itself holds open, by its path under /proc. That process
  // may be a script, so its descendants write there once they have built a kernel or have said that they did not.
  const string witness = variable("OKL_RUN_WITNESS");

  std::recursive_mutex lock;
  pid_t owner = getpid(); // A forked child has nothing to report, unless it builds.
  bool was_asked = false, is_stopping = false;
  long ours = 0, theirs = 0, faults = 0;
  std::set<string> said;
  std::map<string, Row> rows;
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

// Reports that something is OCCA's work where it should be ours. `details` is empty, or starts a new line.
void fall_short(const string &problem, const string &consequence, const string &details = "") {
  if (process().strict) stop("okl run: error: " + problem + details);
  say_once("okl run: warning: " + problem + ", so " + consequence + details);
}

int open_witness() {
  char target[64] = "";
  const char *const path = process().witness.c_str();
  const bool is_ours = readlink(path, target, sizeof target - 1) > 0 && std::strstr(target, "/memfd:okl-run");
  return is_ours ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

void tell_witness() { (void) !write(Descriptor(open_witness()).number, "!", 1); }

// Why no kernel of ours was built; or nothing, if that is not for this process to say.
string reason_for_none() {
  if (process().was_asked) return "OCCA's own translator built them all, or they are not OKL";
  for (const string &path : loaded_libraries()) {
    if (path.find("/libocca") == string::npos) continue;
    if (occa::build_kernel.find()) return "the program did not ask " + path + " for one";
    return path + " has symbols that we do not know; is it built with libstdc++ and its C++11 ABI?";
  }
  char mark;
  const bool is_first = process().witness.find("/proc/" + std::to_string(getpid()) + "/") == 0;
  if (!is_first || read(Descriptor(open_witness()).number, &mark, 1)) return "";
  return "the program loaded no shared libocca";
}

string rank() {
  for (const char *name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (std::getenv(name)) return " of rank " + variable(name);
  }
  return "";
}

string profile_table() {
  std::vector<std::pair<string, Row>> rows(process().rows.begin(), process().rows.end());
  std::stable_sort(rows.begin(), rows.end(), [](auto &a, auto &b) { return a.second.seconds > b.second.seconds; });
  double total = 0;
  for (const auto &[label, row] : rows) total += row.seconds;

  std::vector<Fields> lines = {{"calls", "seconds", "share", "us/call", "kernel", "nest", "steps"}};
  for (const auto &[label, row] : rows) {
    const auto number = [](const char *format, const double value) {
      char text[64];
      std::snprintf(text, sizeof text, format, value);
      return string(text);
    };
    const size_t first = label.find('\t'), second = label.rfind('\t');
    lines.push_back({std::to_string(row.calls), number("%.4f", row.seconds),
                     number("%.1f%%", 100 * row.seconds / total), number("%.1f", 1e6 * row.seconds / row.calls),
                     label.substr(0, first), label.substr(first + 1, second - first - 1), label.substr(second + 1)});
  }
  size_t widths[6] = {};
  for (const Fields &line : lines) {
    for (int at = 0; at < 6; ++at) widths[at] = std::max(widths[at], line[at].size());
  }
  string text = "okl run: profile" + rank();
  for (const Fields &line : lines) {
    text += "\n";
    for (int at = 0; at < 6; ++at) {
      const string gap(widths[at] - line[at].size(), ' ');
      text += (at < 4 ? gap + line[at] : line[at] + gap) + "  ";
    }
    text += line[6];
  }
  return process().theirs ? text + "\nThe kernels that OCCA translated are not timed." : text;
}

void at_exit(const int status, void *) {
  const Process &run = process();
  if (run.owner != getpid() || run.is_stopping) return;
  bool has_failed = run.faults;
  if (run.faults) say_once("okl run: error: the check found reads of unwritten memory, which are listed above");
  if (run.profile && run.ours) say_once(profile_table());
  if (const string reason = run.ours ? "" : reason_for_none(); !reason.empty()) {
    has_failed = run.strict || IS_CHECK; // A check of nothing must not pass for a clean one.
    say_once("okl run: " + string(has_failed ? "error" : "warning") + ": no kernel was built by okl_py: " + reason);
    tell_witness();
  }
  if (!has_failed || status) return;
  std::fflush(nullptr);
  _exit(1);
}

// This is ahead of all that the program registers, so `at_exit` comes after it.
[[gnu::constructor]] void start_process() {
  process();
  on_exit(at_exit, nullptr);
}

} // namespace

void okl_occa_finish(const char *error) {
  if (!error) return;
  if (IS_CHECK) stop("okl run: error: " + string(error));
  occa::error("okl run", "launch", 0, error);
}
