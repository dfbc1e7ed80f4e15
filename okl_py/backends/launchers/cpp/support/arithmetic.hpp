//? okl_checked(
// `a / okl_checked(b)` is `a / b`, or an error where C leaves the result undefined. Likewise + - * % and shifts.
template <class T>
struct okl_operand {
  T value;
};
template <class T>
okl_operand<T> okl_checked(const T value) { return {value}; }

//? okl_exact<
template <class T>
T okl_exact(const __int128 value) {
  if (value == (T) value) return (T) value;
  okl_fail("host code or a loop bound overflows: a result does not fit in %ld signed bits", 8 * (long) sizeof(T));
}

//? okl_divisor<
template <class T>
__int128 okl_divisor(const T value) {
  if (value == 0) okl_fail("host code or a loop bound divides by zero");
  return value;
}

//? okl_shift<
template <class T>
int okl_shift(const long count) {
  const long bits = 8 * sizeof(T);
  if (count >= 0 && count < bits) return (int) count;
  okl_fail("host code or a loop bound shifts a %ld-bit integer by %ld", bits, count);
}

//? + okl_checked(
template <class A, class B, class T = decltype(A() + B())>
T operator+(const A a, const okl_operand<B> b) { return okl_exact<T>((__int128) a + b.value); }

//? += okl_checked(
template <class A, class B>
A operator+=(A &a, const okl_operand<B> b) { return a = (A) (a + okl_checked(b.value)); }

//? - okl_checked(
template <class A, class B, class T = decltype(A() - B())>
T operator-(const A a, const okl_operand<B> b) { return okl_exact<T>((__int128) a - b.value); }

//? -= okl_checked(
template <class A, class B>
A operator-=(A &a, const okl_operand<B> b) { return a = (A) (a - okl_checked(b.value)); }

//? * okl_checked(
template <class A, class B, class T = decltype(A() * B())>
T operator*(const A a, const okl_operand<B> b) { return okl_exact<T>((__int128) a * b.value); }

//? *= okl_checked(
template <class A, class B>
A operator*=(A &a, const okl_operand<B> b) { return a = (A) (a * okl_checked(b.value)); }

//? / okl_checked(
template <class A, class B, class T = decltype(A() / B())>
T operator/(const A a, const okl_operand<B> b) { return okl_exact<T>((T) a / okl_divisor<T>(b.value)); }

//? /= okl_checked(
template <class A, class B>
A operator/=(A &a, const okl_operand<B> b) { return a = (A) (a / okl_checked(b.value)); }

//? % okl_checked(
template <class A, class B, class T = decltype(A() % B())>
T operator%(const A a, const okl_operand<B> b) { return (T) ((T) a % okl_divisor<T>(b.value)); }

//? %= okl_checked(
template <class A, class B>
A operator%=(A &a, const okl_operand<B> b) { return a = (A) (a % okl_checked(b.value)); }

//? << okl_checked(
template <class A, class B, class T = decltype(A() << B())>
T operator<<(const A a, const okl_operand<B> b) { return (T) ((unsigned long) a << okl_shift<T>(b.value)); }

//? <<= okl_checked(
template <class A, class B>
A operator<<=(A &a, const okl_operand<B> b) { return a = (A) (a << okl_checked(b.value)); }

//? >> okl_checked(
template <class A, class B, class T = decltype(A() >> B())>
T operator>>(const A a, const okl_operand<B> b) { return a >> okl_shift<T>(b.value); }

//? >>= okl_checked(
template <class A, class B>
A operator>>=(A &a, const okl_operand<B> b) { return a = (A) (a >> okl_checked(b.value)); }

//? okl_truncate<
template <class T>
T okl_truncate(const double value) {
  const bool is_signed = (T) -1 < 1;
  const double end = __builtin_ldexp(1, 8 * sizeof(T) - is_signed), whole = __builtin_trunc(value);
  if (whole >= (is_signed ? -end : 0) && whole < end) return (T) whole;
  okl_fail("host code or a loop bound converts a real number to an integer type that cannot hold it");
}

//? okl_real(
// `integer *= okl_real(x)` is `integer *= x`, or an error if the result does not fit. Likewise + - and /.
template <class T>
struct okl_real_operand {
  T value;
};
template <class T>
okl_real_operand<T> okl_real(const T value) { return {value}; }

//? += okl_real(
template <class A, class B>
A operator+=(A &a, const okl_real_operand<B> b) { return a = okl_truncate<A>(a + b.value); }

//? -= okl_real(
template <class A, class B>
A operator-=(A &a, const okl_real_operand<B> b) { return a = okl_truncate<A>(a - b.value); }

//? *= okl_real(
template <class A, class B>
A operator*=(A &a, const okl_real_operand<B> b) { return a = okl_truncate<A>(a * b.value); }

//? /= okl_real(
template <class A, class B>
A operator/=(A &a, const okl_real_operand<B> b) { return a = okl_truncate<A>(a / b.value); }

//? okl_holds(
// The result of a test, or false if C leaves that undefined.
template <class Test>
bool okl_holds(const Test &test) {
  try {
    return test();
  } catch (const okl_error &) {
    return false;
  }
}
