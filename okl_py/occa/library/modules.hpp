// Watches the modules that OCCA loads for our entries, so that what we keep for a device kernel ends with it.
//
// Before OCCA 1.5, each device kernel of an OKL kernel unloads the module that they all share, and the second to do so
// ends the program. Our variants are further device kernels, so we count them, and let only the last one unload.

namespace {

// Whether this thread is in OCCA's build of one of our entries. building.hpp defines it.
bool is_building();

class Modules {
public:
  int find(const Symbol<int(void **, void *, const char *)> &real, void **function, void *module, const char *name) {
    const int status = real(function, module, name);
    if (!status && process().profile) foreign_rows().name(*function, name);
    if (status || !is_building()) return status;
    const bool is_owner = occa::version() < "1.5";
    const std::lock_guard guard(lock);
    Module &found = loaded[module];
    found.owners += is_owner, found.functions.insert(*function);
    return 0;
  }

  // OCCA unloads a module before it releases the context, and before another kernel can have the address of its own.
  void before_unloading(void *function, const std::function<void()> &action) {
    const std::lock_guard guard(lock);
    for (auto &[handle, module] : loaded) {
      if (module.functions.count(function)) return module.actions.push_back(action);
    }
    throw std::runtime_error("this OCCA loads its kernels in a way that we do not know");
  }

  int unload(const Symbol<int(void *)> &real, void *module) {
    std::unique_lock guard(lock);
    if (--loaded[module].owners > 0) return 0;
    const auto node = loaded.extract(module);
    guard.unlock();
    for (const auto &action : node.mapped().actions) action();
    return real(module);
  }

private:
  struct Module {
    int owners = 0;
    std::set<void *> functions;
    std::vector<std::function<void()>> actions;
  };

  std::mutex lock;
  std::map<void *, Module> loaded;
};

Modules &modules() {
  static Modules *const only = new Modules;
  return *only;
}

} // namespace

extern "C" {

int cuModuleGetFunction(void **function, void *module, const char *name) {
  return modules().find(__func__, function, module, name);
}

int hipModuleGetFunction(void **function, void *module, const char *name) {
  return modules().find(__func__, function, module, name);
}

int cuModuleUnload(void *module) { return modules().unload(__func__, module); }
int hipModuleUnload(void *module) { return modules().unload(__func__, module); }
}
