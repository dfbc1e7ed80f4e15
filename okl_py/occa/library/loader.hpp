// What loader.cpp and library.cpp share. It must need nothing of the C++ runtime.

#include <time.h>

#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

// The symbols of OCCA that we stand in for.
#define BUILD_KERNEL "_ZNK4occa6device11buildKernelERK" STRING "S8_RKNS_4jsonE"
#define HASH_DIR "_ZN4occa2io7hashDirERK" STRING "RKNS_6hash_tE"
#define SERIAL_PARSE_FILE "_ZN4occa6serial6device9parseFileERK" STRING "S9_RKNS_4jsonERNS_4lang16sourceMetadata_tE"
#define OPENMP_PARSE_FILE "_ZN4occa6openmp6device9parseFileERK" STRING "S9_RKNS_4jsonERNS_4lang16sourceMetadata_tE"
#define LAUNCHED_PARSE_FILE \
  "_ZN4occa20launchedModeDevice_t9parseFileERK" STRING "S8_S8_RKNS_4jsonERNS_4lang16sourceMetadata_tESE_"
#define STANDARD_FLAGS "_ZN4occa3sys18compilerCpp11FlagsB5cxx11Ei"
// The symbols of OCCA that --check and --profile watch.
#define SERIAL_RUN "_ZNK4occa6serial6kernel3runEv"
#define ARGUMENT_POINTER "_ZNK4occa13kernelArgData3ptrEv"
#define HOST_MALLOC "_ZN4occa3sys6mallocEm"
#define BUILD_FROM_BINARY "_ZNK4occa6device21buildKernelFromBinaryERK" STRING "S8_RKNS_4jsonE"
#define SERIAL_COPY_IN "_ZN4occa6serial6memory8copyFromEPKvmmRKNS_4jsonE"
#define SERIAL_COPY_OUT "_ZNK4occa6serial6memory6copyToEPvmmRKNS_4jsonE"
#define SERIAL_COPY_WITHIN "_ZN4occa6serial6memory8copyFromEPKNS_12modeMemory_tEmmmRKNS_4jsonE"

#ifdef OKL_CHECKER
constexpr bool IS_CHECK = true;
#else
constexpr bool IS_CHECK = false;
#endif

// The host's clock, in seconds.
inline double okl_now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

// The OKL_RUN_ variables, as they were when the process started.
struct okl_settings {
  const char *properties;
  bool strict, profile, all_warnings;
  const char *profile_from, *trace, *suppressions;
  double started; // When that was, by `okl_now`.
};

// What has happened in the library, by the time that the process ends.
struct okl_outcome {
  bool was_asked;   // The program has asked OCCA for a kernel.
  bool has_built;   // We have translated at least one of them.
  bool has_faults;  // The check has found errors that are not suppressed.
  bool is_silent;   // Nothing more is to be said: we are ending the process, or it is a fork that has built nothing.
};

extern "C" {
// The loader defines these.
const okl_settings &okl_occa_settings();
// The definition that the process would use without us, or null. It may be in a library that was opened privately.
void *okl_occa_find_symbol(const char *name);
// Tells the process of `okl run` itself that it need not complain of having built no kernel.
void okl_occa_tell_witness();

// The library defines this. It prints the last warnings, the profile and the summary of the check.
okl_outcome okl_occa_conclude();
}
