// The words, numbers and tables of what is printed when a process ends.

namespace {

string formatted(const char *format, const double value) {
  char text[64];
  std::snprintf(text, sizeof text, format, value);
  return text;
}

// Such as "1 launch" or "2 launches".
string counted(const long count, const string &one, const string &several = "") {
  return std::to_string(count) + " " + (count == 1 ? one : several.empty() ? one + "s" : several);
}

string file_name(const string &path) { return path.substr(path.rfind('/') + 1); }

// Each line starts with a line break. The first columns hold numbers, which are aligned to the right.
string table(const std::vector<Fields> &lines, const size_t number_columns) {
  std::vector<size_t> widths(lines.front().size());
  for (const Fields &line : lines) {
    for (size_t at = 0; at < widths.size(); ++at) widths[at] = std::max(widths[at], line[at].size());
  }
  string text;
  for (const Fields &line : lines) {
    text += "\n";
    for (size_t at = 0; at + 1 < widths.size(); ++at) {
      const string gap(widths[at] - line[at].size(), ' ');
      text += (at < number_columns ? gap + line[at] : line[at] + gap) + "  ";
    }
    text += line.back();
  }
  return text;
}

} // namespace
