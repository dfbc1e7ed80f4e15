// The small library that `okl run` preloads, into the program and into every process that the program starts.
//
// What a preloaded library needs is loaded ahead of what the program's own libraries need. If this one needed
// libstdc++, the system's would take the place of the one on their run paths. So it uses the C library alone, and
// opens library.cpp when OCCA first calls it, by which time the program's libstdc++ is there. Each function that we
// stand in for is forwarded to that library once it is open, and until then to the program's own definition.
//
// preloading.py compiles it with these macros:
//
//   OKL_LIBRARY   the path of the compiled library.cpp
//   OKL_CHECKER   for --check

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.hpp"

namespace {

struct Start {
  okl_settings settings;
  // A pipe that the process of `okl run` itself holds open, by its path under /proc. That process may be a script, so
  // its descendants write there once they have built a kernel or have said that they did not.
  const char *witness;
  const char *witness_link; // What that path links to, unless the program has put the descriptor to another use.
  pid_t process;
};

const char *variable(const char *name) { return getenv(name) ? strdup(getenv(name)) : ""; }
bool is_on(const char *name) { return getenv(name) && !strcmp(getenv(name), "1"); }

// The constructor of another library may call OCCA before our own constructor has run.
const Start &start() {
  static const Start only = {{variable("OKL_RUN_PROPS"), is_on("OKL_RUN_STRICT"), is_on("OKL_RUN_PROFILE"),
                              is_on("OKL_RUN_ALL_WARNINGS"), variable("OKL_RUN_PROFILE_FROM"),
                              variable("OKL_RUN_TRACE"), variable("OKL_RUN_SUPPRESSIONS"), okl_now()},
                             variable("OKL_RUN_WITNESS"), variable("OKL_RUN_WITNESS_LINK"), getpid()};
  return only;
}

void *library;
bool has_failed_to_open;

void *opened_library() { return __atomic_load_n(&library, __ATOMIC_ACQUIRE); }

// The launchers that OCCA loads call the library, so its symbols must be global. Two threads may both open it.
void open_library() {
  if (opened_library() || __atomic_load_n(&has_failed_to_open, __ATOMIC_RELAXED)) return;
  if (void *const handle = dlopen(OKL_LIBRARY, RTLD_NOW | RTLD_GLOBAL))
    return __atomic_store_n(&library, handle, __ATOMIC_RELEASE);
  if (__atomic_exchange_n(&has_failed_to_open, true, __ATOMIC_RELAXED)) return;
  const bool is_fatal = start().settings.strict || IS_CHECK;
  fprintf(stderr,
          "okl run: %s: this program cannot load our library%s\n%s\n"
          "If its libstdc++ is too old, set OKL_CXX to the compiler that built the program.\n",
          is_fatal ? "error" : "warning", is_fatal ? "" : ", so OCCA translates every kernel", dlerror());
  okl_occa_tell_witness();
  if (is_fatal) exit(1);
}

// Copies the path of one of the loaded libraries, if there are that many. A library cannot be opened while
// dl_iterate_phdr runs, so the callers ask for one at a time.
bool loaded_library(const int position, char (&path)[PATH_MAX]) {
  struct Wanted {
    int to_skip;
    char *path;
  } wanted = {position, path};
  const auto visit = [](dl_phdr_info *each, size_t, void *data) -> int {
    Wanted &wanted = *(Wanted *) data;
    if (!*each->dlpi_name || wanted.to_skip--) return 0;
    snprintf(wanted.path, PATH_MAX, "%s", each->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(visit, &wanted);
}

bool is_the_programs(void *symbol) {
  Dl_info found, loader;
  if (!symbol || !dladdr(symbol, &found) || !dladdr((void *) variable, &loader)) return false;
  return found.dli_fbase != loader.dli_fbase && strcmp(found.dli_fname, OKL_LIBRARY);
}

// Where the calls of one function go. Each of the two definitions is looked up once.
struct Forward {
  const char *name;
  void *ours, *the_programs;

  template <class Result, class... Arguments>
  Result call(const Arguments... arguments) {
    return ((Result(*)(Arguments...)) target())(arguments...);
  }

  void *target() {
    void *const handle = opened_library(), **const kept = handle ? &ours : &the_programs;
    if (void *const known = __atomic_load_n(kept, __ATOMIC_RELAXED)) return known;
    void *const found = handle ? dlsym(handle, name) : okl_occa_find_symbol(name);
    if (!found) fprintf(stderr, "okl run: error: no library of this program has the symbol %s\n", name), abort();
    __atomic_store_n(kept, found, __ATOMIC_RELAXED);
    return found;
  }
};

int open_witness() {
  char link[64] = "";
  const bool is_ours = readlink(start().witness, link, sizeof link - 1) > 0 && !strcmp(link, start().witness_link);
  return is_ours ? open(start().witness, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
}

// Whether this is the process of `okl run` itself, and none of its descendants has spoken for it.
bool is_left_to_complain() {
  char own_folder[32], mark;
  const int length = snprintf(own_folder, sizeof own_folder, "/proc/%d/", getpid());
  if (strncmp(start().witness, own_folder, length)) return false;
  const int witness = open_witness();
  return witness >= 0 && read(witness, &mark, 1) < 1;
}

// Says why no kernel of ours was built, unless that is not for this process to say. Returns whether it did.
bool explain_lack_of_kernels(const char *severity, const bool was_asked) {
  char path[PATH_MAX];
  bool has_occa = false;
  for (int at = 0; !has_occa && loaded_library(at, path); ++at) has_occa = strstr(path, "/libocca");

  const char *before = "", *after = "";
  if (was_asked) before = "OCCA's own translator built them all, or they are not OKL";
  else if (!has_occa && !is_left_to_complain()) return false;
  else if (!has_occa) before = "the program loaded no shared libocca";
  else if (okl_occa_find_symbol(BUILD_KERNEL)) before = "the program did not ask ", after = " for one";
  else after = " has symbols that we do not know; is it built with libstdc++ and its C++11 ABI?";
  fprintf(stderr, "okl run: %s: no kernel was built by okl_py: %s%s%s\n", severity, before, *after ? path : "", after);
  okl_occa_tell_witness();
  return true;
}

void at_exit(const int status, void *) {
  static Forward conclude = {"okl_occa_conclude"};
  const okl_outcome outcome = opened_library() ? conclude.call<okl_outcome>() : okl_outcome{};
  const bool is_idle_fork = start().process != getpid() && !outcome.was_asked;
  if (outcome.is_silent || is_idle_fork || has_failed_to_open) return;
  const bool needs_kernels = start().settings.strict || IS_CHECK; // A check of nothing must not pass for a clean one.
  const bool lacks_kernels =
      !outcome.has_built && explain_lack_of_kernels(needs_kernels ? "error" : "warning", outcome.was_asked);
  if (status || !(outcome.has_faults || (lacks_kernels && needs_kernels))) return;
  fflush(nullptr);
  _exit(1);
}

// This is ahead of all that the program registers, so `at_exit` comes after it.
[[gnu::constructor]] void start_process() {
  start();
  on_exit(at_exit, nullptr);
}

} // namespace

const okl_settings &okl_occa_settings() { return start().settings; }

void *okl_occa_find_symbol(const char *name) {
  if (void *symbol = dlsym(RTLD_DEFAULT, name); is_the_programs(symbol)) return symbol;
  if (void *symbol = dlsym(RTLD_NEXT, name); is_the_programs(symbol)) return symbol;
  char path[PATH_MAX];
  for (int at = 0; loaded_library(at, path); ++at) {
    void *const handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) continue;
    if (void *symbol = dlsym(handle, name); is_the_programs(symbol)) return symbol; // It stays open, and so valid.
    dlclose(handle);
  }
  return nullptr;
}

void okl_occa_tell_witness() {
  const int witness = open_witness();
  if (witness >= 0) (void) !write(witness, "!", 1), close(witness);
}

// AddressSanitizer stops a program unless it is the first library, lest another replace malloc. We replace nothing
// that it watches. preloading.py also says so in ASAN_OPTIONS, for a program that defines this function itself.
extern "C" const char *__asan_default_options() { return "verify_asan_link_order=0"; }

// Stands for a std::string or an occa::kernel as a result. Like them it is not trivial, so a function makes it in
// its caller's memory, and returning it at once hands that memory on. It is never copied.
struct Object {
  Object(const Object &);
};
// Stands for a reference, or for the object of a method.
typedef void *Address;

// Defines a function that forwards its calls. `before` is what it does first.
#define FORWARDED(before, Result, function, symbol, parameters, arguments) \
  extern "C" Result function parameters asm(symbol);                       \
  Result function parameters {                                             \
    static Forward forward = {symbol};                                     \
    before;                                                                \
    return forward.call<Result> arguments;                                 \
  }

FORWARDED(open_library(), Object, build_kernel, BUILD_KERNEL, (Address a, Address b, Address c, Address d),
          (a, b, c, d))
FORWARDED(, Object, hash_dir, HASH_DIR, (Address a, Address b), (a, b))
FORWARDED(, Object, standard_flags, STANDARD_FLAGS, (int vendor), (vendor))
FORWARDED(, bool, serial_parse_file, SERIAL_PARSE_FILE, (Address a, Address b, Address c, Address d, Address e),
          (a, b, c, d, e))
FORWARDED(, bool, openmp_parse_file, OPENMP_PARSE_FILE, (Address a, Address b, Address c, Address d, Address e),
          (a, b, c, d, e))
FORWARDED(, bool, launched_parse_file, LAUNCHED_PARSE_FILE,
          (Address a, Address b, Address c, Address d, Address e, Address f, Address g), (a, b, c, d, e, f, g))
FORWARDED(open_library(), Object, build_from_binary, BUILD_FROM_BINARY, (Address a, Address b, Address c, Address d),
          (a, b, c, d))
FORWARDED(, void, serial_run, SERIAL_RUN, (Address kernel), (kernel))

#ifdef OKL_CHECKER
FORWARDED(open_library(), Address, host_malloc, HOST_MALLOC, (unsigned long bytes), (bytes))
FORWARDED(, Address, argument_pointer, ARGUMENT_POINTER, (Address argument), (argument))
#endif

// The same for a function of CUDA's driver, and for its counterpart in HIP.
#define FORWARDED_DRIVERS(of_cuda, of_hip, parameters, arguments) \
  FORWARDED(, int, of_cuda, #of_cuda, parameters, arguments)      \
  FORWARDED(, int, of_hip, #of_hip, parameters, arguments)

FORWARDED_DRIVERS(cuLaunchKernel, hipModuleLaunchKernel,
                  (Address function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                   unsigned shared, Address stream, Address arguments, Address extra),
                  (function, x, y, z, i, j, k, shared, stream, arguments, extra))
FORWARDED_DRIVERS(cuModuleGetFunction, hipModuleGetFunction, (Address function, Address module, Address name),
                  (function, module, name))
FORWARDED_DRIVERS(cuModuleUnload, hipModuleUnload, (Address module), (module))
FORWARDED_DRIVERS(cuStreamDestroy_v2, hipStreamDestroy, (Address stream), (stream))

// What --profile watches. A copy may come before the first build, so it opens the library if it is to be timed.

static void open_to_profile() {
  static const bool is_wanted = start().settings.profile && okl_occa_find_symbol(BUILD_KERNEL);
  if (is_wanted) open_library();
}

#define FORWARDED_COPY(waiting, asynchronous)                                                               \
  FORWARDED(open_to_profile(), int, waiting, #waiting, (Address a, Address b, size_t bytes), (a, b, bytes)) \
  FORWARDED(open_to_profile(), int, asynchronous, #asynchronous,                                            \
            (Address a, Address b, size_t bytes, Address stream), (a, b, bytes, stream))
#define FORWARDED_TRANSFER(function)                                                                       \
  FORWARDED(open_to_profile(), int, function, #function,                                                   \
            (Address a, Address b, unsigned c, size_t d, size_t e, Address f, unsigned g, Address h, Address i), \
            (a, b, c, d, e, f, g, h, i))

FORWARDED_COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2)
FORWARDED_COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2)
FORWARDED_COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2)
FORWARDED_COPY(hipMemcpyHtoD, hipMemcpyHtoDAsync)
FORWARDED_COPY(hipMemcpyDtoH, hipMemcpyDtoHAsync)
FORWARDED_COPY(hipMemcpyDtoD, hipMemcpyDtoDAsync)
FORWARDED_TRANSFER(clEnqueueWriteBuffer)
FORWARDED_TRANSFER(clEnqueueReadBuffer)
FORWARDED(open_to_profile(), int, clEnqueueCopyBuffer, "clEnqueueCopyBuffer",
          (Address a, Address b, Address c, size_t d, size_t e, size_t f, unsigned g, Address h, Address i),
          (a, b, c, d, e, f, g, h, i))
FORWARDED(, int, clEnqueueNDRangeKernel, "clEnqueueNDRangeKernel",
          (Address a, Address b, unsigned c, Address d, Address e, Address f, unsigned g, Address h, Address i),
          (a, b, c, d, e, f, g, h, i))
FORWARDED(, int, cuDevicePrimaryCtxRelease_v2, "cuDevicePrimaryCtxRelease_v2", (int device), (device))
FORWARDED(open_to_profile(), void, serial_copy_in, SERIAL_COPY_IN,
          (Address a, Address b, size_t c, size_t d, Address e), (a, b, c, d, e))
FORWARDED(open_to_profile(), void, serial_copy_out, SERIAL_COPY_OUT,
          (Address a, Address b, size_t c, size_t d, Address e), (a, b, c, d, e))
FORWARDED(open_to_profile(), void, serial_copy_within, SERIAL_COPY_WITHIN,
          (Address a, Address b, size_t c, size_t d, size_t e, Address f), (a, b, c, d, e, f))
