// Answers the call of a contest: launches the contender whose turn it is, or else the best so far.
//
// All contenders give the same bits, so any may serve any launch. None is repeated, and nothing waits for the device.
// The nest as written is in the launcher itself, which launches it when it is told to.

namespace {

constexpr double HOT_DEVICE_SECONDS = 0.02;
// A program that times versions of a kernel has left each of them by then. A contest also waits this long, unless
// `autotune` is true, since loading and trying contenders would count against the version that the program is timing.
constexpr std::chrono::seconds HOT_FOR{1};
// A program may leave no core idle. Once a nest on the CPU has taken about as long as a search does, that takes a share.
constexpr std::chrono::duration<double> URGENT_AFTER{10};

// Whether `autotune: true` has asked for contests from the first launch on, as a short run needs.
std::atomic<bool> contests_begin_at_once{false};

// Says when a nest is worth a search. It counts the tiles of all launches, and knows the time of only a few.
class Heat {
public:
  // Counts a launch, and says whether to take stock at it.
  bool count(const long tiles) {
    uncounted_tiles += tiles;
    return ++launches <= STOCKTAKING_PERIOD || launches % STOCKTAKING_PERIOD == 0;
  }

  // The first launch loads the code, so the second is timed, and ever fewer after it.
  bool wants_sample() { return launches >= next_sample && (next_sample *= 4); }
  void take_sample(const double seconds) { seconds_per_tile = seconds; }

  void report_to(Roster &roster, const Place &place) {
    if (!seconds_per_tile) return;
    const double seconds = std::exchange(uncounted_tiles, 0) * seconds_per_tile;
    if ((total_seconds += seconds) < HOT_DEVICE_SECONDS) return;
    const auto now = std::chrono::steady_clock::now();
    if (!hot_since) hot_since = now;
    if (now - *hot_since < HOT_FOR) return;
    if (!place.stream && total_seconds >= URGENT_AFTER.count() && now - *hot_since >= URGENT_AFTER)
      roster.is_urgent = true;
    roster.recent_nanoseconds += std::max(1.0, 1e9 * seconds);
    if (!roster.is_queued) searches().enqueue(roster);
  }

private:
  static constexpr long STOCKTAKING_PERIOD = 8;

  long launches = 0, next_sample = 2;
  double uncounted_tiles = 0, seconds_per_tile = 0, total_seconds = 0;
  std::optional<std::chrono::steady_clock::time_point> hot_since;
};

// The contenders that are loaded for one device, by their names.
class StandIns {
public:
  explicit StandIns(const Roster &roster) : folder(roster.folder) {}

  // Null, if the contender has left the cache or the device refuses it.
  const StandIn *find(const Contender &contender, const Place &place) {
    const StandIn &found = loaded.try_emplace(contender.name, folder, contender, place).first->second;
    return found.is_loaded() ? &found : nullptr;
  }

private:
  const string folder;
  std::map<string, StandIn> loaded;
};

// A launch that is being timed, from before it is made until its time is collected.
struct TimedLaunch {
  Stopwatch watch;
  const long tiles;
  const std::optional<int> contender; // Nothing, if the time is only to tell the nest's heat.
  bool has_failed = false;
  std::atomic<bool> is_stopped{false};

  TimedLaunch(const Place &place, const long tiles, const std::optional<int> contender)
      : watch(place), tiles(tiles), contender(contender) {}

  // The launching thread calls this with no lock, and must not touch the sample afterwards.
  void stop(const bool has_launched) { watch.stop(), has_failed = !has_launched, is_stopped = true; }
};

// What is to serve one launch.
struct Turn {
  int contender = AS_WRITTEN;
  const StandIn *stand_in = nullptr; // Null for the nest as written.
  double gain = 0;
  TimedLaunch *sample = nullptr;
};

// Holds the contest of one size class on one device, unless an earlier process has stored its verdict.
//
// Loading and trying the contenders takes milliseconds. A program that is timing its own versions of a kernel would
// charge them to this version, and might keep a slower one. So the turns begin only if the launches go on for a while.
class Choice {
public:
  Choice(Roster &roster, StandIns &stand_ins, const int size_class)
      : roster(roster), stand_ins(stand_ins), size_class(size_class) {}

  Turn turn_for(const okl_occa_function *as_written, const long tiles) {
    if (is_final) return leading;
    const bool takes_stock = heat.count(tiles);
    if (takes_stock && !may_begin) may_begin = std::chrono::steady_clock::now() - first_launch >= HOT_FOR;
    if (!takes_stock && !has_turns() && !has_news()) return leading;
    const Place place(as_written);
    if (place.is_capturing()) return leading;
    update(place);
    if (is_final) return leading;
    if (!roster.is_closed) heat.report_to(roster, place);
    while (const std::optional<int> due = has_turns() ? contest.next_turn() : std::nullopt) {
      const StandIn *const stand_in = stand_in_for(*due, place);
      if (*due == AS_WRITTEN || stand_in)
        return {*due, stand_in, 0, contest.begin_turn(*due) ? &samples.emplace_back(place, tiles, due) : nullptr};
      drop(*due, place);
    }
    Turn turn = leading;
    if (!roster.is_closed && heat.wants_sample()) turn.sample = &samples.emplace_back(place, tiles, std::nullopt);
    return turn;
  }

  // Takes a contender that the device has refused out of the contest, even if it had won.
  void drop(const int contender, const Place &place) {
    contest.drop(contender);
    if (is_final) leading = {};
    else take_stock(place);
  }

private:
  Roster &roster;
  StandIns &stand_ins;
  const int size_class;

  Contest contest;
  Heat heat;
  std::list<TimedLaunch> samples;
  Turn leading;
  int joined = 0;
  bool has_looked = false, lacks_samples = false, is_final = false;
  const std::chrono::steady_clock::time_point first_launch = std::chrono::steady_clock::now();
  bool may_begin = contests_begin_at_once;

  bool has_turns() const { return may_begin && lacks_samples; }
  bool has_news() const { return !has_looked || joined != roster.ready || contest.is_closed != roster.is_closed; }

  const StandIn *stand_in_for(const int contender, const Place &place) {
    return contender == AS_WRITTEN ? nullptr : stand_ins.find(roster[contender], place);
  }

  // Lets in the contenders that have become ready, and collects the times that are.
  void update(const Place &place) {
    const bool had_news = has_news();
    if (had_news) {
      has_looked = true, contest.is_closed = roster.is_closed; // The roster closes after its last contender is ready.
      while (joined < roster.ready) contest.join(++joined);
      if (contest.is_closed && recall(place)) return;
    }
    if ((!collect() && !had_news) || is_final) return;
    take_stock(place);
  }

  // Says whether there were any times. If the driver cannot time, the nest as written has won for this run.
  bool collect() {
    const size_t before = samples.size();
    for (; !samples.empty() && samples.front().is_stopped && !samples.front().watch.is_pending(); samples.pop_front()) {
      const TimedLaunch &sample = samples.front();
      const std::optional<double> seconds = sample.watch.seconds();
      if (!seconds) is_final = true, leading = {};
      const bool counts = seconds && !sample.has_failed;
      const double per_tile = counts ? std::max(*seconds, 1e-9) / sample.tiles : 0;
      if (sample.contender) contest.end_turn(*sample.contender, counts ? std::optional(per_tile) : std::nullopt);
      else if (counts) heat.take_sample(per_tile);
    }
    return samples.size() < before;
  }

  void take_stock(const Place &place) {
    const Contest::Leader leader = contest.leader(); // It has had turns, so it is loaded.
    leading = {leader.contender, stand_in_for(leader.contender, place), leader.gain};
    lacks_samples = contest.lacks_samples(), is_final = contest.is_over();
    if (is_final && roster.is_complete && leading.gain) store(place);
  }

  // A verdict is the winner's name, which is empty for the nest as written, and its gain in thousandths.
  string verdict_path(const Place &place) const {
    char name[64];
    std::snprintf(name, sizeof name, "verdict-%016zx-%d", std::hash<string>()(place.model()), size_class);
    return roster.folder + name;
  }

  void store(const Place &place) const try {
    const string winner = leading.stand_in ? leading.stand_in->contender.name : "";
    write_file(verdict_path(place), packed({winner, std::to_string(long(1000 * leading.gain + 0.5))}));
  } catch (const std::exception &) { // With a cache that is read-only, each run holds the contest again.
  }

  // Takes a stored verdict, if there is one and the device accepts its winner.
  bool recall(const Place &place) {
    const Fields verdict = unpacked(joined ? read_file(verdict_path(place)).value_or("") : "");
    if (verdict.size() != 2) return false;
    for (int contender = AS_WRITTEN; contender <= joined; ++contender) {
      if (verdict[0] != (contender == AS_WRITTEN ? "" : roster[contender].name)) continue;
      const StandIn *const winner = stand_in_for(contender, place);
      if (contender != AS_WRITTEN && !winner) return false;
      leading = {contender, winner, std::atol(verdict[1].c_str()) / 1000.0};
      return is_final = true;
    }
    return false;
  }
};

// One nest of one entry. It lasts as long as the process, but what it keeps for a GPU ends with OCCA's own module.
class ContestedNest {
public:
  ContestedNest(const string &entry_folder, const string &symbol) : roster(entry_folder, symbol) {}

  const string &entry_folder() const { return roster.entry_folder; }

  Turn turn_for(const okl_occa_function *as_written, const long tiles) {
    const std::lock_guard guard(lock);
    return choice(as_written, tiles).turn_for(as_written, tiles);
  }

  void drop(const okl_occa_function *as_written, const long tiles, const int contender) {
    const std::lock_guard guard(lock);
    choice(as_written, tiles).drop(contender, Place(as_written));
  }

private:
  struct OnDevice {
    StandIns stand_ins;
    std::map<int, Choice> by_size_class;

    explicit OnDevice(const Roster &roster) : stand_ins(roster) {}
  };

  Roster roster;
  std::mutex lock;
  std::map<void *, OnDevice> by_kernel; // The key is OCCA's device kernel for the nest as written, or null on a CPU.

  Choice &choice(const okl_occa_function *as_written, const long tiles) {
    void *const kernel = as_written ? as_written->kernel : nullptr;
    const auto [found, is_new] = by_kernel.try_emplace(kernel, roster);
    if (is_new && kernel) modules().before_unloading(native(*as_written).function, [this, kernel] { forget(kernel); });
    OnDevice &device = found->second;
    const int size_class = 64 - __builtin_clzl(tiles | 1);
    return device.by_size_class.try_emplace(size_class, roster, device.stand_ins, size_class).first->second;
  }

  void forget(void *kernel) {
    const std::lock_guard guard(lock);
    by_kernel.erase(kernel);
  }
};

// A launcher's library is a file in its entry's folder.
ContestedNest &nest_of(okl_occa_contest &contest) {
  if (void *const known = __atomic_load_n(&contest.nest, __ATOMIC_ACQUIRE)) return *(ContestedNest *) known;
  static auto *const nests = new std::map<string, ContestedNest>;
  const string folder = folder_of_library(&contest);
  const std::lock_guard guard(process().lock);
  ContestedNest &nest = nests->try_emplace(folder + contest.symbol, folder, contest.symbol).first->second;
  __atomic_store_n(&contest.nest, (void *) &nest, __ATOMIC_RELEASE);
  return nest;
}

} // namespace

okl_occa_turn okl_occa_take_turn(okl_occa_contest *contest, const okl_occa_function *as_written, const long tiles,
                                 const void *const *arguments) try {
  ContestedNest &nest = nest_of(*contest);
  for (;;) {
    const Turn turn = nest.turn_for(as_written, tiles);
    in_contest = {&nest.entry_folder(), turn.gain};
    if (!turn.stand_in) return {true, turn.sample, nullptr};
    const long launches_before = launches_started;
    const char *const error = turn.stand_in->launch(as_written, arguments);
    in_contest = {};
    if (turn.sample) turn.sample->stop(!error);
    if (!error) return {false, nullptr, nullptr};
    // Another variant may take over only if nothing has run. On a CPU, an error comes from the running kernel.
    if (!as_written || launches_started != launches_before) return {false, nullptr, std::strstr(error, ": ") + 2};
    nest.drop(as_written, tiles, turn.contender);
  }
} catch (const std::exception &error) {
  thread_local string text;
  return {false, nullptr, (text = error.what()).c_str()};
}

void okl_occa_end_turn(void *sample) {
  in_contest = {};
  if (sample) ((TimedLaunch *) sample)->stop(!std::uncaught_exceptions());
}
