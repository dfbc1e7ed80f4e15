// What works on bits, in OKL. A dialect may print an instruction in the place of a body; see `Dialect.library`.

typedef int T;  // This tells the parser that it is a type.

// Counting. `T` is uint or ulong.

int popcount(const T x) {
  const T ones = ~(T) 0, pairs = x - (x >> 1 & ones / 3), nibbles = (pairs & ones / 5) + (pairs >> 2 & ones / 5);
  return ((nibbles + (nibbles >> 4)) & ones / 17) * (ones / 255) >> (8 * sizeof(T) - 8);
}

int clz(T x) {
  x |= x >> 1, x |= x >> 2, x |= x >> 4, x |= x >> 8, x |= x >> 16, x |= x >> 16 >> 16;
  return popcount(~x);
}

// Random numbers: Philox4x32-10, of Salmon, Moraes, Dror and Shaw's "Parallel Random Numbers: As Easy as 1, 2, 3".

uint4 philox(uint4 counter, uint2 key) {
  for (int step = 0; step < 10; ++step) {
    const ulong first = (ulong) 0xD2511F53U * counter.x, second = (ulong) 0xCD9E8D57U * counter.z;
    counter = make_uint4(second >> 32 ^ counter.y ^ key.x, second, first >> 32 ^ counter.w ^ key.y, first);
    key.x += 0x9E3779B9U;
    key.y += 0xBB67AE85U;
  }
  return counter;
}

uint4 random_words(const ulong seed, const ulong index, const ulong stream) {
  return philox(make_uint4(index, index >> 32, stream, stream >> 32), make_uint2(seed, seed >> 32));
}

double fraction(const uint high, const uint low) { return (((ulong) high << 32 | low) >> 11) * 0x1p-53; }
float fractionf(const uint word) { return (word >> 8) * 0x1p-24f; }

double random(const ulong seed, const ulong index, const ulong stream) {
  const uint4 words = random_words(seed, index, stream);
  return fraction(words.x, words.y);
}

float randomf(const ulong seed, const ulong index, const ulong stream) {
  return fractionf(random_words(seed, index, stream).x);
}

// The Box-Muller transform.
double normal(const ulong seed, const ulong index, const ulong stream) {
  const uint4 words = random_words(seed, index, stream);
  return sqrt(-2 * log(1 - fraction(words.x, words.y))) * cospi(2 * fraction(words.z, words.w));
}

float normalf(const ulong seed, const ulong index, const ulong stream) {
  const uint4 words = random_words(seed, index, stream);
  return sqrt(-2 * log(1 - fractionf(words.x))) * cospi(2 * fractionf(words.z));
}

// Numbers of two bytes. Masks stand for branches, so that a CPU's compiler vectorises these.

uint bits_of(const float x) {
  const union float_as_bits { float value; uint bits; } both = {x};
  return both.bits;
}

float float_of(const uint bits) {
  const union bits_as_float { uint bits; float value; } both = {bits};
  return both.value;
}

float float16_value(const ushort bits) {
  const int size = bits & 0x7fff;
  const uint is_small = -(size < 0x400), usual = (size << 13) + 0x38000000 + (-(size >= 0x7c00) & 0x38000000);
  return float_of((uint) (bits & 0x8000) << 16 | (bits_of(size * 0x1p-24f) & is_small) | (usual & ~is_small));
}

ushort float16_bits(const float x) {
  const int size = bits_of(x) & 0x7fffffff, is_small = -(size < 0x38800000);
  const int small = bits_of(float_of(size) + 0.5f) - 0x3f000000;  // The sum rounds to a multiple of 2^-24.
  const int usual = min((size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00) | (size > 0x7f800000) << 9;
  return (bits_of(x) >> 16 & 0x8000) | (small & is_small) | (usual & ~is_small);
}

float bfloat16_value(const ushort bits) { return float_of((uint) bits << 16); }

ushort bfloat16_bits(const float x) {
  const uint bits = bits_of(x);
  return ((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// An inexact result has its last bit set, so that rounding it once more gives what rounding `x` would.
float rounded_to_odd(const double x) {
  const float nearest = x;
  const uint bits = bits_of(nearest), is_inexact = (nearest < x) | (nearest > x);
  return float_of((bits - (fabs((double) nearest) > fabs(x))) | is_inexact);
}
