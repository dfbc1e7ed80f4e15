// Launches each kernel in a process of its own, and prints a hash of every array that it may have written.
// The file that includes this defines `real` and `launches`. Every array has its exact length, for AddressSanitizer.
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned long state = 1;

static int below(const int end) {
  state = state * 6364136223846793005ul + 1442695040888963407ul;
  return (state >> 33) % end;
}

template <class T>
struct Array {
  T *data;
  int count;

  explicit Array(const int count) : data((T *) malloc(count * sizeof(T))), count(count) {}

  // A kernel may take the elements in groups, as a struct of its own.
  template <class Group>
  operator Group *() const { return (Group *) data; }

  void print(const char *name) const {
    unsigned long hash = 0;
    for (unsigned long at = 0; at < count * sizeof(T); ++at) hash = hash * 1099511628211ul + ((unsigned char *) data)[at];
    printf(" %s=%lx", name, hash);
  }
};

// The magnitudes are between 0.5 and 1.5, and one number in `negative_one_in` is negative.
static Array<real> reals(const int count, const int negative_one_in = 0) {
  Array<real> array(count);
  for (int at = 0; at < count; ++at) {
    array.data[at] = (0.5 + below(1000003) / 1000003.0) * (negative_one_in && !below(negative_one_in) ? -1 : 1);
  }
  return array;
}

static void run(const Launch &launch) {
  const int count = launch.count;
  const Array<real> a = reals(count, 6), b = reals(count), D = reals(launch.k * launch.w, 2), u = reals(count, 6);
  const Array<real> v = reals(count), p = reals(2 * count), q = reals(4 * count), total = reals(1);
  const Array<int> map(count), marks(count), counts(4);
  for (int at = 0; at < count; ++at) {
    const int other = below(at + 1);
    map.data[at] = at;
    map.data[at] = map.data[other];
    map.data[other] = at;
    marks.data[at] = below(7);
  }
  for (int at = 0; at < 4; ++at) counts.data[at] = 0;
#if defined(TRAPS)
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
#endif
  const char *error = launch.kernel(launch.n, launch.w, launch.k, launch.in_place ? u.data : a.data, b.data, D.data,
                                    map.data, u.data, v.data, p, q, marks.data, counts.data, total.data);
  if (error) printf(" failed: %s", error);
  u.print("u"), v.print("v"), p.print("p"), q.print("q"), marks.print("marks"), counts.print("counts");
  total.print("total");
}

int main() {
  setvbuf(stdout, nullptr, _IONBF, 0);
  for (const Launch &launch : launches) {
    printf("%s n=%d w=%d k=%d:", launch.name, launch.n, launch.w, launch.k);
    if (!fork()) {
      run(launch);
      _exit(0);
    }
    int status;
    wait(&status);
    printf(status ? " failed: status %d\n" : "\n", status);
  }
}
