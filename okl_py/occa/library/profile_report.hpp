// Prints the profile, and saves its trace. The caller holds the profile's lock.

namespace {

// What the series of a row add up to.
struct Total {
  const Row *row;
  long calls = 0, timed_calls = 0, unknown_calls = 0;
  double seconds = 0;

  explicit Total(const Row &row) : row(&row) {
    for (const Series &series : row.by_size) {
      calls += series.calls, timed_calls += series.timed_calls;
      seconds += series.seconds + series.untimed_calls * series.latest_seconds;
      unknown_calls += series.timed_calls ? 0 : series.calls;
    }
  }

  // The cells with which its line starts. A tilde marks an estimate.
  Fields numbers(const double whole_seconds) const {
    if (!timed_calls) return {std::to_string(calls), "?", "?", "?"};
    return {std::to_string(calls), formatted(timed_calls < calls ? "~%.4f" : "%.4f", seconds),
            formatted("%.1f%%", 100 * seconds / whole_seconds), formatted("%.1f", 1e6 * seconds / calls)};
  }
};

enum Cell { KERNEL, NEST, STEPS, SYMBOL };

string cell(const Row &row, const Cell which) {
  std::istringstream cells(row.label);
  string text;
  for (int at = 0; at <= which; ++at) {
    if (!std::getline(cells, text, '\t')) return "none";
  }
  return text;
}

// A row's kernel, with the defines that tell its build from the others that were launched.
string kernel_of(const Row &row, const std::vector<Total> &totals) {
  const string kernel = cell(row, KERNEL);
  std::set<Defines> builds;
  for (const Total &other : totals) {
    if (other.calls && !other.row->label.rfind(kernel + "\t", 0)) builds.insert(other.row->defines);
  }
  const string defines = spelt(row.defines, distinguishing_names(builds));
  return defines.empty() ? kernel : kernel + " [" + defines + "]";
}

string profile_tables() {
  if (!profile().has_begun)
    return "okl run: warning: there is no profile, since the program did not reach --profile-from " +
           string(okl_occa_settings().profile_from);
  std::vector<Total> totals;
  for (const auto &[key, row] : profile().launches) totals.emplace_back(row);
  for (const Row &row : profile().copies) totals.emplace_back(row);
  std::stable_sort(totals.begin(), totals.end(), [](auto &a, auto &b) { return a.seconds > b.seconds; });
  double busy = 0;
  long calls = 0, timed_calls = 0, unknown_calls = 0;
  for (const Total &each : totals)
    busy += each.seconds, calls += each.calls, timed_calls += each.timed_calls, unknown_calls += each.unknown_calls;
  if (!calls) return heading("profile") + "\nNothing was launched or copied.";
  const double whole = std::max({profile().last - profile().first, busy, 1e-9});

  std::vector<Fields> launches = {{"calls", "seconds", "share", "us/call", "kernel", "nest", "steps"}};
  std::vector<Fields> copies = {{"calls", "seconds", "share", "us/call", "MB", "copies"}};
  for (const Total &total : totals) {
    if (!total.calls) continue;
    const Row &row = *total.row;
    Fields &line = (row.is_copy ? copies : launches).emplace_back(total.numbers(whole));
    const string gain = row.gain ? formatted(" (%.2fx)", row.gain) : "";
    if (row.is_copy) line.insert(line.end(), {formatted("%.3f", 1e-6 * row.bytes), row.label});
    else line.insert(line.end(), {kernel_of(row, totals), cell(row, NEST), cell(row, STEPS) + gain});
  }
  string text = heading("profile") + (launches.size() > 1 ? table(launches, 4) : "");
  if (copies.size() > 1) text += table(copies, 5);
  if (unknown_calls) {
    text += "\nThe driver gave no time for " + counted(unknown_calls, "call") + ", so the idle time is not known.";
  } else {
    text += formatted("\nThe device was idle for %.4f", whole - busy) + formatted(" of %.4f seconds", whole) +
            formatted(" (%.1f%%).", 100 * (whole - busy) / whole);
  }
  if (timed_calls + unknown_calls < calls)
    text += formatted("\nA ~ marks an estimate: %.0f", timed_calls) + formatted(" of %.0f calls were timed.", calls);
  return text;
}

// A string of JSON. A driver's name for a kernel need not be UTF-8, so each byte is taken as one character.
string json_string(const string &text) {
  string json = "\"";
  for (const unsigned char byte : text) {
    const bool is_plain = ' ' <= byte && byte <= '~' && byte != '"' && byte != '\\';
    char spelt[8];
    std::snprintf(spelt, sizeof spelt, is_plain ? "%c" : "\\u%04x", byte);
    json += spelt;
  }
  return json + '"';
}

// The format is that of `Profile.save` in okl_py/runtime/profiling.py.
string trace_text() {
  constexpr long DEVICE_TRACK = 1 << 30;
  std::ostringstream json;
  json.imbue(std::locale::classic());
  json << std::fixed;
  json.precision(3);
  const auto start_event = [&](const char *phase, const string &name, const long track) {
    json << R"({"ph": ")" << phase << R"(", "name": )" << json_string(name) << R"(, "pid": )" << getpid()
         << R"(, "tid": )" << track;
  };
  json << R"({"traceEvents": [)" << "\n";
  std::set<long> threads;
  for (const Interval &each : profile().trace) {
    const Row &row = *each.row;
    const auto microseconds = [](const double moment) { return long(1e9 * (moment - profile().first)) / 1e3; };
    const double begins = microseconds(each.start), ends = microseconds(each.start + each.seconds);
    start_event("X", row.is_copy ? "copy " + row.label : cell(row, KERNEL), each.thread ? each.thread : DEVICE_TRACK);
    json << R"(, "ts": )" << begins << R"(, "dur": )" << ends - begins;
    if (each.thread) threads.insert(each.thread), json << R"(, "cat": "call", "args": {})";
    else if (row.is_copy) json << R"(, "cat": "copy", "args": {"bytes": )" << each.size << "}";
    else json << R"(, "cat": "launch", "args": {"symbol": )" << json_string(cell(row, SYMBOL)) << "}";
    json << "},\n";
  }
  for (const long thread : threads) {
    start_event("M", "thread_name", thread);
    json << R"(, "args": {"name": "calls of thread )" << thread << "\"}},\n";
  }
  start_event("M", "thread_name", DEVICE_TRACK);
  json << R"(, "args": {"name": "device"}}]})" << "\n";
  return json.str();
}

// `%p` in the file's name stands for the process. Without one, each rank adds its number ahead of the suffix.
string trace_path() {
  string path = okl_occa_settings().trace;
  const size_t name = path.rfind('/') + 1, dot = path.rfind('.');
  if (const size_t at = path.find("%p", name); at != string::npos) return path.replace(at, 2, std::to_string(getpid()));
  return rank().empty() ? path : path.insert(dot != string::npos && dot > name ? dot : path.size(), "-" + rank());
}

// Saves the trace, and gives the line that says so. The path may be a link or a device, so it is written in place.
string save_trace() {
  const string path = trace_path(), text = trace_text();
  FILE *const file = std::fopen(path.c_str(), "we");
  const bool is_written = file && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (!file || std::fclose(file) || !is_written)
    return "okl run: error: cannot write the trace to '" + path + "': " + std::strerror(errno);
  const bool is_full = profile().trace.size() >= Profile::MOST_INTERVALS;
  return "okl run: the trace is in " + path + (is_full ? "; it is full, and ends before the program did" : "");
}

} // namespace
