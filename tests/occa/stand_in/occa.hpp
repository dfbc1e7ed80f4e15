// The little of OCCA's public interface that program.cpp uses, under the same names, and so with the same symbols.

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace occa {

struct modeMemory_t;
struct modeKernel_t;
struct hash_t;

struct json {
  std::map<std::string, json> members;
  std::string value;
  bool is_text = false;

  ~json();
  json &operator[](const char *key);
  const json &operator[](const char *key) const;
  void operator=(const std::string &text) { value = text, is_text = true; }
  void operator=(const int number) { value = std::to_string(number); }
  void operator=(const bool truth) { value = truth ? "true" : "false"; }
  json &load(const std::string &quoted);
  std::string dump(int indent) const;
  std::string toString() const;
};

struct memory {
  modeMemory_t *inner;

  memory(modeMemory_t *inner = nullptr);
  ~memory();
  unsigned long size() const;
  memory slice(long offset, long count) const;
  void copyTo(void *target) const;
  void copyFrom(const void *source);
  void copyFrom(memory source);
};

struct kernelArgData {
  void *address;
  size_t bytes;
  modeMemory_t *array;
  std::shared_ptr<void> copy;

  void *ptr() const;
  modeMemory_t *getModeMemory() const;
};

struct kernelArg {
  std::vector<kernelArgData> parts;

  kernelArg();
  kernelArg(const memory &array);
  template <class T>
  kernelArg(const T value) {
    const auto copy = std::make_shared<T>(value);
    parts.push_back({copy.get(), sizeof value, nullptr, copy});
  }
  ~kernelArg();
  void addPointer(void *address, size_t bytes);
};

struct dim {
  int dims;
  unsigned long x, y, z;
};

struct kernel {
  modeKernel_t *inner;

  kernel(modeKernel_t *inner);
  kernel(const kernel &other);
  ~kernel();
  modeKernel_t *getModeKernel() const;
  void clearArgs();
  void pushArg(const kernelArg &argument);
  void setRunDims(dim grid, dim block);
  void run() const;
};

struct device {
  json settings;

  device(const json &settings);
  void free();
  const std::string &mode() const;
  void *getModeDevice() const;
  json kernelProperties(const json &given) const;
  void setupKernelInfo(const json &given, const hash_t &of_source, json &all, hash_t &hash) const;
  kernel buildKernel(const std::string &file, const std::string &name, const json &given) const;
  kernel buildKernelFromString(const std::string &text, const std::string &name, const json &given) const;
  memory allocate(unsigned long bytes, const void *content) const;
  template <class T>
  memory malloc(const long count, const void *content = nullptr) const { return allocate(count * sizeof(T), content); }
};

} // namespace occa
