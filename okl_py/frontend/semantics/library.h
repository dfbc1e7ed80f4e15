// The functions of C's library that some backend lacks, in OKL. library.py sets `T` for each call.

typedef unsigned char T;  // This tells the parser that it is a type.

// <string.h>

void *memcpy(T *to, const T *from, const size_t size) {
  for (size_t i = 0; i < size / sizeof(T); ++i) to[i] = from[i];
  return to;
}

void *memmove(T *to, const T *from, const size_t size) {
  // OpenCL compares pointers only within one kind of memory, so these are compared as numbers.
  if ((uintptr_t) to < (uintptr_t) from) {
    for (size_t i = 0; i < size / sizeof(T); ++i) to[i] = from[i];
  } else {
    for (size_t i = size / sizeof(T); i > 0; --i) to[i - 1] = from[i - 1];
  }
  return to;
}

void *memset(void *to, const int byte, const size_t size) {
  for (size_t i = 0; i < size; ++i) ((unsigned char *) to)[i] = byte;
  return to;
}

int memcmp(const void *left, const void *right, const size_t size) {
  for (size_t i = 0; i < size; ++i) {
    const int difference = ((const unsigned char *) left)[i] - ((const unsigned char *) right)[i];
    if (difference) return difference;
  }
  return 0;
}

void *memchr(const void *memory, const int byte, const size_t size) {
  for (size_t i = 0; i < size; ++i)
    if (((const unsigned char *) memory)[i] == (unsigned char) byte) return (unsigned char *) memory + i;
  return NULL;
}

size_t strnlen(const char *text, const size_t most) {
  size_t length = 0;
  while (length < most && text[length]) ++length;
  return length;
}

size_t strlen(const char *text) { return strnlen(text, SIZE_MAX); }

int strncmp(const char *left, const char *right, const size_t most) {
  for (size_t i = 0; i < most; ++i)
    if (left[i] != right[i] || !left[i]) return (unsigned char) left[i] - (unsigned char) right[i];
  return 0;
}

int strcmp(const char *left, const char *right) { return strncmp(left, right, SIZE_MAX); }

char *strcpy(char *to, const char *from) {
  for (size_t i = 0; (to[i] = from[i]); ++i) {}
  return to;
}

char *strncpy(char *to, const char *from, const size_t size) {
  const size_t length = strnlen(from, size);
  memset(to + length, 0, size - length);
  return memcpy(to, from, length);
}

char *strncat(char *to, const char *from, const size_t most) {
  char *end = to + strlen(to);
  const size_t length = strnlen(from, most);
  memcpy(end, from, length);
  end[length] = 0;
  return to;
}

char *strcat(char *to, const char *from) { return strncat(to, from, SIZE_MAX); }

char *strchr(const char *text, const int letter) { return memchr(text, letter, strlen(text) + 1); }

char *strrchr(const char *text, const int letter) {
  for (size_t i = strlen(text) + 1; i > 0; --i)
    if (text[i - 1] == (char) letter) return (char *) text + (i - 1);
  return NULL;
}

char *strstr(const char *text, const char *part) {
  const size_t length = strlen(part);
  for (; strncmp(text, part, length); ++text)
    if (!*text) return NULL;
  return (char *) text;
}

size_t strspn(const char *text, const char *letters) {
  size_t length = 0;
  while (text[length] && strchr(letters, text[length])) ++length;
  return length;
}

size_t strcspn(const char *text, const char *letters) {
  size_t length = 0;
  while (!strchr(letters, text[length])) ++length;
  return length;
}

char *strpbrk(const char *text, const char *letters) {
  text += strcspn(text, letters);
  if (!*text) return NULL;
  return (char *) text;
}

// <math.h>

int fpclassify(const T x) {
  if (!isfinite(x)) return isnan(x) ? FP_NAN : FP_INFINITE;
  const T smallest_normal = ldexp((T) 1, sizeof(T) == sizeof(float) ? FLT_MIN_EXP - 1 : DBL_MIN_EXP - 1);
  return x == 0 ? FP_ZERO : fabs(x) < smallest_normal ? FP_SUBNORMAL : FP_NORMAL;
}

bool isgreater(const T x, const T y) { return x > y; }
bool isgreaterequal(const T x, const T y) { return x >= y; }
bool isless(const T x, const T y) { return x < y; }
bool islessequal(const T x, const T y) { return x <= y; }
bool islessgreater(const T x, const T y) { return x < y || x > y; }
bool isunordered(const T x, const T y) { return isnan(x) || isnan(y); }
