// All that we know of OCCA, whose headers are not at hand: its symbols, and stand-ins for a few of its types.
//
// A method is a function whose first parameter is the object. An object of OCCA's is only ever made, copied and
// destroyed by OCCA's own code, in more room than it needs, so its layout does not matter.

namespace {
namespace occa {

// As OCCA calls itself. Its release 1.3 says 1.2.0.
const char *const KNOWN_VERSIONS[] = {"1.2.0", "1.4.0", "1.5.0", "1.6.0", "2.0.0"};

struct Device;
struct Argument;

struct Room {
  alignas(16) char bytes[512];
  Room() {}
  Room(const Room &) = delete;
};

struct Json : Room {
  ~Json();
  const Json &operator[](const char *key) const;
  string text() const; // Empty if there is no such key.
  string unquoted() const;
};

struct Kernel : Room {
  explicit Kernel(void *mode_kernel);
  Kernel(const Kernel &other);
  ~Kernel();
};

struct KernelArg : Room {
  KernelArg();
  ~KernelArg();
};

struct Memory : Room {
  explicit Memory(void *mode_memory);
  ~Memory();
};

struct Metadata : Room {};

// These two have no code to call, and are as every known version declares them.

struct Dim {
  int dims;
  unsigned long x, y, z;
};

struct Hash {
  bool initialized = true;
  int words[8] = {};
  string text;
  int words_of_text[8] = {};
};

typedef bool ParseFile(void *, const string &, const string &, const Json &, Metadata &);
typedef bool ParseLaunched(void *, const string &, const string &, const string &, const Json &, Metadata &,
                           Metadata &);

const Symbol<Kernel(const Device *, const string &, const string &, const Json &)> build_kernel = BUILD_KERNEL;
const Symbol<string(const string &, const Hash &)> hash_dir = HASH_DIR;
const Symbol<ParseFile> serial_parse_file = SERIAL_PARSE_FILE, openmp_parse_file = OPENMP_PARSE_FILE;
const Symbol<ParseLaunched> launched_parse_file = LAUNCHED_PARSE_FILE;
const Symbol<string(int)> standard_flags = STANDARD_FLAGS;
const Symbol<int(const string &, string &)> call = CALL;
const Symbol<void(const void *)> serial_run = SERIAL_RUN;
const Symbol<void *(const Argument *)> argument_pointer = ARGUMENT_POINTER;
const Symbol<void *(unsigned long)> host_malloc = HOST_MALLOC;

const Symbol<const Json &()> settings = "_ZN4occa8settingsEv";
const Symbol<void(const string &, const string &, int, const string &)> error = "_ZN4occa5errorERK" STRING "S7_iS7_";
// Relative paths start here, even if the program has changed its folder since. It ends with a slash.
const Symbol<const string> first_folder = "_ZN4occa3env3CWDB5cxx11E";
const Symbol<const Fields> kernel_path = "_ZN4occa3env16OCCA_KERNEL_PATHB5cxx11E";
const Symbol<const Fields> include_path = "_ZN4occa3env17OCCA_INCLUDE_PATHB5cxx11E";
const Symbol<string(const string &, const Fields &)> find_in_paths =
    "_ZN4occa2io11findInPathsERK" STRING "RKSt6vectorIS6_SaIS6_EE";
const Symbol<string(const string &, bool)> expand_filename = "_ZN4occa2io14expandFilenameERK" STRING "b";
const Symbol<void(const string &)> make_folder = "_ZN4occa3sys6mkpathERK" STRING;
const Symbol<int(const string &)> compiler_vendor = "_ZN4occa3sys14compilerVendorERK" STRING;

const Symbol<void(Json *)> destroy_json = "_ZN4occa4jsonD1Ev";
const Symbol<const Json &(const Json *, const char *)> json_member = "_ZNK4occa4jsonixEPKc";
const Symbol<string(const Json *, int)> dump_json = "_ZNK4occa4json4dumpB5cxx11Ei";
const Symbol<Json &(Json *, const string &)> load_json = "_ZN4occa4json4loadERK" STRING;
const Symbol<string(const Json *)> json_string = "_ZNK4occa4json8toStringB5cxx11Ev";

// The property `mode` is what the program asked for, which OCCA may have been built without.
const Symbol<const string &(const Device *)> mode = "_ZNK4occa6device4modeB5cxx11Ev";
const Symbol<void *(const Device *)> mode_device = "_ZNK4occa6device13getModeDeviceEv";
const Symbol<Json(const Device *, const Json &)> kernel_properties = "_ZNK4occa6device16kernelPropertiesERKNS_4jsonE";
const Symbol<void(const Device *, const Json &, const Hash &, Json &, Hash &)> hash_build =
    "_ZNK4occa6device15setupKernelInfoERKNS_4jsonERKNS_6hash_tERS1_RS4_";
const Symbol<string(const Json &)> kernel_header = "_ZN4occa20assembleKernelHeaderB5cxx11ERKNS_4jsonE";
const Symbol<Metadata(const string &)> read_metadata = "_ZN4occa4lang16sourceMetadata_t13fromBuildFileERK" STRING;

const Symbol<void(Kernel *, void *)> wrap_kernel = "_ZN4occa6kernelC1EPNS_12modeKernel_tE";
const Symbol<void(Kernel *, const Kernel &)> copy_kernel = "_ZN4occa6kernelC1ERKS0_";
const Symbol<void(Kernel *)> destroy_kernel = "_ZN4occa6kernelD1Ev", clear_arguments = "_ZN4occa6kernel9clearArgsEv";
const Symbol<void(Kernel *, Dim, Dim)> set_sizes = "_ZN4occa6kernel10setRunDimsENS_3dimES1_";
const Symbol<void(Kernel *, const KernelArg &)> push_argument = "_ZN4occa6kernel7pushArgERKNS_9kernelArgE";
const Symbol<void *(const Kernel *)> mode_kernel = "_ZNK4occa6kernel13getModeKernelEv";
const Symbol<void(const Kernel *)> run = "_ZNK4occa6kernel3runEv";

const Symbol<void(KernelArg *)> make_argument = "_ZN4occa9kernelArgC1Ev", destroy_argument = "_ZN4occa9kernelArgD1Ev";
const Symbol<void(KernelArg *, void *, size_t)> add_bytes = "_ZN4occa9kernelArg10addPointerEPvm";
const Symbol<void *(const Argument *)> argument_memory = "_ZNK4occa13kernelArgData13getModeMemoryEv";

const Symbol<void(Memory *, void *)> wrap_memory = "_ZN4occa6memoryC1EPNS_12modeMemory_tE";
const Symbol<void(Memory *)> destroy_memory = "_ZN4occa6memoryD1Ev";
// `size` counts bytes until the version that has `byte_size`, and elements from then on.
const Symbol<unsigned long(const Memory *)> size = "_ZNK4occa6memory4sizeEv";
const Symbol<unsigned long(const Memory *)> byte_size = "_ZNK4occa6memory9byte_sizeEv";

const Symbol<void(void *)> set_cuda_context = "_ZN4occa4cuda6device14setCudaContextEv";
const Symbol<void *&(void *)> cuda_stream = "_ZNK4occa4cuda6kernel11getCuStreamEv";
const Symbol<void *&(void *)> hip_stream = "_ZNK4occa3hip6kernel12getHipStreamEv";
const Symbol<void *(void *)> cuda_address = "_ZNK4occa4cuda6memory6getPtrEv";
const Symbol<void *(void *)> hip_address = "_ZNK4occa3hip6memory6getPtrEv";
const Symbol<void **(void *)> opencl_buffer = "_ZNK4occa6opencl6memory15getKernelArgPtrEv";
const Symbol<void *&(void *)> opencl_device_queue = "_ZNK4occa6opencl6device15getCommandQueueEv";
const Symbol<void *&(void *)> opencl_kernel_queue = "_ZNK4occa6opencl6kernel15getCommandQueueEv";

// OCCA has the classes of every mode, even of those that it was built without.
const AnySymbol *const REQUIRED[] = {
    &build_kernel, &hash_dir, &serial_parse_file, &openmp_parse_file, &launched_parse_file, &standard_flags,
    &serial_run, &argument_pointer, &host_malloc, &settings, &error, &first_folder, &kernel_path, &include_path,
    &find_in_paths, &expand_filename, &make_folder, &destroy_json, &json_member, &dump_json, &load_json, &json_string,
    &mode, &mode_device, &kernel_properties, &hash_build, &kernel_header, &read_metadata, &wrap_kernel,
    &copy_kernel, &destroy_kernel, &clear_arguments, &set_sizes, &push_argument, &run, &make_argument,
    &destroy_argument, &add_bytes, &argument_memory, &wrap_memory, &destroy_memory, &size, &set_cuda_context,
    &cuda_address, &hip_address, &opencl_buffer, &opencl_device_queue, &opencl_kernel_queue, &call,
    &cuda_stream, &hip_stream, &mode_kernel};

Json::~Json() { destroy_json(this); }
const Json &Json::operator[](const char *key) const { return json_member(this, key); }
string Json::text() const { return dump_json(this, 0); }
string Json::unquoted() const { return json_string(this); }
Kernel::Kernel(void *mode_kernel) { wrap_kernel(this, mode_kernel); }
Kernel::Kernel(const Kernel &other) : Room() { copy_kernel(this, other); }
Kernel::~Kernel() { destroy_kernel(this); }
KernelArg::KernelArg() { make_argument(this); }
KernelArg::~KernelArg() { destroy_argument(this); }
[[maybe_unused]] Memory::Memory(void *mode_memory) { wrap_memory(this, mode_memory); }
[[maybe_unused]] Memory::~Memory() { destroy_memory(this); }

string version() { return settings()["version"].unquoted(); }

// Why we cannot work with the OCCA of this process; or nothing, if we can.
string obstacle() {
  for (const AnySymbol *symbol : REQUIRED) {
    if (!symbol->find()) return string("this program's OCCA lacks a symbol that we need, ") + symbol->name;
  }
  const string found = version();
  for (const char *known : KNOWN_VERSIONS) {
    if (found == known) return "";
  }
  return "this program's OCCA has the version '" + found + "', and we know only 1.2 to 1.6 and 2.0.0";
}

} // namespace occa
} // namespace
