// Lets a native function be called as a translated kernel is: with its arguments packed into one buffer.
// Its parameters may be references, as in OCCA.

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <tuple>
#include <type_traits>
#ifdef _OPENMP
#include <omp.h>
#endif

namespace okl_native {

static thread_local char message[1024];
static thread_local std::jmp_buf *way_out; // Where a failed assertion jumps to.

// The code of a parameter's type, as `Driver.native_signature` describes it, and a space.
template <class T> std::string code() {
  if constexpr (std::is_pointer_v<T>) return std::is_const_v<std::remove_pointer_t<T>> ? "C " : "P ";
  else if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? "f " : "d ";
  else if constexpr (std::is_integral_v<T>) return {(std::is_signed_v<T> ? " bh i   q" : " BH I   Q")[sizeof(T)], ' '};
  else return std::to_string(sizeof(T)) + " ";
}

template <class R, class... A> std::string signature(R (*)(A...)) {
  return (std::string() + ... + code<std::decay_t<A>>());
}

// Unpacks the next argument.
template <class T> T take(const char *packed, unsigned long &at) {
  T value;
  at = (at + alignof(T) - 1) / alignof(T) * alignof(T);
  __builtin_memcpy(&value, packed + at, sizeof value);
  at += sizeof value;
  return value;
}

// Calls the function. Gives null, or why it stopped early.
template <class R, class... A> const char *call(R (*function)(A...), const char *packed) {
  unsigned long at = 0;
  std::tuple<std::decay_t<A>...> arguments{take<std::decay_t<A>>(packed, at)...};
  std::jmp_buf here;
  way_out = &here;
  if (setjmp(here)) return message;
#ifdef __cpp_exceptions
  try {
    std::apply(function, arguments);
  } catch (const std::exception &error) {
    std::snprintf(message, sizeof message, "it threw an exception: %s", error.what());
    return message;
  } catch (...) {
    return "it threw an exception";
  }
#else
  std::apply(function, arguments);
#endif
  return nullptr;
}

} // namespace okl_native

// Nothing may jump out of a parallel region or another thread, so a failure there ends the process, as in C.
extern "C" void okl_assert_fail(const char *condition, const char *file, unsigned line, const char *) noexcept {
  using namespace okl_native;
  std::snprintf(message, sizeof message, "the assertion '%s' fails (%s:%u)", condition, file, line);
  bool can_leave = way_out != nullptr;
#ifdef _OPENMP
  can_leave = can_leave && omp_get_level() == 0;
#endif
  if (can_leave) std::longjmp(*way_out, 1);
  std::fprintf(stderr, "%s\n", message);
  std::abort();
}

extern "C" void okl_assert_rtn(const char *function, const char *file, int line, const char *condition) {
  okl_assert_fail(condition, file, line, function);
}
