// Lets one of many ranks work on an entry while the others wait, by the rules of okl_py/storage/claims.py.
//
// The lock is a POSIX record lock on a file in the entry's folder, so no child inherits it and it ends with its process.
// A rank goes on without it where the file system has no locks, and if the holder is stopped or seems to be hung.

namespace {

class Claim {
public:
  explicit Claim(const string &folder) : key(getpid(), folder) {
    const auto deadline = std::chrono::steady_clock::now() + PATIENCE;
    while (must_wait() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(PAUSE);
  }
  ~Claim() {
    if (!file) return;
    file.reset();
    const std::lock_guard guard(table().lock);
    table().open.erase(key);
  }

private:
  static constexpr std::chrono::seconds PATIENCE{120};
  static constexpr std::chrono::milliseconds PAUSE{20};
  typedef std::pair<pid_t, string> Key; // With the process in it, a forked child ignores its parent's rows.

  // A record lock does not keep threads apart, and closing any descriptor of its file ends it. So only one thread at a
  // time has a folder's file open.
  struct Table {
    std::mutex lock;
    std::set<Key> open;
  };
  static Table &table() {
    static Table *const only = new Table;
    return *only;
  }

  const Key key;
  std::optional<Descriptor> file;

  bool must_wait() {
    if (!file) {
      if (const std::lock_guard guard(table().lock); !table().open.insert(key).second) return true;
      file.emplace(open((key.second + "okl-lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    }
    struct flock whole = {};
    whole.l_type = F_WRLCK;
    if (!fcntl(file->number, F_SETLK, &whole) || (errno != EACCES && errno != EAGAIN)) return false;
    return fcntl(file->number, F_GETLK, &whole) || !is_stopped(whole.l_pid);
  }

  static bool is_stopped(const pid_t process) {
    const string status = read_file("/proc/" + std::to_string(process) + "/stat").value_or("");
    const size_t name_end = status.rfind(") ");
    return name_end != string::npos && status[name_end + 2] == 'T';
  }
};

} // namespace
