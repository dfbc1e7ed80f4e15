// The contest of one nest in one size class: whose turn it is, and who has won.
//
// The rules are those of okl_py/runtime/autotune/contest.py, which gives the reasons for them. Contenders are numbered,
// and 0 is the nest as written. As each joins, it runs once untimed and then twice in its heat. When all have joined,
// the best few meet the nest as written in the final, which alone decides.

namespace {

constexpr int AS_WRITTEN = 0;

// A sample is in seconds for one tile, so that launches of unequal size can be compared. The caller must hold a lock.
class Contest {
public:
  bool is_closed = false; // Whether all contenders have joined.

  void join(const int contender) {
    if (!dropped.count(contender)) entrants[contender];
  }

  void drop(const int contender) { dropped.insert(contender), entrants.erase(contender); }

  // The contender that is to run next, or nothing if all turns are taken and only their times are missing. The order
  // within a round is random, so that it cannot keep step with a pattern in the program's own launches.
  std::optional<int> next_turn() {
    std::map<size_t, std::vector<int>> by_round;
    for (const auto &[contender, wanted] : samples_wanted()) {
      const Entrant &entrant = entrants.at(contender);
      const size_t samples = entrant.samples.size() + entrant.outstanding;
      if (samples < wanted) by_round[samples + entrant.is_warm].push_back(contender);
    }
    if (by_round.empty()) return {};
    const std::vector<int> &due = by_round.begin()->second;
    return due[nrand48(random_state) % due.size()];
  }

  // Counts a turn, and says whether it is to be timed. The first is not, since it loads the contender's code.
  bool begin_turn(const int contender) {
    Entrant &entrant = entrants.at(contender);
    entrant.outstanding += entrant.is_warm;
    return std::exchange(entrant.is_warm, true);
  }

  // Ends a timed turn. One that has given no sample is taken again.
  void end_turn(const int contender, const std::optional<double> sample) {
    const auto entrant = entrants.find(contender);
    if (entrant == entrants.end()) return;
    --entrant->second.outstanding;
    if (sample) entrant->second.samples.push_back(*sample);
  }

  bool lacks_samples() const {
    for (const auto &[contender, wanted] : samples_wanted()) {
      if (entrants.at(contender).samples.size() < wanted) return true;
    }
    return false;
  }

  bool is_over() const { return is_closed && !lacks_samples(); }

  struct Leader {
    int contender;
    double gain; // Its speed over that of the nest as written, or zero if that has not been timed.
  };

  // The nest as written leads, unless another's median time beats its best, which noise alone seldom brings about.
  Leader leader() const {
    const std::map<int, Samples> deciding = deciding_samples();
    if (!deciding.count(AS_WRITTEN)) return {AS_WRITTEN, 0};
    const Samples &as_written = deciding.at(AS_WRITTEN);
    Leader best = {AS_WRITTEN, 1};
    double bar = MOST_UPSET_TIME_RATIO * least(as_written);
    for (const auto &[contender, samples] : deciding) {
      if (const double time = median(samples); time < bar) best = {contender, median(as_written) / time}, bar = time;
    }
    return best;
  }

private:
  static constexpr size_t HEAT_SAMPLES = 2;
  static constexpr size_t FINAL_SAMPLES = 4;
  static constexpr size_t MOST_FINALISTS = 5; // The nest as written is in the final besides.
  static constexpr double MOST_FINALIST_TIME_RATIO = 1.2;
  static constexpr double MOST_UPSET_TIME_RATIO = 0.99;

  typedef std::vector<double> Samples;

  struct Entrant {
    Samples samples;
    size_t outstanding = 0; // Its timed turns whose samples are yet to come.
    bool is_warm = false;

    bool has_run_heat() const { return samples.size() >= HEAT_SAMPLES; }
    Samples heat() const { return {samples.begin(), samples.begin() + HEAT_SAMPLES}; }
    Samples in_final() const { return {samples.begin() + HEAT_SAMPLES, samples.end()}; }
  };

  std::map<int, Entrant> entrants = {{AS_WRITTEN, {}}};
  std::set<int> dropped;
  unsigned short random_state[3] = {};

  static double least(const Samples &samples) { return *std::min_element(samples.begin(), samples.end()); }

  static double median(Samples samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
  }

  // How many samples each contender needs, for those that are in the present stage.
  std::map<int, size_t> samples_wanted() const {
    std::map<int, size_t> wanted;
    if (entrants.size() == 1) return wanted;
    std::multimap<double, int> by_heat;
    for (const auto &[contender, entrant] : entrants) {
      wanted[contender] = HEAT_SAMPLES;
      if (entrant.has_run_heat()) by_heat.emplace(least(entrant.heat()), contender);
    }
    if (!is_closed || by_heat.size() < entrants.size()) return wanted;
    wanted = {{AS_WRITTEN, HEAT_SAMPLES + FINAL_SAMPLES}};
    for (const auto &[time, contender] : by_heat) {
      const bool is_close = time <= MOST_FINALIST_TIME_RATIO * by_heat.begin()->first;
      if (is_close && wanted.size() <= MOST_FINALISTS) wanted[contender] = HEAT_SAMPLES + FINAL_SAMPLES;
    }
    return wanted;
  }

  // Those of the final once that is over, and until then those of the heats that are.
  std::map<int, Samples> deciding_samples() const {
    std::map<int, Samples> deciding;
    if (is_over()) {
      for (const auto &[contender, wanted] : samples_wanted()) deciding[contender] = entrants.at(contender).in_final();
      return deciding;
    }
    for (const auto &[contender, entrant] : entrants) {
      if (entrant.has_run_heat()) deciding[contender] = entrant.heat();
    }
    return deciding;
  }
};

} // namespace
