// An OCCA program that knows nothing of okl_py: program MODE PLATFORM FILE WORD...
//
//   KEY=TEXT  a property            text      build from the file's text     native  the file is not OKL
//   7  2.5    an int, a double      [N]       an array of 0, 1, ... N - 1    [N?]    an array that is not written
//   [N:A:B]   B elements of such an array, from A                            null    no array
//   leave     changes to the root folder                                     renew   frees the device, and opens another
//   vectors   lets OCCA's own translation use its vector types on a CPU
//   again     passes the last array once more
//   xN        calls the next kernel N times                                  @FILE   builds from another file
//   upload    writes ones into the last array                                clone   copies it to a new array
//   binary    loads each kernel again from its binary, with a real OCCA
//   sizes     gives each kernel one block of one thread, as a native one needs on a real GPU
//   until:GLOB   then goes on calling that kernel, with pauses, until a file matches
//   fork      leaves a child behind, which lasts until the standard input ends
//   NAME()    builds that kernel, calls it with the arguments so far, and prints each of their whole arrays

#include <glob.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <numeric>
#include <sstream>
#include <sys/wait.h>
#include <utility>

#include <occa.hpp>

const int PATIENCE_SECONDS = 200;

static bool exists(const std::string &pattern) {
  glob_t found;
  return !glob(pattern.c_str(), 0, nullptr, &found) && (globfree(&found), true);
}

int main(const int count, char **words) try {
  occa::json settings, properties;
  settings["mode"] = std::string(words[1]), settings["platform_id"] = atoi(words[2]), settings["device_id"] = 0;
  occa::device device(settings);
  std::vector<occa::kernelArg> arguments;
  std::vector<std::pair<occa::memory, int>> arrays;
  std::vector<occa::memory> slices;
  bool from_text = false, from_binary = false, sets_sizes = false;
  int calls = 1;
  std::string awaited;
  for (int at = 4; at < count; ++at) {
    const std::string word = words[at];
    int length, start, part;
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      properties[word.substr(0, equals).c_str()] = word.substr(equals + 1);
    } else if (word == "text") {
      from_text = true;
    } else if (word == "binary") {
      from_binary = true;
    } else if (word[0] == '@') {
      words[3] = words[at] + 1;
    } else if (word[0] == 'x' && isdigit(word[1])) {
      calls = stoi(word.substr(1));
    } else if (word.rfind("until:", 0) == 0) {
      awaited = word.substr(6);
    } else if (word == "fork") {
      if (fork()) return 0;
      close(1), close(2);
      _exit(getchar() != EOF);
    } else if (word == "sizes") {
      sets_sizes = true;
    } else if (word == "upload") {
      arrays.back().first.copyFrom(std::vector<double>(arrays.back().second, 1).data());
    } else if (word == "clone") {
      device.malloc<double>(arrays.back().second).copyFrom(arrays.back().first);
    } else if (word == "leave") {
      if (chdir("/")) return 2;
    } else if (word == "renew") {
      slices.clear();
      device.free();
      device = occa::device(settings);
    } else if (word == "vectors") {
      properties["kernel/include_occa"] = true;
    } else if (word == "native") {
      properties["okl/enabled"] = false;
    } else if (word == "again") {
      arguments.push_back(slices.back());
    } else if (word == "null") {
      arguments.push_back(occa::memory());
    } else if (const int given = sscanf(words[at], "[%d:%d:%d]", &length, &start, &part)) {
      std::vector<double> content(length);
      std::iota(content.begin(), content.end(), 0);
      const void *const source = word.find('?') == std::string::npos ? content.data() : nullptr;
      arrays.emplace_back(device.malloc<double>(length, source), length);
      slices.push_back(given == 3 ? arrays.back().first.slice(start, part) : arrays.back().first);
      arguments.push_back(slices.back());
    } else if (word.back() != ')') {
      const bool is_int = word.find('.') == std::string::npos;
      arguments.push_back(is_int ? occa::kernelArg(stoi(word)) : occa::kernelArg(stod(word)));
    } else {
      const std::string name = word.substr(0, word.size() - 2);
      const std::string text = (std::stringstream() << std::ifstream(words[3]).rdbuf()).str();
      occa::kernel kernel = from_text ? device.buildKernelFromString(text, name, properties)
                                      : device.buildKernel(words[3], name, properties);
#ifdef OCCA_MAJOR_VERSION
      if (from_binary) kernel = device.buildKernelFromBinary(kernel.binaryFilename(), name, properties);
      if (sets_sizes) kernel.setRunDims(occa::dim(1), occa::dim(1));
#endif
      for (const occa::kernelArg &argument : arguments) kernel.pushArg(argument);
      for (int call = std::exchange(calls, 1); call > 0; --call) kernel.run();
      for (const time_t start = time(nullptr); !awaited.empty() && !exists(awaited); usleep(2000)) {
        if (time(nullptr) > start + PATIENCE_SECONDS) throw std::runtime_error("no file matches " + awaited);
        kernel.run();
      }
      awaited.clear();
      for (auto &[array, length] : arrays) {
        std::vector<double> content(length);
        array.copyTo(content.data());
        printf("=");
        for (const double value : content) printf(" %.17g", value);
        puts("");
      }
      arguments.clear(), arrays.clear();
    }
  }
  return waitpid(-1, nullptr, WNOHANG) == -1 ? 0 : 4; // It has no child.
} catch (const std::exception &error) {
  fprintf(stderr, "caught: %s\n", error.what());
  return 3;
}
