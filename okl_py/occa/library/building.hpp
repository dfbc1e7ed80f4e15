// Stands in for OCCA's translator.
//
// `buildKernel` finds or makes our entry, and then lets OCCA build as it always does. Meanwhile `hashDir` names the
// entry's folder and `parseFile` gives its translation. Outside such a build, each function here is OCCA's own.

namespace {

const char *const MODES[] = {"Serial", "OpenMP", "CUDA", "HIP", "OpenCL"};
const char *const METADATA_FILE = "okl-metadata.json";

thread_local const Entry *building;
thread_local const occa::Device *building_for;

bool is_building() { return building; }

// When the contenders of a nest are built. Only whether they ever are changes a translation.
enum class Autotune { NEVER, IN_BACKGROUND, IN_BUILD };

// `okl run -k` goes before the program's property, and that before OKL_AUTOTUNE.
Autotune autotune_for(const string &mode, const occa::Json &properties) {
  if (IS_CHECK || mode == "OpenCL") return Autotune::NEVER;
  string setting;
  const string given = " " + variable("OKL_RUN_AUTOTUNE") + " "; // It has words such as `CUDA=true`.
  if (size_t at = given.find(" " + mode + "="); at != string::npos)
    at += mode.size() + 2, setting = given.substr(at, given.find(' ', at) - at);
  if (setting.empty()) setting = properties["autotune"].text();
  setting.erase(std::remove(setting.begin(), setting.end(), '"'), setting.end());
  if (setting.empty() || setting == "null") setting = variable("OKL_AUTOTUNE");
  else if (!std::set<string>{"true", "false", "1", "0", "auto", "background"}.count(setting))
    throw std::runtime_error("the property 'autotune' must be true, false, 'auto' or 'background', not " + setting);
  if (setting.empty() || setting == "auto") setting = "background";
  if (setting == "background") return Autotune::IN_BACKGROUND;
  return setting == "false" || setting == "0" ? Autotune::NEVER : Autotune::IN_BUILD;
}

bool is_occa_known() {
  static const string obstacle = occa::obstacle();
  if (IS_CHECK && !obstacle.empty()) stop("okl run: error: " + obstacle);
  if (!obstacle.empty() && (process().strict || Warnings::is_first_rank()))
    fall_short(obstacle, "it translates every kernel itself");
  return obstacle.empty();
}

// All that a translation depends on, but for what it includes. It is translating.py's `TranslationRequest`.
Fields request_for(const occa::Device *device, const occa::Json &properties, const string &path, const string &text) {
  const string mode = occa::mode(device);
  if (std::find(std::begin(MODES), std::end(MODES), mode) == std::end(MODES))
    throw std::runtime_error("the mode " + mode + " is not served");
  string read;
  for (const char *key : {OKL_PROPERTIES}) {
    if (const string value = properties[key].text(); !value.empty()) read += string(key) + ": " + value + ",\n";
  }
  return {occa::version(), IS_CHECK ? "Check" : mode, architecture(mode, device), path, text,
          occa::kernel_header(properties), read, process().properties, packed(*occa::include_path),
          variable("OCCA_CXXFLAGS"), variable("CXXFLAGS"), mode == "HIP" && !hip::launch.find() ? "1" : "",
          autotune_for(mode, properties) == Autotune::NEVER ? "" : "1"};
}

// The translator's refusal of a file. Its entry's part for warnings has the finding, if the cause is a race.
struct Refusal : std::runtime_error {
  const string folder, race;
  explicit Refusal(const Entry &entry)
      : runtime_error(entry[Entry::REFUSAL]), folder(entry.folder), race(entry[Entry::WARNINGS]) {}
};

// The entry for a build, or nothing if it is not OKL. If the file cannot be read, OCCA says so.
std::optional<Entry> entry_for(const occa::Device *device, const string &path, const occa::Json &given) {
  occa::Json properties = occa::kernel_properties(device, given);
  const string enabled = properties["okl/enabled"].text(), mode = occa::mode(device);
  const std::optional<string> text = read_file(path);
  if (enabled == "false" || enabled == "0" || !text) return {};
  if (IS_CHECK && mode != "Serial" && mode != "OpenMP")
    stop("okl run: error: --check needs the program's Serial or OpenMP mode, but it builds for " + mode);
  occa::Hash hash;
  occa::hash_build(device, given, occa::Hash(), properties, hash);
  const Entry entry = find_entry(path, properties["compiler"].unquoted(), occa::hash_dir("", hash),
                                 request_for(device, properties, path, *text));
  if (!entry[Entry::REFUSAL].empty()) throw Refusal(entry);
  warn_of_translation(entry.folder, entry[Entry::WARNINGS]);
  if (const std::lock_guard guard(profile().lock); process().profile)
    profile().note_entry(entry.folder, occa::kernel_header(properties));
  return entry;
}

occa::Kernel build_in(const Entry &entry, const occa::Device *device, const string &file, const string &name,
                      const occa::Json &properties) {
  struct Building {
    explicit Building(const Entry &entry) { building = &entry; }
    ~Building() { building = nullptr, host_source.clear(), device_source.clear(); }
  } during(entry);
  building_for = device;
  const FirstBuild first(entry.folder);
  return occa::build_kernel(device, file, name, properties);
}

// For `autotune: true`. An entry lists pairs of a kernel's name and the symbol of one of its nests with a contest.
void build_contenders(const Entry &entry, const string &kernel) {
  contests_begin_at_once = true;
  const Fields contests = unpacked(entry[Entry::CONTESTS]);
  for (size_t at = 0; at + 1 < contests.size(); at += 2) {
    if (contests[at] != kernel) continue;
    if (Roster roster(entry.folder, contests[at + 1]); !roster.is_closed) {
      const Claim claim(entry.folder);
      roster.search(python(), Surroundings(), IN_BUILD, [] {});
    }
  }
}

void count(long Process::*builds) {
  const std::lock_guard guard(process().lock);
  if (!(process().*builds)++ && builds == &Process::ours) okl_occa_tell_witness();
}

void leave_to_occa(const string &problem, const string &details = "", const string &folder = "") {
  count(&Process::theirs);
  fall_short(problem, IS_CHECK ? "OCCA translates it, and it is not checked" : "OCCA translates it", details, folder);
}

// Tells --check and --profile of a kernel that is built. `origin` is null for one of ours.
occa::Kernel note_build(const occa::Kernel &kernel, const occa::Device *device, const string &name, const string &file,
                        const char *origin) {
  if (IS_CHECK || process().profile) foreign_kernels().note(kernel, device, name, file, origin);
  if (const std::lock_guard guard(profile().lock); process().profile) profile().note_build();
  return kernel;
}

// OCCA's object is empty so far, so a new one may take its place.
void give_metadata(const string &path, const string &json, occa::Metadata &metadata) {
  write_file(path, json);
  new (&metadata) occa::Metadata(occa::read_metadata(path));
}

bool is_ours(const string &file) { return building && file.rfind(building->folder, 0) == 0; }

bool give_source(const string &output, const Entry::Part part, occa::Metadata &metadata) {
  write_file(host_source = output, (*building)[part]);
  give_metadata(building->folder + METADATA_FILE, (*building)[Entry::METADATA], metadata);
  return true;
}

// The properties are OCCA's own copy for one build, from which it is about to read the flags for a GPU's compiler.
void add_compiler_flags(const occa::Json &properties, const string &flags) {
  const occa::Json &given = properties["compiler_flags"];
  const string quoted = given.text();
  if (quoted.size() < 2 || quoted.back() != '"') return; // A GPU's device always sets them, if only to nothing.
  occa::load_json(const_cast<occa::Json *>(&given), quoted.substr(0, quoted.size() - 1) + flags + '"');
}

} // namespace

// The types of these are in an unnamed namespace, so it takes C linkage to export them under their labels.
extern "C" {

occa::Kernel build_kernel(const occa::Device *, const string &, const string &, const occa::Json &) asm(BUILD_KERNEL);
string hash_dir(const string &, const occa::Hash &) asm(HASH_DIR);
occa::ParseFile serial_parse_file asm(SERIAL_PARSE_FILE), openmp_parse_file asm(OPENMP_PARSE_FILE);
occa::ParseLaunched launched_parse_file asm(LAUNCHED_PARSE_FILE);
string standard_flags(int) asm(STANDARD_FLAGS);
int call_shell(const string &, string &) asm(CALL);

occa::Kernel build_kernel(const occa::Device *device, const string &file, const string &name,
                          const occa::Json &properties) {
  process().was_asked = true, process().owner = getpid();
  const auto by_occa = [&] { return occa::build_kernel(device, file, name, properties); };
  if (!is_occa_known() || !occa::mode_device(device)) return by_occa();

  const string path = occa::expand_filename(occa::find_in_paths(file, *occa::kernel_path), true);
  std::optional<Entry> entry;
  const char *origin = TRANSLATED_BY_OCCA;
  try {
    if (!(entry = entry_for(device, path, properties))) origin = NATIVE;
  } catch (const Refusal &refusal) {
    note_refused_race(refusal.race, name);
    const string details = IS_CHECK && !refusal.race.empty() ? "" : string("\n") + refusal.what();
    leave_to_occa("okl_py cannot translate " + path, details, refusal.folder);
  } catch (const std::exception &refusal) {
    leave_to_occa("okl_py cannot translate " + path, string("\n") + refusal.what());
  }
  if (!entry) return note_build(by_occa(), device, name, path, origin);

  string failure;
  try {
    const occa::Kernel kernel = build_in(*entry, device, file, name, properties);
    if (autotune_for(occa::mode(device), occa::kernel_properties(device, properties)) == Autotune::IN_BUILD)
      build_contenders(*entry, name);
    const bool was_let_in = is_file(entry->folder + METADATA_FILE);
    if (was_let_in) count(&Process::ours);
    else leave_to_occa("this OCCA does not let us in on " + path + ", perhaps for -Bsymbolic or 'transpiler-version'");
    return note_build(kernel, device, name, path, was_let_in ? nullptr : origin);
  } catch (const std::exception &error) {
    failure = error.what();
  }
  const string problem = "OCCA cannot build our translation of " + path;
  try {
    const occa::Kernel kernel = by_occa();
    leave_to_occa(problem, "\n" + failure);
    return note_build(kernel, device, name, path, origin);
  } catch (const std::exception &) { // The error is the program's to handle, but ours may name the true cause.
    say_once("okl run: note: " + problem + ", nor its own\n" + failure);
    throw;
  }
}

// In the midst of a build, OCCA may also want folders for its probes of the compiler.
string hash_dir(const string &file, const occa::Hash &hash) {
  const bool is_entry = building && (is_ours(file) || occa::expand_filename(file, true) == building->path);
  return is_entry ? building->folder : occa::hash_dir(file, hash);
}

bool serial_parse_file(void *device, const string &input, const string &output, const occa::Json &properties,
                       occa::Metadata &metadata) {
  if (!is_ours(output)) return occa::serial_parse_file(device, input, output, properties, metadata);
  return give_source(output, Entry::SOURCE, metadata);
}

bool openmp_parse_file(void *device, const string &input, const string &output, const occa::Json &properties,
                       occa::Metadata &metadata) {
  if (!is_ours(output)) return occa::openmp_parse_file(device, input, output, properties, metadata);
  return give_source(output, Entry::SOURCE, metadata);
}

bool launched_parse_file(void *device, const string &input, const string &output, const string &launcher,
                         const occa::Json &properties, occa::Metadata &metadata, occa::Metadata &device_metadata) {
  if (!is_ours(output))
    return occa::launched_parse_file(device, input, output, launcher, properties, metadata, device_metadata);
  add_compiler_flags(properties, required_flags(occa::mode(building_for), building_for));
  write_file(device_source = output, (*building)[Entry::SOURCE]);
  give_metadata(building->folder + "okl-device-metadata.json", (*building)[Entry::DEVICE_METADATA], device_metadata);
  return give_source(launcher, Entry::LAUNCHER, metadata);
}

int call_shell(const string &command, string &output) {
  return building ? run_compiler(building->folder, command, output) : occa::call(command, output);
}

// OCCA puts these after the program's own flags. They are what our C++ needs to mean what the OKL means.
string standard_flags(const int vendor) {
  enum { GNU = 1, LLVM = 2 };
  string flags = occa::standard_flags(vendor);
  if (!building) return flags;
  if (const size_t at = flags.find("c++11"); at != string::npos) flags.replace(at, 5, "c++17");
  if (!(vendor & (GNU | LLVM))) return flags;
  const bool is_launcher = !(*building)[Entry::LAUNCHER].empty(); // It would take longer to optimise than it ever runs.
  flags += " -fsigned-char -fno-strict-aliasing -fno-math-errno -ffp-contract=off -fopenmp-simd";
  return flags + (is_launcher ? " -O1" : "");
}
}
