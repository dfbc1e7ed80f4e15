// What a launcher calls in the library that `okl run` preloads. A result of `const char *` is null, or an error.

enum okl_occa_mode { okl_occa_cuda, okl_occa_hip, okl_occa_opencl };

struct okl_occa_function {
  okl_occa_mode mode;
  void *kernel; // An occa::modeKernel_t.
  long dynamic_shared;
  long cluster[3];
  void *contender; // If not null, the driver's function that is launched in the place of the kernel's own.
};

struct okl_occa_launch {
  long grid[3], block[3];
  void **arguments;
  const unsigned long *sizes;
  int count;
};

// A nest that has a contest. `nest` is the library's to set.
struct okl_occa_contest {
  const char *symbol;
  void *nest;
};

struct okl_occa_turn {
  bool is_as_written; // If not, a contender has made the launch, or has failed to.
  void *sample;
  const char *error;
};

struct okl_occa_contender {
  void *kernel, *function; // On a GPU: the occa::modeKernel_t of the nest as written, and the contender's own function.
  const char *label;
};

// What a contender's library exports, as `okl_stand_in`. It gets the address of each argument of the contest's call.
struct okl_occa_stand_in {
  const char *symbol;
  const char *(*launch)(const okl_occa_contender *contender, const void *const *arguments);
};

struct okl_occa_variable {
  long space, bytes, written;
  long position; // For an argument, where it is among the kernel's parameters.
};

struct okl_occa_probes {
  const char *kernel, *table; // The table is JSON, from which a finding is put into words.
  const okl_occa_variable *variables;
  void **history; // The library keeps what it has found in the kernel here. It starts as null.
  long variable_count, site_count, iterator_count, granule, has_warp_barriers;
};

extern "C" {
// Ends a call of a kernel. If there is an error, this does not return.
void okl_occa_finish(const char *error);

// For --profile, around each launch. `function` is null on a CPU. The label names the kernel, the nest, the steps and the
// symbol, with tabs between them. `okl_occa_end` is called only if `okl_occa_begin` gave true.
bool okl_occa_begin(const okl_occa_function *function, const char *label);
void okl_occa_end();

// The address or the cl_mem of an occa::modeMemory_t, which may be null.
void *okl_occa_pointer(okl_occa_mode mode, void *memory);
const char *okl_occa_start(const okl_occa_function *function, const okl_occa_launch *launch);
// The address or the cl_mem of memory for the partial results of a @reduce, on this thread and the current stream.
const char *okl_occa_scratch(const okl_occa_function *function, long bytes, void **found);
// Gives such a cl_mem back. The queue keeps it for as long as a launch needs it.
void okl_occa_release_buffer(void *buffer);
// How many clusters, or else blocks, the device holds at once. If none fits, the launch says why.
int okl_occa_resident(const okl_occa_function *function, long threads);

// The call of a contest. `as_written` is null on a CPU. If the turn is that of the nest as written, the caller makes
// the launch, and then ends the turn.
okl_occa_turn okl_occa_take_turn(okl_occa_contest *contest, const okl_occa_function *as_written, long tiles,
                                 const void *const *arguments);
void okl_occa_end_turn(void *sample);

// Runs `call(closure)` under the checker. `attach` is the kernel's okl_attach.
const char *okl_occa_check(const okl_occa_probes *probes, const char *(*call)(const void *), const void *closure,
                           void *attach);
}
