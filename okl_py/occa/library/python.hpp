// Asks okl_py/occa/server.py, which is started at the first question and ends when it has been idle for a while.

namespace {

// What an answer may depend on besides the question, as it is when this is made.
struct Surroundings {
  const string first_folder = *occa::first_folder, current_folder = ::current_folder();
  Fields environment;

  Surroundings() {
    for (char **each = environ; each && *each; ++each) {
      if (std::strncmp(*each, "LD_PRELOAD=", 11)) environment.push_back(*each);
    }
  }
};

class Python {
public:
  typedef std::function<void()> Chore;

  // The question is answered in OCCA's first folder. `meanwhile` is called now and then until the answer comes,
  // by a caller that can do without one. `while_starting` is called once, if the question has to wait for a new server.
  Fields ask(const string &verb, const Fields &arguments, const Surroundings &surroundings = {},
             const Chore &meanwhile = nullptr, const Chore &while_starting = nullptr) {
    const std::lock_guard guard(lock);
    const string question = packed(
        {packed({OKL_IDENTITY, surroundings.first_folder, packed(surroundings.environment), verb, packed(arguments)})});
    std::optional<Fields> answer;
    if (owner == getpid() && is_connected() && send_all(question)) answer = receive(meanwhile);
    if (!answer && start(surroundings.environment, bool(meanwhile)) && send_all(question)) {
      if (while_starting) while_starting();
      answer = receive(meanwhile);
    }
    if (!answer || answer->size() != 2) throw std::runtime_error("cannot get an answer from okl_py in " OKL_PYTHON);
    if (!answer->front().empty()) throw std::runtime_error(answer->front());
    return unpacked(answer->back());
  }

  // Closes this process's end of the connection. The server ends once no process has that open.
  void disown() {
    if (is_connected()) close(connection);
    connection = -1;
  }

private:
  static constexpr int CHORE_MILLISECONDS = 200;

  std::mutex lock;
  int connection = -1;
  pid_t owner = 0;
  ino_t socket_identity = 0; // The program may have closed our descriptor, and have its number in use again.

  static ino_t identity_of(const int descriptor) {
    struct stat status;
    return !fstat(descriptor, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

  bool is_connected() const { return socket_identity && identity_of(connection) == socket_identity; }

  // Unless it `is_quiet`, a Python that cannot start says why.
  bool start(const Fields &environment, const bool is_quiet) {
    disown();
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
    const Descriptor ours(ends[0]), theirs(ends[1]);
    connection = fcntl(ours.number, F_DUPFD_CLOEXEC, 3), owner = getpid(), socket_identity = identity_of(connection);

    const char *const code = "import sys; sys.argv[1] in sys.path or sys.path.insert(0, sys.argv[1]); "
                             "from okl_py.occa.server import main; main()";
    const char *const command[] = {OKL_PYTHON, "-P", "-c", code, OKL_PACKAGES, nullptr};
    std::vector<const char *> settings;
    for (const string &setting : environment) settings.push_back(setting.c_str());
    settings.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs.number, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (is_quiet) posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    // Ctrl-C is for the program. A new session might get its own share of the CPU, however idle its priority.
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const bool started = run_apart([&] {
      return posix_spawn(nullptr, *command, &actions, &attributes, (char **) command, (char **) settings.data());
    });
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return started;
  }

  // Calls a function in a process that ends with it, so that what it spawns is no child of the program. That process
  // sends no SIGCHLD, and a `wait` of the program's, which may come at any time, does not see it.
  template <class Function>
  static bool run_apart(Function function) {
    std::vector<char> stack(1 << 18);
    const BlockedSignals blocked; // It shares the program's memory, so none of the program's handlers may run in it.
    const auto call = [](void *function) -> int { return (*(Function *) function)() != 0; };
    const pid_t process = clone(call, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &function);
    int status = 0;
    return process > 0 && TEMP_FAILURE_RETRY(waitpid(process, &status, __WALL)) == process && !status;
  }

  bool send_all(const string &question) const {
    for (size_t at = 0; at < question.size();) {
      const long count = TEMP_FAILURE_RETRY(send(connection, &question[at], question.size() - at, MSG_NOSIGNAL));
      if (count < 0) return false;
      at += count;
    }
    return true;
  }

  std::optional<Fields> receive(const Chore &meanwhile) const {
    for (string text;;) {
      for (pollfd answer = {connection, POLLIN}; meanwhile && !poll(&answer, 1, CHORE_MILLISECONDS);) meanwhile();
      if (read_some(connection, text) <= 0) return {};
      if (const Fields whole = unpacked(text); !whole.empty()) return unpacked(whole[0]);
    }
  }
};

Python &python() {
  static Python *const only = new Python;
  return *only;
}

} // namespace
