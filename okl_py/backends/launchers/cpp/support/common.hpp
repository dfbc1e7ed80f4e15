//? okl_error
struct okl_error {
  char text[768];
};

//? okl_fail(
// Each value is a long or a string. The zero after them lets compilers take a format that has none.
template <class... Values>
[[noreturn]] void okl_fail(const char *format, const Values... values) {
  okl_error error;
  __builtin_snprintf(error.text, sizeof error.text, format, values..., 0);
  throw error;
}

//? okl_checking
// Host code cannot read device memory, so it runs twice: to check every launch, and then to make them.
thread_local bool okl_checking;

//? okl_run(
template <class HostCode>
const char *okl_run(const char *name, const HostCode &host_code) {
  thread_local char message[1024];
  try {
    okl_checking = true;
    host_code();
    okl_checking = false;
    host_code();
    return nullptr;
  } catch (const okl_error &error) {
    __builtin_snprintf(message, sizeof message, "%s: %s", name, error.text);
  } catch (...) {
    __builtin_snprintf(message, sizeof message, "%s: out of memory, or another C++ exception", name);
  }
  return message;
}

//? okl_size
struct okl_size {
  long x, y, z;
};

//? okl_product(
inline long okl_product(const okl_size size) { return size.x * size.y * size.z; }

//? okl_check_block(
inline void okl_check_block(const okl_size block, const okl_size axes, const long threads) {
  if ((double) block.x * block.y * block.z > threads) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows this kernel %ld threads",
             block.x, block.y, block.z, threads);
  }
  if (block.x > axes.x || block.y > axes.y || block.z > axes.z) {
    okl_fail("the block is %ld x %ld x %ld, but this device allows %ld x %ld x %ld",
             block.x, block.y, block.z, axes.x, axes.y, axes.z);
  }
}

//? okl_check_shared(
inline void okl_check_shared(const long bytes, const long most) {
  if (bytes > most) okl_fail("@shared takes %ld bytes, but this device allows %ld", bytes, most);
}
