// For --check: groups the findings by their place, applies the suppressions, and words the summary.

namespace {

// A finding in words, as okl_py/occa/reports.py packs it.
struct Report {
  string severity, kind, file, line;
  string place; // It tells apart the places of one line, and those in a macro.
  string text;
};

// All the findings of one kind at one place.
struct Group {
  Report first;
  bool is_suppressed;
  long launches = 0;
  long latest_launch = 0; // A launch may meet the group at several sites, and counts once.
  std::set<string> kernels;
};

// Its users hold the lock of the process.
class Findings {
public:
  long launches = 0;
  std::set<string> checked_kernels;
  std::map<const ForeignKernel *, long> unchecked_calls;

  // The group of a finding. The first of each group is printed at once, since the program may not reach its end.
  Group &group_of(const Fields &fields, const string &kernel) {
    const Report report = {fields.at(0), fields.at(1), fields.at(2), fields.at(3), fields.at(4), fields.at(5)};
    const bool is_suppressed = suppresses(report, kernel);
    Group *&group = by_place[{report.kind, report.place, is_suppressed}];
    if (!group && !is_suppressed) say_once(report.text);
    if (!group) group = &groups.emplace_back(Group{report, is_suppressed});
    group->kernels.insert(kernel);
    return *group;
  }

  void count(Group &group) { group.launches += std::exchange(group.latest_launch, launches) != launches; }

  bool has_errors() const { return places("error") > 0; }

  string summary() const {
    string text = heading("check");
    std::vector<Fields> lines = {{"launches", "severity", "kind", "place", "kernels"}};
    for (const char *severity : {"error", "warning"}) {
      for (const Group &group : groups) {
        if (group.is_suppressed || group.first.severity != severity) continue;
        lines.push_back({group.launches ? std::to_string(group.launches) : "refused", severity, group.first.kind,
                         file_name(group.first.file) + ":" + group.first.line, listed(group.kernels)});
      }
    }
    if (lines.size() > 1) text += table(lines, 1);

    std::map<std::tuple<string, string, string>, long> unchecked;
    for (const auto &[kernel, calls] : unchecked_calls)
      unchecked[{kernel->name, file_name(kernel->file), kernel->origin}] += calls;
    lines = {{"calls", "unchecked kernel", "file", "why"}};
    for (const auto &[kernel, calls] : unchecked)
      lines.push_back({std::to_string(calls), std::get<0>(kernel), std::get<1>(kernel), std::get<2>(kernel)});
    if (lines.size() > 1) text += table(lines, 1);

    const long suppressed = std::count_if(groups.begin(), groups.end(), [](auto &each) { return each.is_suppressed; });
    return text + "\nChecked " + counted(launches, "launch", "launches") + " of " +
           counted(checked_kernels.size(), "kernel") + ": " + counted(places("error"), "error") + ", " +
           counted(places("warning"), "warning") + ", " + std::to_string(suppressed) + " suppressed. " +
           (unchecked.empty() ? "No kernel" : counted(unchecked.size(), "kernel")) + " ran unchecked.";
  }

private:
  static constexpr size_t MOST_LISTED_KERNELS = 3;

  // Triples of patterns, for the kind, the place and the kernel, from okl_py/occa/suppressions.py.
  const Fields suppressions = words_of(okl_occa_settings().suppressions);
  std::deque<Group> groups; // In the order in which they were found.
  std::map<std::tuple<string, string, bool>, Group *> by_place;

  static Fields words_of(const string &text) {
    std::istringstream stream(text);
    Fields words;
    for (string word; std::getline(stream, word, '|');) words.push_back(word);
    return words;
  }

  bool suppresses(const Report &report, const string &kernel) const {
    const auto matches = [](const string &pattern, const string &text) {
      return !fnmatch(pattern.c_str(), text.c_str(), FNM_NOESCAPE);
    };
    const string place = report.file + ":" + report.line;
    for (size_t at = 0; at + 2 < suppressions.size(); at += 3) {
      const bool is_here = matches(suppressions[at + 1], place) || matches("*/" + suppressions[at + 1], place);
      if (is_here && matches(suppressions[at], report.kind) && matches(suppressions[at + 2], kernel)) return true;
    }
    return false;
  }

  long places(const string &severity) const {
    return std::count_if(groups.begin(), groups.end(),
                         [&](const Group &each) { return !each.is_suppressed && each.first.severity == severity; });
  }

  static string listed(const std::set<string> &kernels) {
    string text;
    size_t count = 0;
    for (const string &kernel : kernels) {
      if (count == MOST_LISTED_KERNELS) return text + " and " + std::to_string(kernels.size() - count) + " more";
      text += (count++ ? ", " : "") + kernel;
    }
    return text;
  }
};

Findings &findings() {
  static Findings *const only = new Findings;
  return *only;
}

// `report` is empty unless a file was refused for a race. OCCA will translate it, so no launch would show that race.
void note_refused_race(const string &report, const string &kernel) {
  const std::lock_guard guard(process().lock);
  if (IS_CHECK && !report.empty()) findings().group_of(unpacked(report), kernel);
}

} // namespace
