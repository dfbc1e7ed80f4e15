// Files, descriptors and symbols; and lists of fields, the one format of all that is stored or sent to Python.

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

using std::string;
typedef std::vector<string> Fields;

// Each field is its length, a line break and its bytes. okl_py/occa/fields.py is the other side.
string packed(const Fields &fields) {
  string text;
  for (const string &field : fields) text += std::to_string(field.size()) + '\n' + field;
  return text;
}

// No fields, if the text is not whole.
Fields unpacked(const string &text) {
  Fields fields;
  for (size_t at = 0; at < text.size();) {
    char *end;
    const size_t size = std::strtoul(&text[at], &end, 10), start = end - text.data() + 1;
    if (*end != '\n' || size > text.size() - start) return {};
    fields.push_back(text.substr(start, size));
    at = start + size;
  }
  return fields;
}

string variable(const char *name) {
  const char *const value = std::getenv(name);
  return value ? value : "";
}

struct Descriptor {
  const int number;
  explicit Descriptor(const int number) : number(number) {}
  Descriptor(const Descriptor &) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

// While it lasts, this thread gets no signal, and neither does one that it starts.
struct BlockedSignals {
  sigset_t before;
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, &before);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
};

// Appends some bytes. Gives their number, which is zero at the end and negative on an error.
long read_some(const int descriptor, string &text) {
  char buffer[1 << 14];
  const long count = TEMP_FAILURE_RETRY(read(descriptor, buffer, sizeof buffer));
  if (count > 0) text.append(buffer, count);
  return count;
}

std::optional<string> read_file(const string &path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  string text;
  long count;
  while ((count = read_some(file.number, text)) > 0) {}
  return count ? std::nullopt : std::optional(text);
}

bool is_file(const string &path) {
  struct stat status;
  return !stat(path.c_str(), &status) && S_ISREG(status.st_mode);
}

// Empty if the folder has been deleted.
string current_folder() {
  char path[PATH_MAX];
  return getcwd(path, sizeof path) ? path : "";
}

// The folder of the loaded library that holds an address, with a slash at its end; or nothing.
string folder_of_library(const void *address) {
  Dl_info library;
  const string path = dladdr(address, &library) ? library.dli_fname : "";
  return path.substr(0, path.rfind('/') + 1);
}

// Another rank sees all of the file or none of it.
void write_file(const string &path, const string &text) {
  string draft = path + ".XXXXXX";
  const int descriptor = mkostemp(draft.data(), O_CLOEXEC);
  FILE *const file = descriptor < 0 || fchmod(descriptor, 0644) ? nullptr : fdopen(descriptor, "w");
  const bool written = file && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file && !std::fclose(file) && written && !std::rename(draft.c_str(), path.c_str())) return;
  const string reason = std::strerror(errno);
  unlink(draft.c_str());
  throw std::runtime_error("cannot write '" + path + "': " + reason);
}

// A function or a variable that is looked up when it is first needed.
struct AnySymbol {
  const char *const name;
  mutable std::atomic<void *> address{nullptr};

  void *find() const { return address ? address.load() : address = okl_occa_find_symbol(name); }
};

template <class T>
struct Symbol : AnySymbol {
  constexpr Symbol(const char *name) : AnySymbol{name} {}

  T &operator*() const {
    if (!find()) throw std::runtime_error(string("no library of this program has the symbol ") + name);
    return *(T *) find();
  }

  template <class... Arguments>
  decltype(auto) operator()(Arguments &&...arguments) const {
    return (**this)(std::forward<Arguments>(arguments)...);
  }
};

} // namespace
