// Complex numbers, in OKL. numbers.py sets `C` to the complex type of each use, and `T` to that of its parts.
// An infinite operand may give NaN where C's Annex G would recover an infinity.

typedef int C, T, Other;  // This tells the parser that they are types.
#define COMPLEX(real, imaginary) __builtin_complex(real, imaginary)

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

C multiply(const C a, const C b) {
  return COMPLEX(creal(a) * creal(b) - cimag(a) * cimag(b), creal(a) * cimag(b) + cimag(a) * creal(b));
}

// Smith's method, which squares nothing and so does not overflow early.
C divide(const C a, const C b) {
  const bool is_flat = fabs(creal(b)) >= fabs(cimag(b));
  const T large = is_flat ? creal(b) : cimag(b), small = is_flat ? cimag(b) : -creal(b);
  const T x = is_flat ? creal(a) : cimag(a), y = is_flat ? cimag(a) : -creal(a);
  const T ratio = small / (large == 0 ? 1 : large), scale = large + small * ratio;
  return COMPLEX((x + y * ratio) / scale, (y - x * ratio) / scale);
}

// <complex.h>

C conj(const C z) { return COMPLEX(creal(z), -cimag(z)); }
T cabs(const C z) { return hypot(creal(z), cimag(z)); }
T carg(const C z) { return atan2(cimag(z), creal(z)); }
C cproj(const C z) { return isinf(creal(z)) || isinf(cimag(z)) ? COMPLEX((T) INFINITY, copysign((T) 0, cimag(z))) : z; }

C cexp(const C z) {
  if (cimag(z) == 0) return COMPLEX(exp(creal(z)), cimag(z));
  return exp(creal(z)) * COMPLEX(cos(cimag(z)), sin(cimag(z)));
}

// Near the unit circle, the logarithm of the modulus is small and needs care.
C clog(const C z) {
  const T large = fmax(fabs(creal(z)), fabs(cimag(z))), small = fmin(fabs(creal(z)), fabs(cimag(z))), size = cabs(z);
  return COMPLEX(size > 0.75f && size < 1.5f ? log1p((large - 1) * (large + 1) + small * small) / 2 : log(size), carg(z));
}

C csqrt(const C z) {
  if (isinf(cimag(z))) return COMPLEX((T) INFINITY, cimag(z));
  if (z == 0) return COMPLEX((T) 0, cimag(z));
  const bool is_large = fmax(fabs(creal(z)), fabs(cimag(z))) > 1;
  const C scaled = z * (is_large ? 0.25f : 4.0f);
  const T root = sqrt((fabs(creal(scaled)) + cabs(scaled)) / 2) * (is_large ? 2.0f : 0.5f);
  const T other = fabs(cimag(z)) / root / 2;
  return creal(z) < 0 ? COMPLEX(other, copysign(root, cimag(z))) : COMPLEX(root, copysign(other, cimag(z)));
}

C cpow(const C z, const C power) {
  if (power == 0) return 1;
  return z == 0 && creal(power) > 0 ? (C) 0 : cexp(power * clog(z));
}

C csinh(const C z) { return COMPLEX(sinh(creal(z)) * cos(cimag(z)), cosh(creal(z)) * sin(cimag(z))); }
C ccosh(const C z) { return COMPLEX(cosh(creal(z)) * cos(cimag(z)), sinh(creal(z)) * sin(cimag(z))); }

// This and the inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions".
C ctanh(const C z) {
  const T x = creal(z), y = cimag(z);
  if (fabs(x) > (sizeof(T) == sizeof(float) ? 10 : 20))
    return COMPLEX(copysign((T) 1, x), 4 * sin(y) * cos(y) * exp(-2 * fabs(x)));
  const T t = tan(y), secant = 1 + t * t, s = sinh(x);
  return COMPLEX(secant * sqrt(1 + s * s) * s, t) / (1 + secant * s * s);
}

C casin(const C z) {
  const C a = csqrt(1 - z), b = csqrt(1 + z);
  return COMPLEX(atan2(creal(z), creal(a * b)), asinh(cimag(conj(a) * b)));
}

C cacos(const C z) {
  const C a = csqrt(1 - z), b = csqrt(1 + z);
  return COMPLEX(2 * atan2(creal(a), creal(b)), asinh(cimag(conj(b) * a)));
}

C cacosh(const C z) {
  const C a = csqrt(z - 1), b = csqrt(z + 1);
  return COMPLEX(asinh(creal(conj(a) * b)), 2 * atan2(cimag(a), creal(b)));
}

C catanh(const C z) {
  const T x = fabs(creal(z)), y = cimag(z), distance = hypot(1 - x, y);
  return COMPLEX(copysign(log1p(4 * (x / distance) / distance) / 4, creal(z)), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2);
}

C turned_left(const C z) { return COMPLEX(-cimag(z), creal(z)); }
C turned_right(const C z) { return COMPLEX(cimag(z), -creal(z)); }
C csin(const C z) { return turned_right(csinh(turned_left(z))); }
C ccos(const C z) { return ccosh(turned_left(z)); }
C ctan(const C z) { return turned_right(ctanh(turned_left(z))); }
C casinh(const C z) { return turned_right(casin(turned_left(z))); }
C catan(const C z) { return turned_right(catanh(turned_left(z))); }
