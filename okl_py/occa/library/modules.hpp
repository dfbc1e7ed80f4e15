// Keeps an old OCCA from unloading a module twice.
//
// Before 1.5, each device kernel of an OKL kernel unloads the module that they all share, and the second to do so ends
// the program. Our variants are further device kernels, so we count them, and let only the last one unload.

namespace {

class Modules {
public:
  int find(const Symbol<int(void **, void *, const char *)> &real, void **function, void *module, const char *name) {
    const int status = real(function, module, name);
    if (!status && process().profile) foreign_rows().name(*function, name);
    if (!status && building && occa::version() < "1.5") {
      const std::lock_guard guard(lock);
      ++owners[module];
    }
    return status;
  }

  int unload(const Symbol<int(void *)> &real, void *module) {
    const std::lock_guard guard(lock);
    if (--owners[module] > 0) return 0;
    owners.erase(module);
    return real(module);
  }

private:
  std::mutex lock;
  std::map<void *, int> owners;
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
