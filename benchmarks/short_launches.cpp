// The program that short_launches.py times: program MODE PLATFORM LENGTH STEPS
//
// Like a solver, it reads one number back after every few launches. It prints the mean time of its steps after the
// first fifth, in microseconds for each launch. A mean, unlike a median, counts a cost that only some steps pay.

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include <occa.hpp>

const char *const SOURCE = R"(
@kernel void relax(const int n, const double *x, double *y) {
  for (int i = 0; i < n; ++i; @tile(256, @outer, @inner)) y[i] = 0.5 * (x[i] + y[i]);
})";
constexpr int COPIES_IN_A_STEP = 10, LAUNCHES_FOR_EACH_COPY = 40;

int main(int, char **words) {
  occa::json settings;
  settings["mode"] = std::string(words[1]), settings["platform_id"] = std::stoi(words[2]), settings["device_id"] = 0;
  occa::device device(settings);
  const int length = std::stoi(words[3]), steps = std::stoi(words[4]), first_timed_step = steps / 5;
  const std::vector<double> ones(length, 1);
  occa::memory x = device.malloc<double>(length, ones.data()), y = device.malloc<double>(length, ones.data());
  occa::memory first_of_y = y.slice(0, 1);
  occa::kernel relax = device.buildKernelFromString(SOURCE, "relax");

  double value = 0;
  std::chrono::steady_clock::time_point start;
  for (int step = 0; step < steps; ++step) {
    if (step == first_timed_step) start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < COPIES_IN_A_STEP; ++copy) {
      for (int launch = 0; launch < LAUNCHES_FOR_EACH_COPY; ++launch) relax(length, x, y);
      first_of_y.copyTo(&value);
    }
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("%f\n", time.count() / (steps - first_timed_step) / COPIES_IN_A_STEP / LAUNCHES_FOR_EACH_COPY);
  return value != 1;
}
