// `a / okl_checked(b)` is `a / b`, or an error where C leaves the result undefined. Likewise + - * % and shifts.
template <class T>
struct okl_operand {
  T value;
};

template <class T>
okl_operand<T> okl_checked(const T value) { return {value}; }

template <class T>
T okl_exact(const __int128 value) {
  if (value != (T) value) {
    okl_fail("host code or a loop bound overflows: a result does not fit in %ld signed bits", 8 * (long) sizeof(T));
  }
  return (T) value;
}

template <class T>
__int128 okl_divisor(const T value) {
  if (value == 0) okl_fail("host code or a loop bound divides by zero");
  return value;
}

template <class T>
int okl_shift(const long count) {
  const long bits = 8 * sizeof(T);
  if (count < 0 || count >= bits) okl_fail("host code or a loop bound shifts a %ld-bit integer by %ld", bits, count);
  return (int) count;
}

#define OKL_OPERATOR(op, result)                                                     \
  template <class A, class B>                                                        \
  auto operator op(const A a, const okl_operand<B> operand) -> decltype(a op B()) {  \
    typedef decltype(a op B()) T;                                                    \
    const B b = operand.value;                                                       \
    return result;                                                                   \
  }                                                                                  \
  template <class A, class B>                                                        \
  A operator op##=(A &a, const okl_operand<B> operand) { return a = (A) (a op operand); }
OKL_OPERATOR(+, okl_exact<T>((__int128) a + b))
OKL_OPERATOR(-, okl_exact<T>((__int128) a - b))
OKL_OPERATOR(*, okl_exact<T>((__int128) a * b))
OKL_OPERATOR(/, okl_exact<T>((T) a / okl_divisor<T>(b)))
OKL_OPERATOR(%, (T) ((T) a % okl_divisor<T>(b)))
OKL_OPERATOR(<<, (T) ((unsigned long) a << okl_shift<T>(b)))
OKL_OPERATOR(>>, a >> okl_shift<T>(b))
#undef OKL_OPERATOR
