// Gives generated calls their arrays, which come from the files 0.bin, 1.bin ... and go back to them.
// Each mode defines Memory, upload, download and moved, and CONTEXT if its launchers have first parameters.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace harness {

inline void require(bool fine, const char *what) {
  if (fine) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

inline std::string read_file(const std::string &name) {
  std::FILE *file = std::fopen(name.c_str(), "rb");
  require(file, name.c_str());
  std::string data;
  char part[65536];
  while (size_t count = std::fread(part, 1, sizeof part, file)) data.append(part, count);
  std::fclose(file);
  return data;
}

#if defined(MODE_OPENCL)
cl_device_id device;
cl_context context;
cl_command_queue queue;
cl_program program;
#define CONTEXT harness::queue, harness::program
typedef cl_mem Memory;

inline void start() {
  cl_platform_id platforms[16];
  cl_uint count;
  require(!clGetPlatformIDs(16, platforms, &count), "platforms");
  for (cl_uint at = 0; at < count && !device; ++at) clGetDeviceIDs(platforms[at], CL_DEVICE_TYPE_CPU, 1, &device, nullptr);
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  queue = clCreateCommandQueue(context, device, 0, nullptr);
  require(queue, "queue");
}

inline void build(const char *name) {
  const std::string source = read_file(name);
  const char *text = source.c_str();
  program = clCreateProgramWithSource(context, 1, &text, nullptr, nullptr);
  clBuildProgram(program, 1, &device, "-cl-std=CL1.2 -w", nullptr, nullptr);  // The launchers report a failure.
}

inline Memory upload(std::string &data) {
  return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, data.size() + 1, &data[0], nullptr);
}

inline void download(Memory memory, std::string &data) {
  require(!clEnqueueReadBuffer(queue, memory, true, 0, data.size() + 1, &data[0], 0, nullptr, nullptr), "read");
}

inline Memory moved(Memory memory, long bytes) {
  require(!bytes, "an OpenCL launcher takes whole buffers");
  return memory;
}
#else
typedef char *Memory;
inline void start() {}
inline Memory moved(Memory memory, long bytes) { return memory + bytes; }

#if defined(MODE_CUDA)
#define CONTEXT cudaStreamPerThread
inline Memory upload(std::string &data) {
  Memory memory;
  require(!cudaMalloc(&memory, data.size() + 1), "cudaMalloc");
  require(!cudaMemcpy(memory, &data[0], data.size(), cudaMemcpyHostToDevice) && !cudaDeviceSynchronize(), "upload");
  return memory;
}

inline void download(Memory memory, std::string &data) {
  require(!cudaDeviceSynchronize() && !cudaMemcpy(&data[0], memory, data.size(), cudaMemcpyDeviceToHost), "download");
}
#elif defined(MODE_HIP)  // Only compiled and linked.
#define CONTEXT hipStream_t()
inline Memory upload(std::string &) { return nullptr; }
inline void download(Memory, std::string &) {}
#elif defined(MODE_SYCL)
sycl::queue queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
#define CONTEXT harness::queue
inline Memory upload(std::string &data) {
  Memory memory = sycl::aligned_alloc_device<char>(256, data.size() + 1, queue);
  queue.memcpy(memory, &data[0], data.size()).wait_and_throw();
  return memory;
}

inline void download(Memory memory, std::string &data) { queue.memcpy(&data[0], memory, data.size()).wait_and_throw(); }
#else
inline Memory upload(std::string &data) {
  return (Memory) std::memcpy(aligned_alloc(256, data.size() / 256 * 256 + 256), &data[0], data.size());
}

inline void download(Memory memory, std::string &data) { std::memcpy(&data[0], memory, data.size()); }
#endif
#endif

struct Array {
  std::string data;
  Memory memory;
};
std::map<std::string, Array> arrays;

struct Pointer {
  Memory memory;
  template <class T>
  operator T *() const { return (T *) memory; }
};

inline Pointer pointer(const char *name, long bytes) {
  Array &array = arrays[name];
  if (!array.memory) array.memory = upload(array.data = read_file(name));
  return {moved(array.memory, bytes)};
}

struct Struct {
  const char *name;
  template <class T>
  operator T() const {
    const std::string data = read_file(name);
    require(data.size() == sizeof(T), "the size of a struct");
    T value;
    std::memcpy(&value, data.data(), sizeof value);
    return value;
  }
};

inline void finish(const char *error) {
  for (auto &entry : arrays) {
    download(entry.second.memory, entry.second.data);
    std::FILE *file = std::fopen(entry.first.c_str(), "wb");
    std::fwrite(entry.second.data.data(), 1, entry.second.data.size(), file);
    std::fclose(file);
  }
  arrays.clear();
  std::printf("\nresult: %s\n", error ? error : "");
  std::fflush(stdout);
}

}  // namespace harness
