// Stands between OCCA and the shell in which it runs a compiler for one of our entries.
//
// Each command is kept in the entry, so that contenders can be compiled in just the same way. And nvcc is first tried
// without most of its headers, which take it longer to read than a typical kernel takes to compile.

namespace {

// The files that the present build has given OCCA to compile. On a CPU the first has the device kernels too.
thread_local string host_source, device_source;

// These add to the flags of a GPU's compiler, so a later process must give it the same.
const char *const FLAG_VARIABLES[] = {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND"};

// OCCA's commands all have the form `<before><source> -o <output><after>`, with no quotes around the two paths.
struct Command {
  string before, source, output, after;

  static std::optional<Command> that_compiles(const string &source, const string &text) {
    const size_t start = source.empty() ? string::npos : text.find(source + " -o ");
    if (start == string::npos) return {};
    const size_t output = start + source.size() + 4, end = std::min(text.find(' ', output), text.size());
    return Command{text.substr(0, start), source, text.substr(output, end - output), text.substr(end)};
  }

  string with_flags(const string &flags) const { return before + source + " -o " + output + flags + after; }

  // The fields are okl_py/occa/compiling.py's `Command`.
  void keep(const string &path) const {
    Fields fields = {before, after};
    for (const char *name : FLAG_VARIABLES) fields.insert(fields.end(), {name, variable(name)});
    write_file(path, packed(fields));
  }

  // okl_py/occa/brief_cuda.h says why this is safe. A header of the program's might ask what else has been included.
  bool may_omit_headers() const {
    const string flags = before + variable("NVCC_PREPEND_FLAGS") + variable("NVCC_APPEND_FLAGS");
    const auto has = [](const string &text, const char *part) { return text.find(part) != string::npos; };
    return has(before, " -cubin ") && !has(flags, "-include") && !has(read_file(source).value_or(""), "#include");
  }
};

int run_compiler(const string &entry_folder, const string &text, string &output) {
  if (const auto command = Command::that_compiles(host_source, text)) command->keep(entry_folder + "okl-host-command");
  if (const auto command = Command::that_compiles(device_source, text)) {
    command->keep(entry_folder + "okl-device-command");
    if (command->may_omit_headers() && !occa::call(command->with_flags(" " OKL_BRIEF_HEADER_FLAGS), output)) return 0;
  }
  return occa::call(text, output);
}

} // namespace
