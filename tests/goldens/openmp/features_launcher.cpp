const char *okl_launch_features(int n, Map map, const float *x, float *y, double *total);

namespace {
namespace okl_host_features {

static inline int okl_min(const int a, const int b) { return a < b ? a : b; }

static inline int okl_max(const int a, const int b) { return a > b ? a : b; }

template <class okl_platform>
void features(okl_platform &okl_driver, const int n, const Map map, const float *x, float *y, double *total) {
  {
    const long tiles_x = ((long) n + 63) / 64;
    if (tiles_x > 0) {
      okl_driver.launch(_occa_features_0, {tiles_x, 1, 1}, {64, 1, 1}, n, map, x, y, total, tiles_x);
    }
  }
  if (n < 34) {
    return;
  }
  const int half = n / 34;
  const int tiles_x = half;
  if (tiles_x > 0) {
    const int groups_x = okl_max(okl_min(tiles_x, 256), 1);
    okl_driver.launch(_occa_features_1, {groups_x, 1, 1}, {34, 1, 1}, n, map, x, y, total, tiles_x, groups_x);
  }
}

// Support code, as far as these kernels use it.

struct okl_error {
  char text[768];
};

// Each value is a long or a string. The zero after them lets compilers take a format that has none.
template <class... Values>
[[noreturn]] void okl_fail(const char *format, const Values... values) {
  okl_error error;
  __builtin_snprintf(error.text, sizeof error.text, format, values..., 0);
  throw error;
}

// Host code cannot read device memory, so it runs twice: to check every launch, and then to make them.
thread_local bool okl_checking;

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

struct okl_size {
  long x, y, z;
};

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

// A device kernel is a function that loops over its tiles, and has their number among its arguments.
struct okl_cpu {
  static void check(const okl_size block) {
    const long most = 2147483647;
    okl_check_block(block, {most, most, most}, most);
  }

  template <class Kernel, class... Arguments>
  void launch(Kernel *kernel, okl_size, const okl_size block, Arguments... arguments) const {
    if (okl_checking) return check(block);
    kernel(arguments...);
  }
};

}  // namespace okl_host_features
}  // namespace

const char *okl_launch_features(int n, Map map, const float *x, float *y, double *total) {
  return okl_host_features::okl_run("features", [&] {
    okl_host_features::okl_cpu okl_driver{};
    okl_host_features::features(okl_driver, n, map, x, y, total);
  });
}
