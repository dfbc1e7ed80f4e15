// Device memory for the partial results of a @reduce.
//
// On OpenCL each call gets a new buffer, which its launcher releases. On CUDA and HIP an allocation is slow, and the
// calls of one thread on one stream run in order, so they share one until that stream is destroyed.

namespace {

// CUDA and HIP have the same functions for this, under other names.
struct Allocator {
  Symbol<int(void **, size_t)> allocate;
  Symbol<int(void *)> free, destroy_stream;
  Symbol<int(void *, int, void *)> pointer_attribute;

  // The driver never gives two allocations the same ID. It is zero for an address that is not allocated.
  unsigned long long id_of(void *address) const {
    enum { BUFFER_ID = 7 };
    unsigned long long id = 0;
    return pointer_attribute(&id, BUFFER_ID, address) ? 0 : id;
  }
};

namespace cuda {
const Allocator allocator = {"cuMemAlloc_v2", "cuMemFree_v2", "cuStreamDestroy_v2", "cuPointerGetAttribute"};
} // namespace cuda

namespace hip {
const Allocator allocator = {"hipMalloc", "hipFree", "hipStreamDestroy", "hipPointerGetAttribute"};
const Symbol<int(int *)> current_device = "hipGetDevice";
} // namespace hip

namespace opencl {
enum { QUEUE_CONTEXT = 0x1090, MEM_READ_WRITE = 1 };
const Symbol<void *(void *, unsigned long, size_t, void *, int *)> create_buffer = "clCreateBuffer";
const Symbol<int(void *)> release_buffer = "clReleaseMemObject";

void *new_buffer(const okl_occa_function &wanted, const long bytes) {
  void *const context = info<void *>(of_queue, occa::opencl_kernel_queue(wanted.kernel), QUEUE_CONTEXT);
  int status = 0;
  void *const buffer = create_buffer(context, MEM_READ_WRITE, bytes, nullptr, &status);
  if (status) throw std::runtime_error("OpenCL error " + std::to_string(status));
  return buffer;
}
} // namespace opencl

class Scratch {
public:
  void *for_launch(const Native &kernel, const long bytes) {
    const Allocator &allocator = kernel.is_cuda ? cuda::allocator : hip::allocator;
    const std::lock_guard guard(lock);
    Allocation &found = by_stream[kernel.stream][{context_of(kernel), std::this_thread::get_id(), bytes}];
    if (!found.is_alive(allocator)) {
      void *address = nullptr;
      (kernel.is_cuda ? cuda::require : hip::require)(allocator.allocate(&address, bytes));
      found = {address, allocator.id_of(address)};
    }
    return found.address;
  }

  int destroy_stream(const Allocator &allocator, const Symbol<int(void *)> &synchronize, void *stream) {
    for (const auto &[user, allocation] : taken_from(stream)) {
      if (allocation.is_alive(allocator) && !synchronize(stream)) allocator.free(allocation.address);
    }
    return allocator.destroy_stream(stream);
  }

private:
  struct Allocation {
    void *address = nullptr;
    unsigned long long id = 0;

    // OCCA's ~device releases the context, which frees all its memory. The next device may get the same handles for
    // its context and its stream, and the same address for one of the program's arrays. Only the ID tells them apart.
    bool is_alive(const Allocator &allocator) const { return address && allocator.id_of(address) == id; }
  };
  // The key is the context, the thread and the size in bytes.
  typedef std::map<std::tuple<long, std::thread::id, long>, Allocation> Allocations;

  std::mutex lock;
  std::map<void *, Allocations> by_stream;

  // HIP has one context for each device.
  static long context_of(const Native &kernel) {
    long context = 0;
    int device = 0;
    if (kernel.is_cuda) cuda::require(cuda::current_context(&context));
    else hip::require(hip::current_device(&device));
    return kernel.is_cuda ? context : device;
  }

  Allocations taken_from(void *stream) {
    const std::lock_guard guard(lock);
    const auto node = by_stream.extract(stream);
    return node ? node.mapped() : Allocations();
  }
};

// It is never destroyed, since OCCA destroys streams in the destructors of static objects.
Scratch &scratch() {
  static Scratch *const only = new Scratch;
  return *only;
}

} // namespace

extern "C" int cuStreamDestroy_v2(void *stream) {
  return scratch().destroy_stream(cuda::allocator, cuda::synchronize, stream);
}

extern "C" int hipStreamDestroy(void *stream) {
  return scratch().destroy_stream(hip::allocator, hip::synchronize, stream);
}

const char *okl_occa_scratch(const okl_occa_function *function, const long bytes, void **found) try {
  const bool is_opencl = function->mode == okl_occa_opencl;
  *found = is_opencl ? opencl::new_buffer(*function, bytes) : scratch().for_launch(native(*function), bytes);
  return nullptr;
} catch (const std::exception &error) {
  thread_local string text;
  return (text = error.what()).c_str();
}

void okl_occa_release_buffer(void *buffer) { opencl::release_buffer(buffer); }
