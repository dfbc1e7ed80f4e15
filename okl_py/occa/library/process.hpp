// What the user asked of this process, what has happened in it, and what is said when it ends.

namespace {

struct Row {
  long calls = 0;
  double seconds = 0;
};

struct Process {
  const string properties = okl_occa_settings().properties;
  const bool strict = okl_occa_settings().strict, profile = okl_occa_settings().profile;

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

} // namespace

okl_outcome okl_occa_conclude() {
  const Process &run = process();
  const bool is_silent = run.owner != getpid() || run.is_stopping;
  if (!is_silent && run.faults)
    say_once("okl run: error: the check found reads of unwritten memory, which are listed above");
  if (!is_silent && run.profile && run.ours) say_once(profile_table());
  return {run.was_asked, run.ours > 0, run.faults > 0, is_silent};
}

void okl_occa_finish(const char *error) {
  if (!error) return;
  if (IS_CHECK) stop("okl run: error: " + string(error));
  occa::error("okl run", "launch", 0, error);
}
