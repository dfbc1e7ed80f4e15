struct okl_size {
  long x, y, z;
};

template <class Function>
struct okl_kernel {
  Function *function;
  long shared_bytes, dynamic_shared_bytes;
  okl_size cluster;
  int simd_length;
};

struct okl_error {
  char text[768];
};

// Each value is a long or a string.
template <class... Values>
[[noreturn]] void okl_fail(const char *format, const Values... values) {
  okl_error error;
  __builtin_snprintf(error.text, sizeof error.text, format, values...);
  throw error;
}

[[noreturn, gnu::unused]] inline void okl_fail(const char *text) { okl_fail("%s", text); }

[[gnu::unused]] inline long okl_product(const okl_size &size) { return size.x * size.y * size.z; }

inline void okl_check_block(const okl_size &block, const okl_size &axes, const long threads) {
  if ((double) block.x * block.y * block.z > threads) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows this kernel %ld threads",
             block.x, block.y, block.z, threads);
  }
  if (block.x > axes.x || block.y > axes.y || block.z > axes.z) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows %ld x %ld x %ld",
             block.x, block.y, block.z, axes.x, axes.y, axes.z);
  }
}

[[gnu::unused]] inline void okl_check_shared(const long bytes, const long most) {
  if (bytes > most) okl_fail("@shared takes %ld bytes, but this device allows %ld", bytes, most);
}

// Host code cannot read device memory, so it runs twice: to check every launch, and then to make them.
thread_local bool okl_checking;
thread_local char okl_message[1024];

template <class Driver, class Function, class... Arguments>
void okl_launch(Driver &driver, const okl_kernel<Function> &kernel, const okl_size &grid, const okl_size &block,
                Arguments... arguments) {
  if (okl_checking) {
    driver.check(kernel, grid, block);
  } else {
    driver.start(kernel, grid, block, arguments...);
  }
}

template <class HostCode>
const char *okl_run(const char *name, const HostCode &host_code) {
  try {
    okl_checking = true;
    host_code();
    okl_checking = false;
    host_code();
    return nullptr;
  } catch (const okl_error &error) {
    __builtin_snprintf(okl_message, sizeof okl_message, "%s: %s", name, error.text);
  } catch (...) {
    __builtin_snprintf(okl_message, sizeof okl_message, "%s: out of memory, or another C++ exception", name);
  }
  return okl_message;
}
