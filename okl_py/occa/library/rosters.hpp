// The contenders of each nest, and the thread that has them built while the program runs.
//
// okl_py/occa/searching.py builds them into the folder `okl-contest<symbol>` of the nest's entry, and names each in the
// file `listing` there as soon as it is ready. Of all the processes that share OCCA's cache, one at a time has the
// claim to run a worker. The others read the listings.

namespace {

struct Contender {
  string name;  // Its files are `<name>.host`, the library with its stand-in, and on a GPU `<name>.device`.
  string label; // Its row in a profile.
};

// How a server runs a search. okl_py/occa/worker.py reads the words.
const char *const IN_BUILD = "build", *const WHEN_IDLE = "idle", *const URGENTLY = "urgent";

// Contender `k` is `contenders[k - 1]`. One thread at a time appends to them, and launches only read, with no lock.
class Roster {
public:
  const string entry_folder, symbol, folder;

  std::atomic<int> ready{0};
  std::atomic<bool> is_closed{false};   // Whether no more contenders will become ready in this process.
  std::atomic<bool> is_complete{false}; // Whether the search has come to its end, so that there are no others.

  // What the background thread chooses by.
  std::atomic<bool> is_queued{false};
  std::atomic<bool> is_urgent{false};      // Whether the search is worth a core that the program could have used.
  std::atomic<long> recent_nanoseconds{0}; // The device's time for the nest, since that thread last looked.

  Roster(const string &entry_folder, const string &symbol)
      : entry_folder(entry_folder), symbol(symbol), folder(entry_folder + "okl-contest" + symbol + "/") {
    take_listed();
  }

  const Contender &operator[](const int number) const { return contenders[number - 1]; }

  // A listing is a field that is not empty if the search has ended, and then a name and a label for each contender.
  void take_listed() {
    const Fields listing = unpacked(read_file(folder + "listing").value_or(""));
    for (size_t at = 1; at + 1 < listing.size() && ready < MOST_CONTENDERS; at += 2) {
      const auto is_same = [&](const Contender &known) { return known.name == listing[at]; };
      if (std::any_of(contenders, contenders + ready, is_same)) continue;
      contenders[ready] = {listing[at], listing[at + 1]};
      ++ready;
    }
    if (!listing.empty() && !listing[0].empty()) is_complete = true, is_closed = true;
  }

  // Has a server build the contenders that are missing. The program is right without them, so a failure is only noted.
  // `meanwhile` is called now and then. It may break off the search, by throwing what is no `std::exception`.
  void search(Python &server, const Surroundings &surroundings, const char *pace, const Python::Chore &meanwhile) {
    const Fields arguments = {entry_folder, symbol, surroundings.current_folder, pace};
    try {
      take_listed();
      if (!is_closed && is_writable()) server.ask("search", arguments, surroundings, [&] { take_listed(), meanwhile(); });
    } catch (const std::exception &failure) {
      note(failure.what());
    }
    take_listed();
    is_closed = true;
  }

private:
  static constexpr int MOST_CONTENDERS = 32;
  Contender contenders[MOST_CONTENDERS];

  bool is_writable() const { return !faccessat(AT_FDCWD, entry_folder.c_str(), W_OK, AT_EACCESS); }

  void note(const string &problem) const try {
    write_file(entry_folder + "okl-search-problem", symbol + ": " + problem + "\n");
  } catch (const std::exception &) {}
};

// The queue of hot nests, and a thread that exists only while there are some.
//
// A program may stop using a nest, as one does that times versions of a kernel and keeps the best. So the next search
// is for the nest that is taking the most time at present, and one that takes none leaves the queue for a while.
// An urgent search goes before the others, and ends a worker that waits for idle cores.
class Searches {
public:
  void enqueue(Roster &roster) {
    const std::lock_guard guard(lock);
    if (roster.is_queued.exchange(true)) return;
    queue.push_back({&roster, std::make_shared<Surroundings>()});
    if (is_running) return;
    const BlockedSignals blocked; // They are for the program's own threads.
    pthread_t thread;
    is_running = !pthread_create(&thread, nullptr, [](void *self) { return ((Searches *) self)->run(), self; }, this);
    if (is_running) pthread_detach(thread);
  }

  // A forked child has no thread, and must not keep its parent's worker alive. It keeps the contenders that are ready.
  void disown() { worker.disown(); }

private:
  static constexpr std::chrono::milliseconds PAUSE{200};

  struct Wish {
    Roster *roster;
    std::shared_ptr<const Surroundings> surroundings;
  };

  struct Overtaken {};

  std::mutex lock;
  std::vector<Wish> queue;
  bool is_running = false, worker_gives_way = false;
  Python worker;

  void run() {
    for (std::vector<Wish> wishes; !(wishes = still_wanted()).empty();) try {
      // While others search, each reading of a listing has its pause, which spares a file system with many ranks on it.
      const auto urgent = std::find_if(wishes.begin(), wishes.end(), is_urgent);
      const bool has_searched = try_search(urgent == wishes.end() ? wishes.front() : *urgent);
      for (const Wish &wish : wishes) wish.roster->take_listed(), wish.roster->recent_nanoseconds = 0;
      std::this_thread::sleep_for(PAUSE * (has_searched ? 1 : wishes.size()));
    } catch (const Overtaken &) {
      worker.disown();
    }
  }

  static bool is_urgent(const Wish &wish) { return wish.roster->is_urgent && !wish.roster->is_closed; }

  void yield_to_urgent() {
    const std::lock_guard guard(lock);
    if (worker_gives_way && std::any_of(queue.begin(), queue.end(), is_urgent)) throw Overtaken();
  }

  // The queue, with the hottest nest first. If it is empty, the thread must end.
  std::vector<Wish> still_wanted() {
    const std::lock_guard guard(lock);
    std::multimap<long, Wish, std::greater<>> by_heat;
    for (const Wish &wish : std::exchange(queue, {})) {
      const long heat = wish.roster->recent_nanoseconds;
      if (heat && !wish.roster->is_closed) by_heat.emplace(heat, wish);
      else wish.roster->is_queued = false;
    }
    for (const auto &[heat, wish] : by_heat) queue.push_back(wish);
    is_running = !queue.empty();
    return queue;
  }

  bool try_search(const Wish &wish) {
    const string &entry = wish.roster->entry_folder;
    const Claim claim(entry.substr(0, entry.rfind('/', entry.size() - 2) + 1), std::chrono::seconds(0));
    if (!claim.is_granted) return false;
    const bool gives_way = !is_urgent(wish);
    if (std::exchange(worker_gives_way, gives_way) && !gives_way) worker.disown(); // It cannot raise its priority.
    wish.roster->search(worker, *wish.surroundings, gives_way ? WHEN_IDLE : URGENTLY, [&] { yield_to_urgent(); });
    return true;
  }
};

// It is never destroyed, since its thread may run until the process ends.
Searches &searches() {
  static Searches *only = (pthread_atfork(nullptr, nullptr, [] { only->disown(), only = new Searches; }), new Searches);
  return *only;
}

} // namespace
