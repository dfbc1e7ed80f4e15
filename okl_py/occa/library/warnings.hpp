// Decides which warnings are printed, when, and by which rank.
//
// A warning that costs speed is printed at once, and at every start. Any other is printed when the process ends, and
// only by the first run that gets that far with its entry. Of the warnings with one cause only the first is printed,
// and a last line counts all that were left out.
//
// Ranks build the same files, so the first rank speaks for all. It leaves its number in each entry that has warnings.
// Another rank speaks only for the entries that have no number by the time it ends, or have its own.

namespace {

struct Warning {
  string cause, report;
  bool costs_speed;
};

class Warnings {
public:
  // Takes the warnings of the entry in a folder.
  void add(const string &folder, const std::vector<Warning> &warnings) {
    const std::lock_guard guard(process().lock);
    if (warnings.empty() || !folders.insert(folder).second) return;
    if (!is_first_rank()) return void(postponed.emplace_back(folder, warnings));
    mark(folder + SPEAKER);
    take(folder, warnings);
  }

  void conclude() {
    const std::lock_guard guard(process().lock);
    for (const auto &[folder, warnings] : postponed) {
      if (mark(folder + SPEAKER) || read_file(folder + SPEAKER) == rank()) take(folder, warnings);
    }
    for (const Warning &warning : for_the_end) print(warning);
    for (const string &folder : new_folders) mark(folder + SHOWN);
    if (const long left_out = reports.size() - printed) {
      say_once("okl run: " + counted(left_out, printed ? "more warning is" : "warning is",
                                     printed ? "more warnings are" : "warnings are") +
               " not shown; --all-warnings shows every one");
    }
  }

  static bool is_first_rank() { return rank().empty() || rank() == "0"; }

private:
  // Files in an entry: one has the rank that speaks for it, and the other is there once its warnings were shown.
  static constexpr const char *SPEAKER = "okl-speaker", *SHOWN = "okl-warned";

  std::set<string> folders, new_folders, reports, printed_causes;
  std::vector<std::pair<string, std::vector<Warning>>> postponed;
  std::vector<Warning> for_the_end;
  long printed = 0;

  // Makes a file that holds this rank's number, unless it is there. Returns whether it did.
  static bool mark(const string &path) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    return file.number >= 0 && write(file.number, rank().data(), rank().size()) >= 0;
  }

  void take(const string &folder, const std::vector<Warning> &warnings) {
    const bool is_new = !is_file(folder + SHOWN);
    if (is_new) new_folders.insert(folder);
    for (const Warning &warning : warnings) {
      if (!reports.insert(warning.report).second) continue; // The file was built with other defines, or is a header.
      if (warning.costs_speed || okl_occa_settings().all_warnings) print(warning);
      else if (is_new) for_the_end.push_back(warning);
    }
  }

  void print(const Warning &warning) {
    if (!printed_causes.insert(warning.cause).second && !okl_occa_settings().all_warnings) return;
    say_once(warning.report);
    ++printed;
  }
};

Warnings &warnings() {
  static Warnings *const only = new Warnings;
  return *only;
}

// `recorded` is what okl_py/occa/reports.py has packed.
void warn_of_translation(const string &folder, const string &recorded) {
  const Fields fields = unpacked(recorded);
  std::vector<Warning> found;
  for (size_t at = 0; at + 2 < fields.size(); at += 3)
    found.push_back({fields[at], fields[at + 1], !fields[at + 2].empty()});
  warnings().add(folder, found);
}

// Reports that something is OCCA's work where it should be ours. `details` is empty, or starts a new line. `folder` is
// the entry from which every rank learns the same. Without one, this rank may be alone in it, and so speaks for itself.
void fall_short(const string &problem, const string &consequence, const string &details = "",
                const string &folder = "") {
  if (process().strict) stop("okl run: error: " + problem + details);
  const string report = "okl run: warning: " + problem + ", so " + consequence + details;
  if (folder.empty()) say_once(report);
  else warnings().add(folder, {{report, report, true}});
}

} // namespace
