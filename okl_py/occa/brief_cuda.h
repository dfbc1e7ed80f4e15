// What nvcc reads in the place of cuda_runtime.h, when `okl run` first tries to compile a file.
//
// That header brings in the runtime's API and much of the C++ library, which take nvcc 0.3 seconds to read and which a
// kernel seldom needs. This one has the toolkit's own headers for device code, and the commonest math functions.
//
// It must never change what is compiled. A name that it lacks is an error, and so is a call of a math function with
// other types than its own, for which the full headers might have another overload. After an error nvcc runs again,
// with the full headers.

#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#define __CUDA_RUNTIME_API_H__
#define __TEXTURE_INDIRECT_FUNCTIONS_H__
#define __SURFACE_INDIRECT_FUNCTIONS_H__

#include "builtin_types.h"
#include "device_launch_parameters.h"
#include "vector_functions.h"

#define OKL_BUILTIN extern "C" __device__ __device_builtin__
#define OKL_NO_OTHER(name) template <class... Types> void name(Types...) = delete;

#define OKL_REAL(name, of_doubles, of_floats)                      \
  OKL_BUILTIN double name of_doubles;                              \
  OKL_BUILTIN float name##f of_floats;                             \
  OKL_NO_OTHER(name)
#define OKL_UNARY(name) OKL_REAL(name, (double), (float))
#define OKL_BINARY(name) OKL_REAL(name, (double, double), (float, float))

OKL_UNARY(fabs) OKL_UNARY(sqrt) OKL_UNARY(rsqrt) OKL_UNARY(cbrt)
OKL_UNARY(floor) OKL_UNARY(ceil) OKL_UNARY(trunc) OKL_UNARY(round) OKL_UNARY(rint)
OKL_UNARY(exp) OKL_UNARY(exp2) OKL_UNARY(log) OKL_UNARY(log2) OKL_UNARY(log10)
OKL_UNARY(sin) OKL_UNARY(cos) OKL_UNARY(tan) OKL_UNARY(asin) OKL_UNARY(acos) OKL_UNARY(atan)
OKL_UNARY(sinh) OKL_UNARY(cosh) OKL_UNARY(tanh)
OKL_BINARY(fmin) OKL_BINARY(fmax) OKL_BINARY(pow) OKL_BINARY(atan2) OKL_BINARY(copysign) OKL_BINARY(fmod)
OKL_REAL(fma, (double, double, double), (float, float, float))

#define OKL_CHOICE(name)                                                                                       \
  OKL_BUILTIN int name(int, int);                                                                              \
  OKL_BUILTIN unsigned u##name(unsigned, unsigned);                                                            \
  OKL_BUILTIN long long ll##name(long long, long long);                                                        \
  static inline __device__ unsigned name(const unsigned a, const unsigned b) { return u##name(a, b); }         \
  static inline __device__ long name(const long a, const long b) { return ll##name(a, b); }                    \
  OKL_NO_OTHER(name)

OKL_CHOICE(min) OKL_CHOICE(max)
OKL_BUILTIN int abs(int);
OKL_NO_OTHER(abs)

#undef OKL_BUILTIN
#undef OKL_NO_OTHER
#undef OKL_REAL
#undef OKL_UNARY
#undef OKL_BINARY
#undef OKL_CHOICE

#include "crt/device_functions.h"
