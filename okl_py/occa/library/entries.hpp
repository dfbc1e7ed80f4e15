// Our entries in OCCA's cache.
//
// An entry is the folder `<OCCA's hash of the build>-okl-<hash of our request>-<generation>`. Its file `okl-record`
// holds the request, what was read to translate it, and the translation. A record never changes: once a header has,
// the next generation serves. So whatever OCCA compiles into the folder is always right for its record.

namespace {

struct Entry {
  // In the order of okl_py/occa/translating.py's `Answer`, after the request.
  enum Part { REQUEST, INPUTS, REFUSAL, WARNINGS, SOURCE, LAUNCHER, METADATA, DEVICE_METADATA, CONTESTS, PARTS };

  string path;   // The source file.
  string folder; // The entry's folder in the cache.
  Fields record;
  bool is_new; // Whether this process has just translated it.

  const string &operator[](const Part part) const { return record[part]; }
};

// The inputs are triples of a kind, a name and the content.
bool are_unchanged(const Fields &inputs) {
  for (size_t at = 0; at + 2 < inputs.size(); at += 3) {
    const string &kind = inputs[at], &name = inputs[at + 1], &content = inputs[at + 2];
    const string path = name[0] == '/' ? name : *occa::first_folder + name;
    const bool holds = kind == "file"      ? read_file(path) == content
                       : kind == "no file" ? !is_file(path)
                       : kind == "set"     ? std::getenv(name.c_str()) && variable(name.c_str()) == content
                                           : !std::getenv(name.c_str());
    if (!holds) return false;
  }
  return true;
}

// Keeps other ranks back while OCCA first compiles an entry. That saves their work, and OCCA 1.3's probe of the
// compiler does not bear company. Whether or not it succeeds, they then go on side by side.
class FirstBuild {
public:
  explicit FirstBuild(const string &folder) : mark(folder + "okl-tried") {
    if (!is_file(mark)) claim.emplace(folder);
    if (claim && is_file(mark)) claim.reset();
  }
  ~FirstBuild() {
    if (claim) Descriptor(open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  }

private:
  const string mark;
  std::optional<Claim> claim;
};

// Before its first build on a CPU, OCCA compiles and runs a probe of the compiler, and caches the result. That can be
// done while our server starts. If it fails, or is not of the compiler that OCCA goes on to choose, OCCA probes again.
void probe_compiler(const string &mode, const string &of_property) try {
  if (mode != "Serial" && mode != "OpenMP" && mode != "Check") return;
  for (const string &compiler : {variable("OCCA_CXX"), of_property, variable("CXX"), string("g++")}) {
    if (!compiler.empty()) return void(occa::compiler_vendor(compiler));
  }
} catch (const std::exception &) {}

// The record in a folder, which is made if there is none.
Fields record_in(const string &folder, const Fields &request, const string &compiler, bool &is_new) {
  const string path = folder + "okl-record";
  if (const auto text = read_file(path)) return unpacked(*text);
  occa::make_folder(folder);
  const Claim claim(folder);
  if (const auto text = read_file(path)) return unpacked(*text);
  constexpr size_t MODE = 1; // Its place in a request.
  Fields question = request;
  question.insert(question.end(), {compiler, current_folder()});
  Fields record = python().ask("translate", question, {}, nullptr, [&] { probe_compiler(request[MODE], compiler); });
  record.insert(record.begin(), packed(request));
  write_file(path, packed(record));
  is_new = true;
  return record;
}

Entry find_entry(const string &path, const string &compiler, const string &occas_folder, const Fields &request) {
  const string wanted = packed(request);
  char hash[32];
  std::snprintf(hash, sizeof hash, "-okl-%016zx-", std::hash<string>()(OKL_IDENTITY + wanted));
  const string stem = occas_folder.substr(0, occas_folder.size() - 1) + hash;
  for (int generation = 0;; ++generation) {
    bool is_new = false;
    const string folder = stem + std::to_string(generation) + "/";
    const Entry entry = {path, folder, record_in(folder, request, compiler, is_new), is_new};
    const bool is_whole = entry.record.size() == Entry::PARTS && entry[Entry::REQUEST] == wanted;
    if (is_new || (is_whole && are_unchanged(unpacked(entry[Entry::INPUTS])))) return entry;
  }
}

} // namespace
