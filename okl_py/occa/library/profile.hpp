// What --profile knows of the launches and copies of a process.
//
// Every one of them is counted, and on a CPU every one is timed. On a GPU, a pair of events costs about as much as a
// short launch does. So short work is sampled: a random number of calls goes untimed, and the time of the next stands
// for them all. Each variant and each direction of copy is sampled by itself, and so is each class of its sizes.

namespace {

// The calls of one row whose counts of blocks or bytes lie between the same powers of two.
struct Series {
  long calls = 0, timed_calls = 0;
  long untimed_calls = 0; // Those for which no sample stands so far.
  long calls_to_skip = 0;
  double seconds = 0;        // Of the samples, each times the calls that it stands for.
  double latest_seconds = 0; // Of the latest sample alone.
};

struct Row {
  string label; // A variant's kernel, nest, steps and symbol, with tabs between them; or the direction of a copy.
  bool is_copy = false;
  Defines defines; // Those with which the variant's file was built.
  double gain = 0;
  unsigned long bytes = 0;
  Series by_size[CHAR_BIT * sizeof(long)];
};

// One call that is timed.
struct Sample {
  const Row *row;
  Series *series;
  long weight; // How many calls it stands for.
  unsigned long size;
  double began; // By the host's clock.
  long epoch;   // A sample that was begun before the profile last restarted does not count.
};

// One bar of the trace.
struct Interval {
  const Row *row;
  long thread; // The one that made the call, or zero for the work on the device.
  double start, seconds;
  unsigned long size;
};

enum Direction { TO_DEVICE, TO_HOST, WITHIN_DEVICE };

// Its users hold `lock`.
class Profile {
public:
  std::mutex lock;
  std::map<std::pair<string, Defines>, Row> launches; // By label and defines.
  Row copies[3] = {{"to the device", true}, {"to the host", true}, {"within the device", true}};
  std::vector<Interval> trace;
  bool has_begun = false;       // Whether the start-up that is to be left out is over.
  double first = 0, last = 0;   // When the first call began, and the latest time that the work is known to reach.

  // The trace holds as much as that of okl_py/runtime/profiling.py.
  static constexpr size_t MOST_INTERVALS = 200000;

  // `profile_from` is as okl_py/cli/run.py has checked it: nothing, `last-build`, seconds, or `KERNEL:CALL`.
  Profile() {
    const string from = okl_occa_settings().profile_from;
    if (const size_t colon = from.find(':'); colon != string::npos)
      awaited_kernel = from.substr(0, colon) + "\t", awaited_calls = std::atol(&from[colon + 1]);
    else if (from == "last-build") restarts_at_builds = has_begun = true;
    else if (from.empty()) has_begun = true;
    else awaited_time = okl_occa_settings().started + seconds_in(from);
  }

  // A label stays where it is, so its address finds the row. It is a literal in a launcher, whose library is in its
  // entry's folder; or else a contender's, for which `entry_folder` is given.
  Row &row_of(const char *label, const string *entry_folder) {
    Row *&row = by_address[label];
    if (!row) row = &row_named(label, defines_by_folder[entry_folder ? *entry_folder : folder_of_library(label)]);
    return *row;
  }

  Row &row_named(const string &label, const Defines &defines = {}) {
    const auto [place, is_new] = launches.try_emplace({label, defines});
    if (is_new) place->second.label = label, place->second.defines = defines;
    return place->second;
  }

  void note_entry(const string &folder, const string &header) { defines_by_folder[folder] = defines_in(header); }

  // Counts a call, and gives a sample if it is to be timed. `size` is its count of blocks or bytes.
  std::optional<Sample> count(Row &row, const unsigned long size, const double now, const bool is_on_gpu) {
    if (!has_begun && !(has_begun = ends_start_up(row, now))) return {};
    if (!first) first = now;
    last = std::max(last, now);
    row.bytes += row.is_copy ? size : 0;
    Series &series = row.by_size[__builtin_clzl(size | 1)];
    ++series.calls, ++series.untimed_calls;
    if (is_on_gpu && !is_tracing() && series.calls_to_skip-- > 0) return {};
    series.calls_to_skip = is_on_gpu ? rand_r(&seed) % (2 * usual_skip(series) + 1) : 0;
    return Sample{&row, &series, std::exchange(series.untimed_calls, 0), size, now, epoch};
  }

  // The device reports only durations. So its work is taken to start when it was queued, or when the work before it
  // ended, whichever is later.
  void add(const Sample &sample, const std::optional<double> seconds, const bool is_on_gpu) {
    if (sample.epoch != epoch) return;
    Series &series = *sample.series;
    if (!seconds) return void(series.untimed_calls += sample.weight);
    series.seconds += sample.weight * *seconds, series.latest_seconds = *seconds, ++series.timed_calls;
    const double start = is_on_gpu ? std::max(sample.began, idle_from) : sample.began;
    if (is_on_gpu) idle_from = start + *seconds;
    last = std::max(last, start + *seconds);
    if (is_tracing()) trace.push_back({sample.row, 0, start, *seconds, sample.size});
  }

  // Adds the time that this thread has spent in a launch to the trace.
  void trace_call(const Sample &sample, const double now) {
    if (!is_tracing() || sample.row->is_copy || sample.epoch != epoch) return;
    static thread_local const long thread = syscall(SYS_gettid);
    trace.push_back({sample.row, thread, sample.began, now - sample.began, sample.size});
  }

  void note_build() {
    by_address.clear(); // The new launcher may lie where one that OCCA has unloaded did.
    if (!restarts_at_builds) return;
    for (auto &[key, row] : launches) clear(row);
    for (Row &row : copies) clear(row);
    trace.clear();
    first = last = 0, ++epoch;
  }

private:
  // Timing a call takes about 10 microseconds, which is then 2.5% of the device's time.
  static constexpr double SECONDS_FOR_EACH_SAMPLE = 400e-6;
  static constexpr long LONGEST_USUAL_SKIP = 127;
  // A young series is sampled more densely: a sample stands for about this fraction of its calls so far.
  static constexpr long CALLS_FOR_EACH_SKIP = 8;

  std::unordered_map<const char *, Row *> by_address;
  std::map<string, Defines> defines_by_folder;
  unsigned seed = 1; // The skips are random, since a fixed period could fall in step with the program's own.
  long epoch = 0;
  double idle_from = 0;

  bool restarts_at_builds = false;
  string awaited_kernel;
  long awaited_calls = 0;
  double awaited_time = 0;

  // The program may have set a locale whose decimal point is a comma.
  static double seconds_in(const string &text) {
    std::istringstream stream(text);
    stream.imbue(std::locale::classic());
    double seconds = 0;
    stream >> seconds;
    return seconds;
  }

  bool ends_start_up(const Row &row, const double now) {
    if (awaited_kernel.empty()) return now >= awaited_time;
    return !row.label.compare(0, awaited_kernel.size(), awaited_kernel) && --awaited_calls <= 0;
  }

  bool is_tracing() const { return *okl_occa_settings().trace && trace.size() < MOST_INTERVALS; }

  static long usual_skip(const Series &series) {
    const long most = std::min(series.calls / CALLS_FOR_EACH_SKIP, LONGEST_USUAL_SKIP);
    const bool is_short = series.latest_seconds * most <= SECONDS_FOR_EACH_SAMPLE;
    return is_short ? most : long(SECONDS_FOR_EACH_SAMPLE / series.latest_seconds);
  }

  static void clear(Row &row) {
    row.bytes = 0;
    std::fill(std::begin(row.by_size), std::end(row.by_size), Series());
  }
};

// It is never destroyed, since it is printed after all destructors.
Profile &profile() {
  static Profile *const only = new Profile;
  return *only;
}

} // namespace
