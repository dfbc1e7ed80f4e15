// What checker.cpp keeps of a launch, and how it hands its findings to findings.py.

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

// A stamp says when an access was made, and by whom. Its low bits are a position in the block, or `okl_everyone` for
// several positions. Above them lie two flags, and then a clock, which ticks at each block and each barrier.
typedef okl_word Stamp;
constexpr Stamp LANES = 1 << 22;      // It stands for several positions of a warp. `okl_everyone` has this bit too.
constexpr Stamp AFTER_READ = 1 << 23; // In a stamp of writers: something has read an earlier value.
constexpr Stamp TICK = 1 << 24;       // One step of the clock.
constexpr okl_word WARP = 32;

// What a driver fills new memory with. As a float or a double it is all but zero, so the program can go on.
constexpr unsigned BLANK = 0x8005A5C3;

// A set of problems, with one bit for each.
typedef unsigned short Problems;
constexpr Problems only(const okl_problem problem) { return 1 << problem; }
constexpr Problems WARNINGS = only(okl_same_value) | only(okl_past_axis) | only(okl_across_rows);

enum Space { GLOBAL, SHARED, PRIVATE };
// A granule, the unit in which races are tracked, has one stamp in each plane. Those stamps are its record.
enum Plane { READERS = okl_kind_read, WRITERS = okl_kind_write, UPDATERS = okl_kind_atomic, LAST_WRITER, PLANES };

struct Variable { // An argument or a variable of the kernel, as driver.py packs it.
  long space;
  char *start;
  okl_word size;
  long written;
};

struct Launch { // A launch to check, as driver.py packs it.
  const char *(*kernel)(const void *); // Gives null, or why the kernel stopped.
  long *(*attach)(okl_checker *);
  const void *arguments;
  const Variable *variables;
  const Problems *muted; // For each site, what has been reported already.
  long variable_count, site_count, iterator_count, granule, has_warp_barriers;
  // Under `okl run`, new memory is filled with BLANK, and the kernel goes on after an error.
  long is_whole_program;
};

// The times that decide which earlier accesses to one space are ordered before the present.
struct Horizon {
  Stamp origin;                       // When the memory came to count: the launch's start, or the block's for @shared.
  Stamp block, barrier, warp_barrier; // When the present block began, and when it passed its last barriers.

  static bool same_warp(const Stamp a, const Stamp b) {
    return (a & okl_everyone) != okl_everyone && (b & okl_everyone) != okl_everyone && (a ^ b) % LANES < WARP;
  }

  // Whether an access is ordered before the present, whichever position made it.
  bool is_past(const Stamp earlier) const { return earlier < barrier && (earlier >= block || earlier < origin); }

  bool races(const Stamp earlier, const Stamp now) const {
    if (earlier < origin) return false;
    if (earlier < block) return true;
    if (earlier < barrier || !(((earlier ^ now) & okl_everyone) | (now & LANES))) return false;
    return earlier >= warp_barrier || !same_warp(earlier, now);
  }
};

// What the checker knows of an array or a variable, beside the `okl_object` that the kernel reads too.
struct Object {
  Space space = PRIVATE;
  int variable = 0;
  okl_word size = 0;
  bool writable = true;
  Stamp *records = nullptr;         // The first plane, indexed by address.
  okl_word first_record = 0;        // Where a @shared variable's records are in the pool.
  Stamp declared = 0;               // A @shared variable holds nothing that was written before this.
  unsigned char *written = nullptr; // The flags of an @exclusive variable.
  bool has_blanks = false;          // Whether an argument held any BLANK when the launch began.
};

// One access of a finding, with the values of the loops' iterators. A kind below zero stands for none.
struct Side {
  int kind = -1;
  long site = 0;
  Stamp stamp = 0;
  std::vector<long> iterators;
};

struct Finding {
  okl_problem problem;
  int variable;
  long offset;
  okl_word size;
  Side side, other;
  // What the other side of a race must match.
  const Stamp *record = nullptr;
  Plane plane = READERS;
  Horizon horizon = {};
};

struct Access {
  okl_word object;
  long offset;
  okl_word size;
  okl_kind kind;
  Stamp stamp;
  long site;
};

// The memory that stray accesses use, so that they harm nothing. A read from there gives zeros.
class Decoys {
public:
  // One expression may hold several decoys at once, so none is ever moved or freed.
  void *zeroed(const okl_word size, const okl_word alignment) {
    std::vector<char> &room = by_room[size + alignment];
    room.assign(size + alignment, 0);
    return room.data() + -(okl_word) room.data() % alignment;
  }

private:
  std::map<okl_word, std::vector<char>> by_room;
};

okl_word blanks_in(const char *start, const okl_word size) {
  okl_word count = 0;
  for (okl_word at = -(okl_word) start % sizeof BLANK; at + sizeof BLANK <= size; at += sizeof BLANK)
    count += !std::memcmp(start + at, &BLANK, sizeof BLANK);
  return count;
}

std::string json(const Side &side) {
  if (side.kind < 0) return "null";
  std::string text = "[" + std::to_string(side.kind) + "," + std::to_string(side.site) + ",[";
  for (const long value : side.iterators) text += (text.back() == '[' ? "" : ",") + std::to_string(value);
  return text + "]]";
}

std::string json(const Finding &finding) {
  std::string text = "[";
  for (const long number : {(long) finding.problem, (long) finding.variable, finding.offset, (long) finding.size})
    text += std::to_string(number) + ",";
  return text + json(finding.side) + "," + json(finding.other) + "]";
}

} // namespace
