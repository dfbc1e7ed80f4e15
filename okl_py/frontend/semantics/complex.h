// Complex numbers, in OKL. numbers.py sets `C` to the complex type of each use, and `T` to that of its parts.
// Host code may call these too, so they use neither frexp nor ilogb, which the Python launcher lacks.

typedef int C, T, Other;  // This tells the parser that they are types.
#define COMPLEX(real, imaginary) __builtin_complex(real, imaginary)

#define BY_PRECISION(for_float, for_double) ((T) (sizeof(T) == sizeof(float) ? (for_float) : (for_double)))
#define EPSILON BY_PRECISION(0x1p-23, 0x1p-52)
#define GREATEST BY_PRECISION(FLT_MAX, DBL_MAX)
#define EXP_LIMIT BY_PRECISION(88, 709)  // The greatest integer whose exponential is finite.
#define HUGE_FACTOR BY_PRECISION(0x1p120, 0x1p1000)  // A power of two a little below the greatest number.
#define ROOT_OF_HUGE_FACTOR BY_PRECISION(0x1p60, 0x1p500)
#define LN2 ((T) M_LN2)

// Operators

T real_part(const C z) { return creal(z); }
T imaginary_part(const C z) { return cimag(z); }
C convert(const Other z) { return COMPLEX((T) creal(z), (T) cimag(z)); }
int equal(const C a, const C b) { return creal(a) == creal(b) && cimag(a) == cimag(b); }
C negate(const C z) { return COMPLEX(-creal(z), -cimag(z)); }
C add(const C a, const C b) { return COMPLEX(creal(a) + creal(b), cimag(a) + cimag(b)); }
C subtract(const C a, const C b) { return COMPLEX(creal(a) - creal(b), cimag(a) - cimag(b)); }
C add_real(const C z, const T x) { return COMPLEX(creal(z) + x, cimag(z)); }
C multiply_real(const C z, const T x) { return COMPLEX(creal(z) * x, cimag(z) * x); }
C divide_real(const C z, const T x) { return COMPLEX(creal(z) / x, cimag(z) / x); }

// This is the usual formula alone. To recover an infinity from two NaN parts, as C's optional Annex G does, would make
// every product on a CPU several times slower.
C multiply(const C a, const C b) {
  return COMPLEX(creal(a) * creal(b) - cimag(a) * cimag(b), creal(a) * cimag(b) + cimag(a) * creal(b));
}

// Smith's method, with two scalings by powers of two, which are exact. Infinite operands follow Annex G.
// Conditions are multiplied in as 0 or 1, since g++ turns `?:` between constants into branches and then does not
// vectorise the loop around the division.
C divide(const C a, const C b) {
  // Both operands are turned so that the divisor's larger part is its real one: (x + y i) / (large + small i).
  const bool is_flat = (fabs(creal(b)) >= fabs(cimag(b))) | (fabs(creal(b)) > GREATEST);
  const T large = is_flat ? creal(b) : cimag(b), other = is_flat ? cimag(b) : -creal(b);
  const T small = fabs(large) > GREATEST ? 0 : other;
  const T x = is_flat ? creal(a) : cimag(a), y = is_flat ? cimag(a) : -creal(a);

  // A ratio that would underflow is kept HUGE_FACTOR times too large, until it has met its other factor.
  const T is_lopsided = fabs(small) * HUGE_FACTOR < fabs(large);
  const T ratio = small * (1 + is_lopsided * HUGE_FACTOR) / (large + (T) (large == 0));
  const T correction = 1 - is_lopsided + is_lopsided * (1 / HUGE_FACTOR);

  // Both operands are raised so that no product underflows, or halved so that no sum overflows.
  const T size = fabs(x) + fabs(y) + fabs(large), is_halved = (size > HUGE_FACTOR) & (fabs(large) > 0.5f);
  const T factor = 1 + (T) (size < 1) * HUGE_FACTOR + (T) (size < ROOT_OF_HUGE_FACTOR) * ROOT_OF_HUGE_FACTOR - is_halved / 2;

  // An infinite dividend keeps only its direction, and that is divided by zero.
  const T x_direction = copysign((T) (fabs(x) > GREATEST), x), y_direction = copysign((T) (fabs(y) > GREATEST), y);
  const T is_finite = fabs(x_direction) + fabs(y_direction) == 0;
  const T u = (is_finite > 0 ? x : x_direction) * factor, v = (is_finite > 0 ? y : y_direction) * factor;
  const T scale = (large * factor + small * factor * ratio * correction) * is_finite;
  return COMPLEX((u + v * ratio * correction) / scale, (v - u * ratio * correction) / scale);
}

// Parts of several functions

T larger_part(const C z) { return fmax(fabs(creal(z)), fabs(cimag(z))); }
C turned_left(const C z) { return COMPLEX(-cimag(z), creal(z)); }
C turned_right(const C z) { return COMPLEX(cimag(z), -creal(z)); }

// This is z * factor * exp(x) for an x above EXP_LIMIT. A part of that may be finite although exp(x) is not.
C times_huge_exp(const C z, const T factor, const T x) {
  const T fourth_root = exp(fmin(x / 4, EXP_LIMIT));
  return z * fourth_root * (factor * fourth_root) * fourth_root * fourth_root;
}

// <complex.h>

C conj(const C z) { return COMPLEX(creal(z), -cimag(z)); }
T cabs(const C z) { return hypot(creal(z), cimag(z)); }
T carg(const C z) { return atan2(cimag(z), creal(z)); }
C cproj(const C z) { return isinf(creal(z)) || isinf(cimag(z)) ? COMPLEX((T) INFINITY, copysign((T) 0, cimag(z))) : z; }

// Here and below, `y - y` is the NaN that an infinite angle gives.
C cexp(const C z) {
  const T x = creal(z), y = cimag(z);
  if (y == 0) return COMPLEX(exp(x), y);
  if (isinf(x) && !isfinite(y)) return x < 0 ? (C) 0 : COMPLEX(x, y - y);
  const C direction = COMPLEX(cos(y), sin(y));
  return x > EXP_LIMIT ? times_huge_exp(direction, 1, x) : direction * exp(x);
}

// This is log(cabs(z)), also where the modulus would overflow, be subnormal, or round to 1.
T log_of_modulus(const C z) {
  const T large = larger_part(z);
  if (large > HUGE_FACTOR) return log(cabs(z / 2)) + LN2;
  if (large < 1 / HUGE_FACTOR) return log(cabs(z / EPSILON)) + log(EPSILON);
  const T size = cabs(z), small = fmin(fabs(creal(z)), fabs(cimag(z)));
  if (!(size > 0.75f && size < 1.5f)) return log(size);
  // The sum of the squares nearly cancels against 1, so their rounding errors count. Each square is made by fma, so
  // that no compiler fuses it with the sum that follows.
  const T p = fma(large, large, (T) 0), q = fma(small, small, (T) 0);
  const T excess = q < 0.25f ? (p - 1) + q : (p - 0.5f) + (q - 0.5f);
  return log1p(excess + fma(large, large, -p) + fma(small, small, -q)) / 2;
}

C clog(const C z) { return COMPLEX(log_of_modulus(z), carg(z)); }

C csqrt(const C z) {
  if (isinf(cimag(z))) return COMPLEX((T) INFINITY, cimag(z));
  if (z == 0) return COMPLEX((T) 0, cimag(z));
  const bool is_large = larger_part(z) > 1;
  const C scaled = z * (is_large ? 0.25f : 1 / (EPSILON * EPSILON));
  const T root = sqrt((fabs(creal(scaled)) + cabs(scaled)) / 2) * (is_large ? 2 : EPSILON);
  const T other = fabs(cimag(z)) / (2 * root);
  return creal(z) < 0 ? COMPLEX(other, copysign(root, cimag(z))) : COMPLEX(root, copysign(other, cimag(z)));
}

// A real power multiplies as a real number, so that an infinite logarithm does not meet a zero.
C cpow(const C z, const C power) {
  if (power == 0) return 1;
  if (z == 0 && creal(power) > 0) return 0;
  const C logarithm = clog(z);
  return cexp(cimag(power) == 0 ? logarithm * creal(power) : logarithm * power);
}

C csinh(const C z) {
  const T x = creal(z), y = cimag(z);
  if (y == 0) return COMPLEX(sinh(x), y);
  if (!isfinite(y) && (x == 0 || isinf(x))) return COMPLEX(x, y - y);
  const T cosine = cos(y), sine = sin(y);
  if (fabs(x) > EXP_LIMIT) return times_huge_exp(COMPLEX(copysign((T) 1, x) * cosine, sine), 0.5f, fabs(x));
  return COMPLEX(sinh(x) * cosine, cosh(x) * sine);
}

C ccosh(const C z) {
  const T x = creal(z), y = cimag(z);
  if (y == 0) return COMPLEX(cosh(x), copysign((T) 1, x) * y);
  if (!isfinite(y) && (x == 0 || isinf(x))) return x == 0 ? COMPLEX(y - y, x) : COMPLEX(fabs(x), y - y);
  const T cosine = cos(y), sine = sin(y);
  if (fabs(x) > EXP_LIMIT) return times_huge_exp(COMPLEX(cosine, copysign((T) 1, x) * sine), 0.5f, fabs(x));
  return COMPLEX(cosh(x) * cosine, sinh(x) * sine);
}

// This and the inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions". Beyond 1 / EPSILON,
// where his formulas may overflow, the first term of each inverse function's series at infinity is exact enough.
C ctanh(const C z) {
  const T x = creal(z), y = cimag(z);
  if (!isfinite(y)) return isinf(x) ? COMPLEX(copysign((T) 1, x), (T) 0) : COMPLEX(x == 0 ? x : y - y, y - y);
  if (fabs(x) > BY_PRECISION(10, 20)) return COMPLEX(copysign((T) 1, x), 4 * sin(y) * cos(y) * exp(-2 * fabs(x)));
  const T t = tan(y), secant = 1 + t * t, s = sinh(x);
  return COMPLEX(secant * sqrt(1 + s * s) * s, t) / (1 + secant * s * s);
}

C casin(const C z) {
  const T x = creal(z), y = cimag(z);
  if (fabs(x) + fabs(y) < EPSILON) return z;
  if (larger_part(z) > 1 / EPSILON) return COMPLEX(atan2(x, fabs(y)), copysign(log_of_modulus(z) + LN2, y));
  const C a = csqrt(1 - z), b = csqrt(1 + z);
  return COMPLEX(atan2(x, creal(a * b)), asinh(cimag(conj(a) * b)));
}

C cacos(const C z) {
  const T x = creal(z), y = cimag(z);
  if (fabs(x) + fabs(y) < EPSILON) return COMPLEX((T) M_PI_2 - x, -y);
  if (larger_part(z) > 1 / EPSILON) return COMPLEX(atan2(fabs(y), x), copysign(log_of_modulus(z) + LN2, -y));
  const C a = csqrt(1 - z), b = csqrt(1 + z);
  return COMPLEX(2 * atan2(creal(a), creal(b)), asinh(cimag(conj(b) * a)));
}

C cacosh(const C z) {
  const C angle = cacos(z);
  return COMPLEX(fabs(cimag(angle)), copysign(creal(angle), cimag(z)));
}

C catanh(const C z) {
  const T x = fabs(creal(z)), y = cimag(z);
  if (larger_part(z) > 1 / EPSILON)
    return COMPLEX(copysign(creal(1 / z), creal(z)), isnan(y) ? y : copysign((T) M_PI_2, y));
  const T distance = hypot(1 - x, y);  // This is from the pole at 1, and its square may underflow.
  const T real = distance < EPSILON ? (LN2 - log(distance)) / 2 : log1p(4 * x / distance / distance) / 4;
  return COMPLEX(copysign(real, creal(z)), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2);
}

C csin(const C z) { return turned_right(csinh(turned_left(z))); }
C ccos(const C z) { return ccosh(turned_left(z)); }
C ctan(const C z) { return turned_right(ctanh(turned_left(z))); }
C casinh(const C z) { return turned_right(casin(turned_left(z))); }
C catan(const C z) { return turned_right(catanh(turned_left(z))); }
