// Tells the builds of one kernel apart in a profile, by their defines.
//
// A program may build a kernel for several orders or types, as a multigrid solver does for its levels. Those builds
// share a name and a place, but not a speed or a variant. They differ in many defines, most of which follow from one.

namespace {

typedef std::map<string, string> Defines;

// `header` is what OCCA puts ahead of a file's text.
Defines defines_in(const string &header) {
  Defines found;
  std::istringstream lines(header);
  for (string line; std::getline(lines, line);) {
    std::istringstream words(line);
    string directive, name;
    if (words >> directive >> name && directive == "#define") std::getline(words >> std::ws, found[name]);
  }
  return found;
}

// Such as `N=7 real=float`. Names that the build does not define are left out.
string spelt(const Defines &build, const Fields &names) {
  string text;
  for (const string &name : names) {
    if (const auto found = build.find(name); found != build.end())
      text += (text.empty() ? "" : " ") + name + "=" + found->second;
  }
  return text;
}

// A few names whose values tell all of these builds apart. Each is the one that tells the most, in the fewest letters.
Fields distinguishing_names(const std::set<Defines> &builds) {
  std::set<string> names;
  for (const Defines &build : builds) {
    for (const auto &[name, value] : build) names.insert(name);
  }
  Fields chosen;
  for (size_t told_apart = 1; told_apart < builds.size() && chosen.size() < names.size();) {
    std::map<std::pair<size_t, long>, Fields> by_merit;
    for (const string &name : names) {
      Fields tried = chosen;
      tried.push_back(name);
      std::set<string> texts;
      long letters = 0;
      for (const Defines &build : builds) letters += texts.insert(spelt(build, tried)).first->size();
      by_merit.try_emplace({texts.size(), -letters}, tried);
    }
    told_apart = by_merit.rbegin()->first.first, chosen = by_merit.rbegin()->second;
  }
  return chosen;
}

} // namespace
