// Judges the accesses of an instrumented kernel. The driver compiles it once, after check.h and records.h.
//
// Blocks and positions run one after another. For each granule of memory that the kernel may write, three stamps
// stand for all of its readers, writers and atomic updaters so far: enough to tell whether an access races, but not
// with what. So a launch that has a race is run again from a copy of its arrays, watching for the other side.
//
// The first error ends a launch, except under `okl run`. There a stray access uses a decoy, and the launch goes on.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <unordered_map>
#include <vector>

namespace {

struct Stop {}; // Thrown through the kernel to end a launch.
// A loop that seeks a value among the zeros of a decoy would never end.
constexpr long MOST_ERRORS_IN_A_BLOCK = 1 << 25;

class Checker final : public okl_checker {
public:
  Checker() : okl_checker(), details(okl_most_objects) { clock = TICK; }

  const char *failure = nullptr; // Why the kernel itself stopped in the last launch, if it did.
  std::vector<Problems> met;     // For each site, what the last launch met there, even if that is muted.

  // Runs a launch, and gives what it found as JSON; or null if memory ran out.
  const char *run(const Launch &wanted) try {
    launch = wanted;
    shift = __builtin_ctzl(launch.granule);
    iterators = launch.attach(this);
    watched.clear();
    replaying = false;
    failure = nullptr;
    lay_out();
    copy_arrays(true);
    const Stamp began = clock;
    const bool finished = attempt();
    if (std::any_of(findings.begin(), findings.end(), [](const Finding &finding) { return finding.record; })) {
      watched.swap(findings);
      for (Finding &finding : watched) {
        Horizon &h = finding.horizon;
        for (Stamp *time : {&h.origin, &h.block, &h.barrier, &h.warp_barrier, &finding.side.stamp})
          *time += clock - began;
      }
      replaying = true;
      copy_arrays(false);
      if (!attempt() && finished && !launch.is_whole_program) watched.push_back(findings.back());
      watched.swap(findings);
    }
    text = "[";
    for (const Finding &finding : findings) text += (text.size() > 1 ? "," : "") + json(finding);
    return (text += "]").c_str();
  } catch (const std::bad_alloc &) {
    return nullptr;
  }

  // Most accesses are to one granule that is sound to use, and are settled here.
  void *access(const okl_word number, const long offset, const Stamp stamp, const long site, const okl_word shape,
               const void *value) override {
    const okl_object &object = objects[number];
    const okl_word address = (okl_word) object.start + offset, size = shape >> 32;
    const bool reads = (shape & 3) == okl_kind_read;
    if (!object.readers || size != (okl_word) launch.granule || address & (size - 1) || needs_judge ||
        (okl_word) offset >= object.quick_size || offset + size > object.quick_size || (shape & 3) > okl_kind_write)
      return judge(number, offset, stamp, site, shape, value);
    const Object &detail = details[number];
    const Horizon &horizon = horizons[detail.space];
    Stamp &readers = detail.records[address >> shift], &writers = at(&readers, WRITERS);
    const bool allowed = reads ? writers >= detail.declared : detail.writable && horizon.is_past(readers);
    if (!allowed || !horizon.is_past(writers)) return judge(number, offset, stamp, site, shape, value);
    if (!reads) writers = stamp | (readers >= horizon.origin ? AFTER_READ : 0);
    else if (horizon.is_past(readers)) readers = stamp;
    else if (readers >= horizon.block && readers != stamp) readers = stamp | okl_everyone;
    return (void *) address;
  }

  // The general form of `access`, for any size, kind and object. `shape` is what `okl_shape` in check.h packs.
  [[gnu::noinline]] void *judge(okl_word number, long offset, const Stamp stamp, const long site, const okl_word shape,
                                const void *value) {
    const okl_word size = shape >> 32, alignment = (unsigned) shape >> 8;
    const okl_kind kind = okl_kind(shape & 3);
    if (has_lost_element && okl_object_of((char *) okl_handle(number) + offset) == okl_no_element)
      return decoy(size, alignment);
    if (!objects[number].start) { // A plain address, or rubbish.
      const okl_word address = offset + (number << okl_offset_bits);
      if (!(number = object_at(address)))
        return divert(okl_stray, {0, (long) address, size, kind, stamp, site}, alignment);
      offset = address - (okl_word) objects[number].start;
    }
    const Object &object = details[number];
    const Access access = {number, offset, size, kind, stamp, site};
    if ((okl_word) offset > object.size || size > object.size - offset) return divert(okl_outside, access, alignment);
    char *const address = objects[number].start + offset;
    if (object.space == PRIVATE) {
      if (object.written) use_flags(object.written + offset, access, shape & 4);
      return address;
    }
    if ((okl_word) address & (alignment - 1)) return divert(okl_misaligned, access, alignment);
    if (kind != okl_kind_read && !object.writable) return divert(okl_read_only, access, alignment);
    // Every word must be blank, since one word of a wider value may be anything.
    if (object.has_blanks && kind != okl_kind_write && blanks_in(address, size) * sizeof BLANK == size)
      note(okl_unwritten, access);
    if (!object.records) return address;

    Stamp *const first = object.records + ((okl_word) address >> shift);
    Stamp *const last = object.records + (((okl_word) address + size - 1) >> shift);
    if (object.declared && kind != okl_kind_write) {
      long written = 0;
      for (Stamp *record = first; record <= last; ++record) written += at(record, WRITERS) >= object.declared;
      if (shape & 4 ? !written : written <= last - first) note(okl_unwritten, access);
    }
    const Horizon &horizon = horizons[object.space];
    for (Stamp *record = first; record <= last; ++record) {
      if (kind == okl_kind_read) read(record, horizon, access);
      else if (kind == okl_kind_atomic) update_atomically(record, horizon, access);
      else write(record, horizon, access, address, value);
      if (replaying) watch(record, access);
    }
    return address;
  }

  // The handle of a pointer that host code passed. It is taken to point into the nearest of the candidate arguments.
  okl_word argument(const okl_word address, const int *candidates, const int count) override {
    okl_word best = 0, least = -1;
    for (int at = 0; at < count && address; ++at) {
      const okl_word start = (okl_word) objects[candidates[at]].start, end = start + details[candidates[at]].size;
      const okl_word distance = address < start ? start - address : address < end ? 0 : address - end + 1;
      if (start && distance < least) best = candidates[at], least = distance;
    }
    return (okl_word) okl_handle(best) + (address - (okl_word) objects[best].start);
  }

  // The handle of a private variable. It gets an object when its address is first taken in a block.
  okl_word borrow(const void *start, const okl_word size, const int variable, unsigned char *written) override {
    okl_word &number = borrowed[(okl_word) start + (okl_word) okl_handle(variable)];
    if (!number) {
      if (object_count == okl_no_element) throw std::bad_alloc();
      number = object_count++;
      details[number].variable = variable;
      details[number].size = size;
    }
    details[number].written = written;
    objects[number] = {(char *) start, written ? 0 : size, nullptr};
    return (okl_word) okl_handle(number);
  }

  // A block has reached the declaration of a @shared variable.
  void declare(const int variable, const void *start) override {
    Object &object = details[variable];
    object.declared = clock += TICK;
    place(variable, (char *) start, object.first_record);
  }

  // An object was passed to code that we cannot see, which may have written all of it.
  void escape(const okl_word number) override {
    details[number].declared = 0;
    if (details[number].written) std::memset(details[number].written, 1, details[number].size);
  }

  bool is_argument(const okl_word number) override { return !number || details[number].space == GLOBAL; }

  void begin_block() override {
    errors_in_block = 0;
    clock += TICK;
    horizons[GLOBAL] = {horizons[GLOBAL].origin, clock, clock, clock};
    horizons[SHARED] = {clock, clock, clock, clock};
    if (object_count > okl_most_objects / 4) forget_from(launch.variable_count + 1);
  }

  // Notes the first position that reaches a barrier, and the first that does not. To have both is an error.
  void roll_call(const bool present, const long site) override {
    if (roll[present].kind < 0) roll[present] = side(okl_kind_read, site, 0);
  }

  void barrier(const bool shared, const bool global, const bool warp) override {
    if (roll[true].kind >= 0 && roll[false].kind >= 0) {
      if (is_new(okl_divergent, roll[true].site)) findings.push_back({okl_divergent, 0, 0, 0, roll[true], roll[false]});
      stop_unless_survivable(okl_divergent);
    }
    roll[true].kind = roll[false].kind = -1;
    clock += TICK;
    if (shared) (warp ? horizons[SHARED].warp_barrier : horizons[SHARED].barrier) = clock;
    if (global) (warp ? horizons[GLOBAL].warp_barrier : horizons[GLOBAL].barrier) = clock;
  }

  bool is_inside(const okl_index *indices, const int count, const bool is_open, const long caller) override {
    __int128 distance = 0, elements = 1;
    for (int at = 0; at < count; ++at)
      distance = distance * indices[at].length + indices[at].value, elements *= indices[at].length;
    const bool inside = is_open || !elements || (0 <= distance && distance < elements);
    while (!indices->length || (okl_word) indices->value < (okl_word) indices->length) ++indices;
    has_lost_element |= !inside;
    report(inside ? okl_across_rows : okl_subscript_outside, caller | indices->site, 0, indices->value, 0);
    return inside;
  }

  void *decoy(const okl_word size, const okl_word alignment) override { return decoys.zeroed(size, alignment); }

  void report(const okl_problem problem, const long site, const int variable, const long offset,
              const okl_word size) override {
    if (is_new(problem, site)) findings.push_back({problem, variable, offset, size, side(okl_kind_read, site, 0), {}});
    stop_unless_survivable(problem);
  }

private:
  Launch launch = {};
  int shift = 0; // The base-two logarithm of a granule's bytes.
  const long *iterators = nullptr;
  std::vector<Object> details;
  okl_word object_count = 1;
  std::unordered_map<okl_word, okl_word> borrowed;
  Horizon horizons[2] = {};
  bool has_atomics = false;
  bool needs_judge = false; // Whether there are atomics or warp barriers, which the quick way in `access` ignores.
  Side roll[2]; // By whether the position reached the barrier.
  // The pool serves launch after launch without being cleared, since older stamps count for nothing.
  std::unique_ptr<Stamp, decltype(&std::free)> pool = {nullptr, &std::free};
  okl_word plane_size = 0;
  std::vector<char> saved; // The arrays as they were before the launch, for a second run.
  Decoys decoys;
  bool has_lost_element = false; // Whether the kernel has been given a handle of `okl_no_element`.
  long errors_in_block = 0;
  std::vector<Finding> findings;
  std::vector<Finding> watched; // In a second run, the first run's findings, whose other sides are sought.
  std::string text;

  // Accesses

  Stamp &at(Stamp *record, const Plane plane) const { return record[plane * plane_size]; }

  // A stamp that stands for two accesses: whatever races with either of them races with it.
  Stamp merged(const Stamp earlier, const Stamp now, const Horizon &horizon) const {
    if (!horizon.races(earlier, now)) return now;
    if (earlier < horizon.block) return earlier;
    return now | (launch.has_warp_barriers && Horizon::same_warp(earlier, now) ? LANES : okl_everyone);
  }

  // Reports a race if the access is not ordered with those of one plane.
  void forbid(Stamp *record, const Plane plane, const Horizon &horizon, const Access &access) {
    if (horizon.races(at(record, plane), access.stamp)) note(okl_race, access, record, plane);
  }

  void read(Stamp *record, const Horizon &horizon, const Access &access) {
    if (has_atomics) forbid(record, UPDATERS, horizon, access);
    if (const Stamp writers = at(record, WRITERS); horizon.races(writers, access.stamp)) {
      // Where racing writers agree, it is enough to come after one of them.
      const Stamp last = at(record, LAST_WRITER);
      if (last / TICK < writers / TICK || horizon.races(last, access.stamp)) note(okl_race, access, record, WRITERS);
    }
    at(record, READERS) = merged(at(record, READERS), access.stamp, horizon);
  }

  void update_atomically(Stamp *record, const Horizon &horizon, const Access &access) {
    has_atomics = needs_judge = true;
    forbid(record, WRITERS, horizon, access);
    forbid(record, READERS, horizon, access);
    at(record, UPDATERS) = merged(at(record, UPDATERS), access.stamp, horizon);
  }

  void write(Stamp *record, const Horizon &horizon, const Access &access, const char *address, const void *value) {
    if (has_atomics) forbid(record, UPDATERS, horizon, access);
    Stamp &writers = at(record, WRITERS);
    if (!horizon.races(writers, access.stamp)) {
      forbid(record, READERS, horizon, access);
      const bool was_read = access.kind == okl_kind_update || at(record, READERS) >= horizon.origin;
      writers = access.stamp | (was_read ? AFTER_READ : 0);
      return;
    }
    if (!value || std::memcmp(address, value, access.size)) note(okl_race, access, record, WRITERS);
    else if (writers & AFTER_READ && horizon.races(at(record, READERS), access.stamp))
      note(okl_race, access, record, READERS);
    else note(okl_same_value, access, record, WRITERS);
    writers = merged(writers, access.stamp, horizon) | (writers & AFTER_READ);
    at(record, LAST_WRITER) = access.stamp;
  }

  // Sets or tests the flags of an @exclusive variable's written bytes. A struct may be read when partly written.
  void use_flags(unsigned char *flags, const Access &access, const bool aggregate) {
    if (access.kind == okl_kind_write) std::memset(flags, 1, access.size);
    else if (aggregate ? !std::memchr(flags, 1, access.size) : !!std::memchr(flags, 0, access.size))
      note(okl_unwritten, access);
  }

  // Findings

  Side side(const int kind, const long site, const Stamp stamp) const {
    return {kind, site, stamp, std::vector<long>(iterators, iterators + launch.iterator_count)};
  }

  // Counts a problem as met at a site, and says whether it has yet to be reported there.
  bool is_new(const okl_problem problem, const long site) {
    const Problems known = met[(int) site] | launch.muted[(int) site];
    met[(int) site] |= only(problem);
    return !(known & only(problem));
  }

  void stop_unless_survivable(const okl_problem problem) {
    if (only(problem) & WARNINGS) return;
    if (!launch.is_whole_program) throw Stop();
    if (problem == okl_race || problem == okl_unwritten || ++errors_in_block < MOST_ERRORS_IN_A_BLOCK) return;
    failure = "one block makes errors without end, so the check cannot go on";
    throw Stop();
  }

  // `record` and `plane` say where the other side of a race has left its stamp.
  [[gnu::cold, gnu::noinline]] void note(const okl_problem problem, const Access access, const Stamp *record = nullptr,
                                         const Plane plane = READERS) {
    if (const Object &object = details[access.object]; is_new(problem, access.site)) {
      findings.push_back({problem, object.variable, access.offset, object.size,
                          side(access.kind, access.site, access.stamp), {}, record, plane,
                          record ? horizons[object.space] : Horizon{}});
    }
    stop_unless_survivable(problem);
  }

  // Reports an access that must not be carried out, and gives the address to use in its place.
  void *divert(const okl_problem problem, const Access access, const okl_word alignment) {
    note(problem, access);
    return decoy(access.size, alignment);
  }

  // In the second run, keep the latest access that matches each race which has yet to recur.
  [[gnu::noinline]] void watch(const Stamp *record, const Access access) {
    const int plane = access.kind == okl_kind_update ? int(WRITERS) : int(access.kind);
    for (okl_word at = findings.size(); at < watched.size(); ++at) {
      Finding &finding = watched[at];
      if (finding.record == record && finding.plane == plane && finding.horizon.races(access.stamp, finding.side.stamp))
        finding.other = side(access.kind, access.site, access.stamp);
    }
  }

  // Objects. Variable n is object n, and private variables get further objects as they are borrowed.

  okl_word object_at(const okl_word address) const {
    const auto holds = [&](const okl_word number) {
      return objects[number].start && address - (okl_word) objects[number].start < details[number].size;
    };
    okl_word number = object_count - 1; // The newest first, since private variables take over each other's places.
    while (number && !holds(number)) --number;
    return number;
  }

  void forget_from(const okl_word first) {
    for (okl_word number = first; number < object_count; ++number) objects[number] = {}, details[number] = {};
    object_count = first;
    borrowed.clear();
  }

  // Gives a variable its address, and its records in the pool, which are then indexed by that address.
  void place(const int variable, char *start, const okl_word first_record) {
    Stamp *records = (Stamp *) ((okl_word) (pool.get() + first_record) - ((okl_word) start >> shift) * sizeof(Stamp));
    details[variable].records = records;
    objects[variable] = {start, replaying ? 0 : details[variable].size, records};
  }

  // Makes a launch's objects. Arguments that overlap share their records, and those that nothing may write have none.
  void lay_out() {
    forget_from(1);
    object_count = launch.variable_count + 1;
    std::vector<int> arguments, tracked;
    okl_word used = 0;
    for (int number = 1; number <= launch.variable_count; ++number) {
      const Variable &variable = launch.variables[number - 1];
      if (variable.space == PRIVATE) continue;
      details[number] = {Space(variable.space), number, variable.size, variable.written != 0, nullptr, used};
      objects[number] = {variable.start, variable.start ? variable.size : 0, nullptr};
      if (variable.space == SHARED) used += (variable.size >> shift) + 1;
      else if (variable.size) arguments.push_back(number);
    }
    const auto first = [&](const int number) { return (okl_word) objects[number].start >> shift; };
    const auto end = [&](const int number) {
      return (((okl_word) objects[number].start + details[number].size - 1) >> shift) + 1;
    };
    std::sort(arguments.begin(), arguments.end(), [&](const int a, const int b) { return first(a) < first(b); });
    for (auto from = arguments.begin(), to = from; from != arguments.end(); from = to) {
      okl_word reach = end(*from);
      bool written = false;
      for (; to != arguments.end() && first(*to) < reach; ++to)
        reach = std::max(reach, end(*to)), written |= details[*to].writable;
      if (!written) continue;
      for (auto each = from; each != to; ++each) details[*each].first_record = used + first(*each) - first(*from);
      tracked.insert(tracked.end(), from, to);
      used += reach - first(*from);
    }
    if (used > plane_size) {
      pool.reset();
      plane_size = 0;
      pool.reset((Stamp *) std::calloc(used + 128, PLANES * sizeof(Stamp)));
      if (!pool) throw std::bad_alloc();
      plane_size = (used | 63) + 9; // Planes that are not a power of two apart spare the caches.
    }
    for (const int number : tracked) place(number, objects[number].start, details[number].first_record);
    for (const int number : arguments) {
      details[number].has_blanks = launch.is_whole_program && blanks_in(objects[number].start, details[number].size);
      if (details[number].has_blanks) objects[number].quick_size = 0;
    }
  }

  // Saves the arrays that the kernel may write, or else restores them.
  void copy_arrays(const bool save) {
    okl_word used = 0;
    for (int number = 1; number <= launch.variable_count; ++number) {
      const Object &object = details[number];
      if (object.space != GLOBAL || !object.records) continue;
      if (!save) objects[number].quick_size = 0;
      if (!object.writable) continue;
      if (saved.size() < used + object.size) saved.resize(used + object.size);
      char *const array = objects[number].start, *const copy = saved.data() + used;
      std::memcpy(save ? copy : array, save ? array : copy, object.size);
      used += object.size;
    }
  }

  // Runs the kernel once, and says whether it returned without being stopped by a finding.
  bool attempt() {
    findings.clear();
    met.assign(launch.site_count, 0);
    forget_from(launch.variable_count + 1);
    horizons[GLOBAL].origin = clock += TICK;
    has_atomics = has_lost_element = false;
    needs_judge = launch.has_warp_barriers;
    roll[true].kind = roll[false].kind = -1;
    try {
      const char *const reason = launch.kernel(launch.arguments);
      if (!replaying) failure = reason;
    } catch (const Stop &) {
      return false;
    }
    return true;
  }
};

} // namespace

extern "C" void *okl_checker_new() { return new (std::nothrow) Checker(); }
extern "C" void okl_checker_delete(void *checker) { delete (Checker *) checker; }
extern "C" const char *okl_checker_failure(void *checker) { return ((Checker *) checker)->failure; }
extern "C" const char *okl_checker_run(void *checker, const void *launch) {
  return ((Checker *) checker)->run(*(const Launch *) launch);
}
