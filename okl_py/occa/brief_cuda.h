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

#define OKL_REAL(name, of_doubles, of_floats) \
  OKL_BUILTIN double name of_doubles;         \
  OKL_BUILTIN float name##f of_floats;
#define OKL_UNARY(name) OKL_REAL(name, (double), (float))
#define OKL_BINARY(name) OKL_REAL(name, (double, double), (float, float))
#define OKL_TERNARY(name) OKL_REAL(name, (double, double, double), (float, float, float))

#define OKL_EACH_FUNCTION(UNARY, BINARY, TERNARY)                                                                 \
  UNARY(fabs) UNARY(sqrt) UNARY(rsqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) \
  UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) UNARY(log10) UNARY(sinh) UNARY(cosh) UNARY(tanh)                  \
  UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)                                            \
  BINARY(fmin) BINARY(fmax) BINARY(pow) BINARY(atan2) BINARY(copysign) BINARY(fmod) TERNARY(fma)

#define OKL_CHOICE(name)                                                                               \
  OKL_BUILTIN int name(int, int);                                                                      \
  OKL_BUILTIN unsigned u##name(unsigned, unsigned);                                                    \
  OKL_BUILTIN long long ll##name(long long, long long);                                                \
  static inline __device__ unsigned name(const unsigned a, const unsigned b) { return u##name(a, b); } \
  static inline __device__ long name(const long a, const long b) { return ll##name(a, b); }

OKL_EACH_FUNCTION(OKL_UNARY, OKL_BINARY, OKL_TERNARY)
OKL_CHOICE(min)
OKL_CHOICE(max)
OKL_BUILTIN int abs(int);
OKL_BUILTIN int __signbit(double);
OKL_BUILTIN int __signbitf(float);
OKL_BUILTIN void *memcpy(void *, const void *, size_t);
static inline __device__ bool signbit(const double x) { return __signbit(x); }
static inline __device__ bool signbit(const float x) { return __signbitf(x); }

#include "crt/device_functions.h"

OKL_EACH_FUNCTION(OKL_NO_OTHER, OKL_NO_OTHER, OKL_NO_OTHER)
OKL_NO_OTHER(min)
OKL_NO_OTHER(max)
OKL_NO_OTHER(abs)
