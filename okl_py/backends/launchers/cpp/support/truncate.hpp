template <class T>
T okl_truncate(const double value) {
  const bool is_signed = (T) -1 < 1;
  const double end = __builtin_ldexp(1, 8 * sizeof(T) - is_signed), whole = __builtin_trunc(value);
  if (whole >= (is_signed ? -end : 0) && whole < end) return (T) whole;
  okl_fail("host code or a loop bound converts a real number to an integer type that cannot hold it");
}

// For `integer *= okl_real(x)` and its kin.
template <class T>
struct okl_real_operand {
  T value;
};

template <class T>
okl_real_operand<T> okl_real(const T value) { return {value}; }

#define OKL_OPERATOR(op)      \
  template <class A, class B> \
  A operator op##=(A &a, const okl_real_operand<B> b) { return a = okl_truncate<A>(a op b.value); }
OKL_OPERATOR(+)
OKL_OPERATOR(-)
OKL_OPERATOR(*)
OKL_OPERATOR(/)
#undef OKL_OPERATOR
