// A libocca that builds and launches as OCCA does, through the same symbols. Its own translator translates nothing:
// it makes a kernel that prints "theirs". The launches of CUDA and HIP go to drivers.cpp, and it compiles their device
// code only if STAND_IN_COMPILER has the start of a command for that.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "occa.hpp"

using std::string;
typedef int Launch(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                   void **);
extern "C" Launch cuLaunchKernel, hipModuleLaunchKernel;
extern "C" int cuModuleGetFunction(void **, void *, const char *), hipModuleGetFunction(void **, void *, const char *);
extern "C" int cuModuleUnload(void *), hipModuleUnload(void *);
extern "C" int cuStreamDestroy_v2(void *), hipStreamDestroy(void *), cuDevicePrimaryCtxRelease_v2(int);
typedef int Copy(void *, const void *, size_t), CopyOnStream(void *, const void *, size_t, const void *);
extern "C" Copy cuMemcpyHtoD_v2, cuMemcpyDtoH_v2, hipMemcpyHtoD, hipMemcpyDtoH;
extern "C" CopyOnStream cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync;

namespace occa {

struct hash_t {
  bool initialized = false;
  int words[8] = {};
  string text;
  int words_of_text[8] = {};
};

struct modeMemory_t {
  char *start;
  unsigned long bytes;
  cl_mem buffer;
};

struct modeKernel_t {
  string name;
  void *function = nullptr; // In a library, or else OpenCL's.
  bool is_launcher = false;
  std::vector<modeKernel_t *> device_kernels;
  std::vector<kernelArgData> arguments;
  dim grid = {}, block = {};
};

namespace {
string mode, compiled_name;
const char *stream = "current";
std::vector<modeKernel_t *> modules;
cl_context context;
cl_command_queue queue;

string variable(const char *name, const string &otherwise = "") { return getenv(name) ? getenv(name) : otherwise; }
bool is_cpu() { return mode == "Serial" || mode == "OpenMP"; }
void require(const bool holds, const string &what) { holds ? void() : throw std::runtime_error(what); }
string read(const string &path) { return (std::stringstream() << std::ifstream(path).rdbuf()).str(); }

void write(const string &path, const string &text) {
  const string draft = path + std::to_string(getpid());
  std::ofstream(draft) << text;
  rename(draft.c_str(), path.c_str());
}

bool translate(const string &output) {
  write(output, "#include <stdio.h>\nextern \"C\" void " + compiled_name + "() { puts(\"theirs\"); }\n");
  return true;
}
} // namespace

void error(const string &, const string &, int, const string &message) { throw std::runtime_error(message); }

const json &settings() {
  static json all;
  all["version"] = variable("STAND_IN_VERSION", "2.0.0");
  return all;
}

string assembleKernelHeader(const json &properties) {
  string text;
  for (const auto &[key, each] : properties.members) {
    if (key.rfind("defines/", 0) == 0) text += "#define  " + key.substr(8) + " " + each.value + "\n";
  }
  return text;
}

namespace env {
string CWD = get_current_dir_name() + string("/");
std::vector<string> OCCA_KERNEL_PATH, OCCA_INCLUDE_PATH = {variable("OCCA_INCLUDE_PATH", "/nowhere")};
}

namespace sys {
void *malloc(const unsigned long bytes) { return aligned_alloc(64, (bytes + 63) / 64 * 64); }
void mkpath(const string &folder) { require(!system(("mkdir -p '" + folder + "'").c_str()), "no folder"); }
string compilerCpp11Flags(int) { return "-std=c++11"; }
int compilerVendor(const string &compiler) {
  require(compiler != "broken", "cannot probe");
  return std::ofstream(env::CWD + "probed", std::ios::app) << compiler << "\n", 1;
}
int call(const string &command, string &) { return system(("(" + command + ") >/dev/null").c_str()); }
} // namespace sys

namespace io {
string findInPaths(const string &file, const std::vector<string> &) { return file; }
string expandFilename(const string &file, bool) { return file[0] == '/' ? file : env::CWD + file; }

// A source that is in the cache stays in its own folder, whatever the hash.
string hashDir(const string &file, const hash_t &hash) {
  const string cache = variable("OCCA_CACHE_DIR") + "/cache/";
  if (file.rfind(cache, 0) == 0) return file.substr(0, file.rfind('/') + 1);
  return cache + std::to_string((unsigned) hash.words[0]) + "/";
}
} // namespace io

namespace lang {
struct sourceMetadata_t {
  std::vector<string> names;
  static sourceMetadata_t fromBuildFile(const string &path);
};

sourceMetadata_t sourceMetadata_t::fromBuildFile(const string &path) {
  sourceMetadata_t found;
  std::stringstream words(read(path));
  for (string word; getline(words, word, '"');) found.names.push_back(word);
  return found;
}
} // namespace lang

#define TRANSLATOR(space)                                                                                  \
  namespace space {                                                                                        \
  struct device {                                                                                          \
    bool parseFile(const string &, const string &, const json &, lang::sourceMetadata_t &);                \
  };                                                                                                       \
  bool device::parseFile(const string &, const string &output, const json &, lang::sourceMetadata_t &) {   \
    return translate(output);                                                                              \
  }                                                                                                        \
  }
TRANSLATOR(serial)
TRANSLATOR(openmp)

struct launchedModeDevice_t {
  bool parseFile(const string &, const string &, const string &, const json &, lang::sourceMetadata_t &,
                 lang::sourceMetadata_t &);
};
bool launchedModeDevice_t::parseFile(const string &, const string &, const string &, const json &,
                                     lang::sourceMetadata_t &, lang::sourceMetadata_t &) {
  throw std::runtime_error("Unable to transform OKL kernel");
}

#define METHOD(space, type, base, result, name, qualifier, ...) \
  namespace space {                                             \
  struct type base {                                            \
    result name() qualifier;                                    \
  };                                                            \
  result type::name() qualifier { __VA_ARGS__; }                \
  }
METHOD(cuda, device, , void, setCudaContext, , )
METHOD(cuda, kernel, , const char *&, getCuStream, const, return stream)
METHOD(hip, kernel, , const char *&, getHipStream, const, return stream)
METHOD(cuda, memory, : modeMemory_t, void *, getPtr, const, return start)
METHOD(hip, memory, : modeMemory_t, void *, getPtr, const, return start)
METHOD(opencl, memory, : modeMemory_t, const void *, getKernelArgPtr, const, return &buffer)
METHOD(opencl, device, , cl_command_queue &, getCommandQueue, const, return queue)
METHOD(opencl, kernel, , cl_command_queue &, getCommandQueue, const, return queue)
METHOD(serial, kernel, : modeKernel_t, void, run, const,
       void *all[9] = {(void *) device_kernels.data()}, **next = all + is_launcher;
       for (const kernelArgData &each : arguments) *next++ = is_launcher && each.array ? each.array : each.ptr();
       ((void (*)(...)) function)(all[0], all[1], all[2], all[3], all[4], all[5], all[6], all[7], all[8]))

namespace serial {
struct memory : modeMemory_t {
  void copyTo(void *target, size_t bytes, size_t, const json &) const;
  void copyFrom(const void *source, size_t bytes, size_t, const json &);
  void copyFrom(const modeMemory_t *source, size_t bytes, size_t, size_t, const json &);
};
void memory::copyTo(void *target, size_t bytes, size_t, const json &) const { memcpy(target, start, bytes); }
void memory::copyFrom(const void *source, size_t bytes, size_t, const json &) { memcpy(start, source, bytes); }
void memory::copyFrom(const modeMemory_t *from, size_t bytes, size_t, size_t, const json &) {
  memcpy(start, from->start, bytes);
}
} // namespace serial

json::~json() {}
json &json::operator[](const char *key) { return members[key]; }
const json &json::operator[](const char *key) const {
  static const json none;
  return members.count(key) ? members.at(key) : none;
}
json &json::load(const string &quoted) { return *this = quoted.substr(1, quoted.size() - 2), *this; }
string json::dump(int) const { return is_text ? '"' + value + '"' : value; }
string json::toString() const { return value; }

memory::memory(modeMemory_t *inner) : inner(inner) {}
memory::~memory() {}
unsigned long memory::size() const { return inner->bytes; }
memory memory::slice(const long offset, const long count) const {
  const cl_buffer_region region = {offset * sizeof(double), count * sizeof(double)};
  cl_mem part = nullptr;
  if (queue) part = clCreateSubBuffer(inner->buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr);
  return new modeMemory_t{inner->start + region.origin, region.size, part};
}
void memory::copyTo(void *target) const {
  if (queue) clEnqueueReadBuffer(queue, inner->buffer, true, 0, inner->bytes, target, 0, nullptr, nullptr);
  else if (is_cpu()) static_cast<serial::memory *>(inner)->copyTo(target, inner->bytes, 0, {});
  else (mode == "CUDA" ? cuMemcpyDtoH_v2 : hipMemcpyDtoH)(target, inner->start, inner->bytes);
}
void memory::copyFrom(const void *source) {
  if (queue) clEnqueueWriteBuffer(queue, inner->buffer, true, 0, inner->bytes, source, 0, nullptr, nullptr);
  else if (is_cpu()) static_cast<serial::memory *>(inner)->copyFrom(source, inner->bytes, 0, {});
  else (mode == "CUDA" ? cuMemcpyHtoD_v2 : hipMemcpyHtoD)(inner->start, source, inner->bytes);
}
void memory::copyFrom(const memory source) {
  const modeMemory_t *const from = source.inner;
  if (queue) clEnqueueCopyBuffer(queue, from->buffer, inner->buffer, 0, 0, inner->bytes, 0, nullptr, nullptr);
  else if (is_cpu()) static_cast<serial::memory *>(inner)->copyFrom(from, inner->bytes, 0, 0, {});
  else (mode == "CUDA" ? cuMemcpyDtoDAsync_v2 : hipMemcpyDtoDAsync)(inner->start, from->start, inner->bytes, "current");
}

void *kernelArgData::ptr() const { return address; }
modeMemory_t *kernelArgData::getModeMemory() const { return array; }
kernelArg::kernelArg() {}
kernelArg::kernelArg(const memory &array) : parts{{array.inner ? array.inner->start : nullptr, 0, array.inner}} {}
kernelArg::~kernelArg() {}
void kernelArg::addPointer(void *address, const size_t bytes) { parts.push_back({address, bytes, nullptr}); }

kernel::kernel(modeKernel_t *inner) : inner(inner) {}
kernel::kernel(const kernel &other) : inner(other.inner) {}
kernel::~kernel() {}
modeKernel_t *kernel::getModeKernel() const { return inner; }
void kernel::clearArgs() { inner->arguments.clear(); }
void kernel::pushArg(const kernelArg &given) {
  for (const kernelArgData &part : given.parts) inner->arguments.push_back(part);
}
void kernel::setRunDims(const dim grid, const dim block) { inner->grid = grid, inner->block = block; }

void kernel::run() const {
  const dim grid = inner->grid, block = inner->block;
  if (is_cpu() || inner->is_launcher) return static_cast<serial::kernel *>(inner)->run();
  if (mode != "OpenCL") {
    Launch *const launch = mode == "CUDA" ? cuLaunchKernel : hipModuleLaunchKernel;
    const int status = launch(inner->name.data(), grid.x, grid.y, grid.z, block.x, block.y, block.z, 0,
                              (void *) stream, nullptr, nullptr);
    return require(!status, "the driver refused");
  }
  const cl_kernel function = (cl_kernel) inner->function;
  for (size_t at = 0; at < inner->arguments.size(); ++at)
    require(!clSetKernelArg(function, at, inner->arguments[at].bytes, inner->arguments[at].address), "bad argument");
  const size_t local[] = {block.x, block.y, block.z}, all[] = {grid.x * block.x, grid.y * block.y, grid.z * block.z};
  require(!clEnqueueNDRangeKernel(queue, function, 3, nullptr, all, local, 0, nullptr, nullptr), "bad launch");
}

device::device(const json &settings) : settings(settings) {
  occa::mode = settings["mode"].value == "Metal" ? "Serial" : settings["mode"].value; // It was built without that.
  if (mode() != "OpenCL") return;
  cl_platform_id platforms[16];
  cl_device_id ids[16];
  clGetPlatformIDs(16, platforms, nullptr);
  clGetDeviceIDs(platforms[stoi(settings["platform_id"].value)], CL_DEVICE_TYPE_ALL, 16, ids, nullptr);
  context = clCreateContext(nullptr, 1, ids, nullptr, nullptr, nullptr);
  queue = clCreateCommandQueue(context, *ids, CL_QUEUE_PROFILING_ENABLE, nullptr);
}

// Before 1.5, each device kernel unloads the module.
static void unload_modules() {
  for (; !modules.empty(); modules.pop_back()) {
    const size_t owners = settings()["version"].value < "1.5" ? modules.back()->device_kernels.size() : 1;
    for (size_t at = 0; at < owners; ++at) (mode == "CUDA" ? cuModuleUnload : hipModuleUnload)(modules.back());
  }
}

// OCCA destroys its streams, but not one that the program has given it to wrap.
void device::free() {
  unload_modules();
  if (mode() != "CUDA" && mode() != "HIP") return;
  if (!getenv("STAND_IN_WRAPS_STREAM")) (mode() == "CUDA" ? cuStreamDestroy_v2 : hipStreamDestroy)((void *) "current");
  if (mode() == "CUDA") cuDevicePrimaryCtxRelease_v2(0);
}

const string &device::mode() const { return occa::mode; }
void *device::getModeDevice() const { return (void *) this; }

memory device::allocate(const unsigned long bytes, const void *content) const {
  char *const start = (char *) sys::malloc(bytes);
  if (content) memcpy(start, content, bytes);
  const cl_mem buffer = queue ? clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, start, nullptr) : nullptr;
  return new modeMemory_t{start, bytes, buffer};
}

json device::kernelProperties(const json &given) const {
  json all = given;
  all["mode"] = settings["mode"].value;
  if (!is_cpu()) all["compiler_flags"] = string(all["compiler_flags"].value);
  return all;
}

void device::setupKernelInfo(const json &given, const hash_t &of_source, json &all, hash_t &hash) const {
  all.members = kernelProperties(given).members;
  const string hashed = mode() + assembleKernelHeader(all) + all["compiler_flags"].value;
  hash.words[0] = of_source.words[0] ^ std::hash<string>()(hashed);
}

kernel device::buildKernelFromString(const string &text, const string &name, const json &given) const {
  hash_t hash;
  hash.words[0] = std::hash<string>()(text + assembleKernelHeader(given));
  sys::mkpath(io::hashDir("", hash));
  write(io::hashDir("", hash) + "string.okl", text);
  return buildKernel(io::hashDir("", hash) + "string.okl", name, given);
}

static void compile(const string &before, const string &source, const string &binary) {
  const string draft = binary + std::to_string(getpid());
  string output;
  require(!sys::call(before + " " + source + " -o " + draft + " 2>&1", output), "cannot compile");
  rename(draft.c_str(), binary.c_str());
}

kernel device::buildKernel(const string &path, const string &name, const json &given) const {
  const string file = io::expandFilename(path, true);
  require(!access(file.c_str(), R_OK), "cannot read " + file);
  if (!is_cpu() && !queue && given["okl/enabled"].value == "false") {
    modeKernel_t *const native = new modeKernel_t{name};
    (mode() == "CUDA" ? cuModuleGetFunction : hipModuleGetFunction)(&native->function, native, native->name.c_str());
    return native;
  }
  hash_t of_source, hash;
  json all;
  of_source.words[0] = std::hash<string>()(read(file));
  setupKernelInfo(given, of_source, all, hash);
  const string folder = io::hashDir(file, hash), source = folder + "source.cpp", binary = folder + "binary";
  const string host_source = is_cpu() ? source : folder + "launcher_source.cpp";
  lang::sourceMetadata_t of_host, of_device;
  const bool is_cold = access(binary.c_str(), R_OK);
  compiled_name = name;
  if (is_cold) sys::mkpath(folder);
  if (!is_cpu()) launchedModeDevice_t().parseFile(file, source, host_source, all, of_host, of_device);
  else if (is_cold && all["okl/enabled"].value == "false") write(source, read(file));
  else if (is_cold && mode() == "Serial") serial::device().parseFile(file, source, all, of_host);
  else if (is_cold) openmp::device().parseFile(file, source, all, of_host);
  const string flags = all["compiler_flags"].value, host_binary = is_cpu() ? binary : folder + "launcher_binary";
  const string own_flags = sys::compilerCpp11Flags(1) + (mode() == "OpenMP" ? " -fopenmp" : "") + " -shared -fPIC";
  if (is_cold) write(folder + "flags", flags);
  if (is_cold) compile("c++ " + (is_cpu() ? flags : "") + " " + own_flags, host_source, host_binary);
  if (is_cold && !is_cpu()) {
    if (const char *compiler = getenv("STAND_IN_COMPILER")) compile(compiler + (" " + flags), source, binary);
    else write(binary, "");
  }
  void *const library = dlopen(host_binary.c_str(), RTLD_NOW | RTLD_LOCAL);
  require(library && dlsym(library, name.c_str()), "cannot load " + name);
  modeKernel_t *const built = new modeKernel_t{name, dlsym(library, name.c_str()), !is_cpu()};

  cl_program program = nullptr;
  if (queue) {
    const string text = read(source);
    const char *start = text.c_str();
    program = clCreateProgramWithSource(context, 1, &start, nullptr, nullptr);
    require(!clBuildProgram(program, 0, nullptr, all["compiler_flags"].value.c_str(), nullptr, nullptr), "cannot compile");
  }
  for (const string &each : of_device.names) {
    if (each != "_occa_" + name + "_" + std::to_string(built->device_kernels.size())) continue;
    const cl_kernel function = queue ? clCreateKernel(program, each.c_str(), nullptr) : nullptr;
    built->device_kernels.push_back(new modeKernel_t{each, function});
    modeKernel_t &added = *built->device_kernels.back();
    if (!queue) (mode() == "CUDA" ? cuModuleGetFunction : hipModuleGetFunction)(&added.function, built, added.name.data());
  }
  if (!is_cpu() && !queue && getenv("STAND_IN_UNLOADS")) modules.push_back(built), atexit(unload_modules);
  return built;
}

} // namespace occa
