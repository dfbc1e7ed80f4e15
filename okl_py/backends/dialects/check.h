// What an instrumented kernel calls. passes/instrument.py puts the calls in, and the driver's checker.cpp answers them.
//
// Every pointer in such a kernel is a handle: the number of an object in its top 16 bits, plus an offset. Arithmetic,
// casts, structs and calls thus carry a pointer's origin along. Object 0 stands for plain addresses, null among them.

typedef unsigned long okl_word;
#define OKL_INLINE static inline __attribute__((always_inline))

constexpr int okl_offset_bits = 48;
constexpr okl_word okl_most_objects = 1 << 16;
// The last object stands for an element outside its array, which has been reported, and is never accessed.
constexpr okl_word okl_no_element = okl_most_objects - 1;
// A stamp says who made an access and when: a position in the block, below a clock that ticks at each barrier.
constexpr okl_word okl_everyone = (1 << 23) - 1;

enum okl_kind { okl_kind_read, okl_kind_write, okl_kind_atomic, okl_kind_update };
enum okl_problem {
  okl_outside, okl_subscript_outside, okl_stray, okl_misaligned, okl_read_only, okl_unwritten,
  okl_race, okl_same_value, okl_divergent, okl_zero_divisor, okl_quotient_overflow, okl_past_axis, okl_across_rows
};

struct okl_object {
  char *start;
  okl_word quick_size;     // Zero sends every read to the checker.
  const okl_word *readers; // A stamp for each granule, indexed by address; null if nothing can race.
};

// One subscript of an array. The length is zero if the array's type does not have it.
struct okl_index {
  long value, length, site;
};

struct okl_checker {
  okl_object objects[okl_most_objects];
  okl_word clock;
  bool replaying;

  // Gives the address of an access that is sound. `value` is what a write will store, if that is known.
  virtual void *access(okl_word object, long offset, okl_word stamp, long site, okl_word shape, const void *value) = 0;
  virtual okl_word argument(okl_word address, const int *candidates, int count) = 0;
  virtual okl_word borrow(const void *start, okl_word size, int variable, unsigned char *written) = 0;
  virtual void declare(int variable, const void *start) = 0;
  virtual void escape(okl_word object) = 0;
  virtual bool is_argument(okl_word object) = 0;
  virtual void begin_block() = 0;
  virtual void roll_call(bool present, long site) = 0;
  virtual void barrier(bool shared, bool global, bool warp) = 0;
  // Whether subscripts, of which one is outside its own dimension, still name an element of their array. An array
  // that `is_open` is a row of something larger, which is judged when it is accessed.
  virtual bool is_inside(const okl_index *indices, int count, bool is_open, long caller) = 0;
  // Zeroed memory that takes the place of the target of a stray access.
  virtual void *decoy(okl_word size, okl_word alignment) = 0;
  // Notes a problem. If that ends the launch, this does not return.
  virtual void report(okl_problem problem, long site, int variable, long offset, okl_word size) = 0;
};

OKL_INLINE okl_word okl_object_of(const volatile void *handle) {
  return ((okl_word) handle + (1UL << (okl_offset_bits - 1))) >> okl_offset_bits;
}
OKL_INLINE long okl_offset_of(const volatile void *handle, const okl_word object) {
  return (okl_word) handle - (object << okl_offset_bits);
}
OKL_INLINE void *okl_handle(const okl_word object) { return (void *) (object << okl_offset_bits); }

// What an access is, in one word.
constexpr okl_word okl_shape(const okl_kind kind, const okl_word size, const okl_word alignment, const bool aggregate) {
  return size << 32 | alignment << 8 | aggregate << 2 | kind;
}

#ifndef OKL_CHECKER
static okl_checker *okl_check;
extern "C" long *okl_attach(okl_checker *checker) {
  okl_check = checker;
  return okl_iterators;
}

template <class T> struct okl_same { typedef T type; };
template <class T> constexpr bool okl_is_aggregate = __is_class(T) || __is_union(T);

// The running iteration. `granule` is the size of the smallest write, and so the unit in which races are tracked.
template <okl_word granule> struct okl_thread {
  okl_word stamp;
  long caller; // In a helper, the site of the kernel's call, in the upper half.
  okl_thread() = default;
  explicit okl_thread(const long position) : stamp(okl_check->clock | (position & okl_everyone)), caller(0) {}
};
template <class Thread> OKL_INLINE Thread okl_calling(Thread thread, const long site) {
  thread.caller = site << 32;
  return thread;
}

// Pointers

template <class T, class... Number> static T *okl_argument(T *address, const Number... variables) {
  const int candidates[] = {variables..., 0};
  return (T *) okl_check->argument((okl_word) address, candidates, sizeof...(variables));
}
template <class T> OKL_INLINE T *okl_borrow(T *object, const int variable, unsigned char *written = nullptr) {
  return (T *) okl_check->borrow((const void *) object, sizeof(T), variable, written);
}
template <class T> OKL_INLINE T *okl_address(T *handle) {
  const okl_word object = okl_object_of(handle);
  return (T *) ((okl_word) okl_check->objects[object].start + okl_offset_of(handle, object));
}
template <class T> OKL_INLINE T *okl_escape(T *handle) {
  okl_check->escape(okl_object_of(handle));
  return okl_address(handle);
}

// Accesses through a handle. `base`, unless null, is the pointer that it was derived from.

template <okl_kind kind, class T, class Thread>
OKL_INLINE T *okl_access(const volatile void *base, T *handle, const Thread me, const long site, const void *value) {
  const okl_word object = okl_object_of(base ? base : handle);
  constexpr okl_word shape = okl_shape(kind, sizeof(T), alignof(T), okl_is_aggregate<T>);
  return (T *) okl_check->access(object, okl_offset_of(handle, object), me.stamp, me.caller | site, shape, value);
}

template <class T, okl_word granule>
OKL_INLINE T *okl_read(const volatile void *base, T *handle, const okl_thread<granule> me, const long site) {
  const okl_word number = okl_object_of(base ? base : handle), offset = okl_offset_of(handle, number);
  const okl_object &object = okl_check->objects[number];
  const okl_word address = (okl_word) object.start + offset;
  bool quick = offset < object.quick_size && offset + sizeof(T) <= object.quick_size && address % alignof(T) == 0;
  if (quick && object.readers) { // One more reader since the barrier adds nothing to several.
    quick = sizeof(T) <= 2 * granule && (sizeof(T) == alignof(T) || alignof(T) >= granule) &&
            object.readers[address / granule] == (me.stamp | okl_everyone) &&
            (sizeof(T) <= granule || object.readers[address / granule + 1] == (me.stamp | okl_everyone));
  }
  return __builtin_expect(quick, 1) ? (T *) address : okl_access<okl_kind_read>(base, handle, me, site, nullptr);
}
template <class T, class Thread>
OKL_INLINE T *okl_write(const volatile void *base, T *handle, const Thread me, const long site) {
  return okl_access<okl_kind_write>(base, handle, me, site, nullptr);
}
template <class T, class Thread>
OKL_INLINE T *okl_update(const volatile void *base, T *handle, const Thread me, const long site) {
  return okl_access<okl_kind_update>(base, handle, me, site, nullptr);
}
template <class T, class Thread>
OKL_INLINE T *okl_atomic(const volatile void *base, T *handle, const Thread me, const long site) {
  return okl_access<okl_kind_atomic>(base, handle, me, site, nullptr);
}

// `pointers` are offsets into the value. A handle means nothing after the launch, so an argument gets addresses.
template <class T, class Thread, class... Offset>
OKL_INLINE T okl_store(const volatile void *base, volatile T *handle, const Thread me, const long site,
                       const typename okl_same<T>::type value, const Offset... pointers) {
  T stored = value;
  if (sizeof...(pointers) && okl_check->is_argument(okl_object_of(handle)))
    ((*(void **) ((char *) &stored + pointers) = okl_address(*(void **) ((char *) &stored + pointers))), ...);
  *okl_access<okl_kind_write>(base, (T *) handle, me, site, &stored) = stored;
  return value;
}

// Accesses that name an @exclusive variable, which has a flag in `written` for each byte.
// A part that is outside the whole is a decoy.

template <class T, class Whole> OKL_INLINE T *okl_fill(T *part, Whole *whole, unsigned char *written) {
  const okl_word offset = (okl_word) part - (okl_word) whole;
  if (offset < sizeof(Whole)) __builtin_memset(written + offset, 1, sizeof(T));
  return part;
}
template <class T, class Whole, class Thread>
OKL_INLINE T *okl_filled(T *part, Whole *whole, const unsigned char *written, const int variable, const Thread me,
                         const long site) {
  const okl_word offset = (okl_word) part - (okl_word) whole;
  if (offset >= sizeof(Whole)) return part;
  bool sound;
  if constexpr (okl_is_aggregate<T>) sound = __builtin_memchr(written + offset, 1, sizeof(T));
  else sound = !__builtin_memcmp(written + offset, "\1\1\1\1\1\1\1\1", sizeof(T));
  if (!sound) okl_check->report(okl_unwritten, me.caller | site, variable, offset, 0);
  return part;
}

// Subscripts and arithmetic

OKL_INLINE okl_index okl_subscript(const long value, const long length, const long site) {
  return {value, length, site};
}

// How an array is reached: as a private variable, through a handle, or as the row that a handle points to.
enum okl_reach { okl_reach_private, okl_reach_handle, okl_reach_row };

// The element `a[i][j]`, given `&a[0][0]` and both subscripts. It is found by its distance from the first element, so
// a subscript may run on into other rows.
template <class T, class Thread, class... Index>
OKL_INLINE T *okl_element(T *first, const int reach, const Thread me, const Index... index) {
  okl_word distance = 0;
  ((distance = distance * index.length + index.value), ...);
  if (__builtin_expect(((index.length && (okl_word) index.value >= (okl_word) index.length) || ...), 0)) {
    const okl_index indices[] = {index...};
    if (!okl_check->is_inside(indices, sizeof...(index), reach == okl_reach_row, me.caller))
      return (T *) (reach == okl_reach_private ? okl_check->decoy(sizeof(T), alignof(T)) : okl_handle(okl_no_element));
  }
  return first + (long) distance;
}

template <class I, class S, class R, class Thread>
OKL_INLINE auto okl_axis(const I index, const S size, const R rest, const Thread me, const long site) {
  if ((okl_word) index >= (okl_word) size) okl_check->report(okl_past_axis, me.caller | site, 0, index, size);
  return index + size * rest;
}

template <class U> struct okl_checked_divisor {
  U value;
  long site;
  // If the launch goes on after a fault, the dividend is divided by one.
  template <class T> U of(const T dividend) const {
    typedef decltype(dividend / value) Quotient;
    if (!value) return okl_check->report(okl_zero_divisor, site, 0, 0, 0), U(1);
    if (Quotient(-1) < 0 && Quotient(value) == Quotient(-1) && dividend == Quotient(1UL << (8 * sizeof(Quotient) - 1)))
      return okl_check->report(okl_quotient_overflow, site, 0, dividend, 0), U(1);
    return value;
  }
};
template <class U, class Thread>
OKL_INLINE okl_checked_divisor<U> okl_divisor(const U value, const Thread me, const long site) {
  return {value, me.caller | site};
}
template <class T, class U> OKL_INLINE auto operator/(const T a, const okl_checked_divisor<U> b) { return a / b.of(a); }
template <class T, class U> OKL_INLINE auto operator%(const T a, const okl_checked_divisor<U> b) { return a % b.of(a); }
template <class T, class U> OKL_INLINE auto operator/=(T &a, const okl_checked_divisor<U> b) { return a = a / b; }
template <class T, class U> OKL_INLINE auto operator%=(T &a, const okl_checked_divisor<U> b) { return a = a % b; }

template <class... T> static int okl_printf(const char *format, const T... values) {
  return okl_check->replaying ? __builtin_snprintf(nullptr, 0, format, values...) : __builtin_printf(format, values...);
}
#endif
