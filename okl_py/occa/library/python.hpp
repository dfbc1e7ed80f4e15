// Asks okl_py/occa/server.py, which is started at the first question and ends when it has been idle for a while.

namespace {

class Python {
public:
  // The question is answered in OCCA's folder, and in the present environment of this process.
  Fields ask(const string &verb, const Fields &arguments) {
    const std::lock_guard guard(lock);
    const string question =
        packed({packed({OKL_IDENTITY, *occa::first_folder, packed(environment()), verb, packed(arguments)})});
    std::optional<Fields> answer;
    if (owner == getpid() && identity_of(connection) == socket_identity) {
      if (!(answer = exchange(question))) close(connection);
    }
    if (!answer && start()) answer = exchange(question);
    if (!answer || answer->size() != 2) throw std::runtime_error("cannot get an answer from okl_py in " OKL_PYTHON);
    if (!answer->front().empty()) throw std::runtime_error(answer->front());
    return unpacked(answer->back());
  }

private:
  std::mutex lock;
  int connection = -1;
  pid_t owner = 0;
  ino_t socket_identity = 0; // The program may have closed our descriptor, and have its number in use again.

  static ino_t identity_of(const int descriptor) {
    struct stat status;
    return !fstat(descriptor, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

  static Fields environment() {
    Fields settings;
    for (char **each = environ; each && *each; ++each) {
      if (std::strncmp(*each, "LD_PRELOAD=", 11)) settings.push_back(*each);
    }
    return settings;
  }

  // The server forks and its first process ends, so that the program is left with no child to wait for.
  bool start() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
    const Descriptor ours(ends[0]), theirs(ends[1]);
    connection = fcntl(ours.number, F_DUPFD_CLOEXEC, 3), owner = getpid(), socket_identity = identity_of(connection);

    const char *const code = "import sys; sys.argv[1] in sys.path or sys.path.insert(0, sys.argv[1]); "
                             "from okl_py.occa.server import main; main()";
    const char *const command[] = {OKL_PYTHON, "-P", "-c", code, OKL_PACKAGES, nullptr};
    Fields settings = environment();
    std::vector<char *> pointers;
    for (string &setting : settings) pointers.push_back(setting.data());
    pointers.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs.number, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    const bool started = !posix_spawn(&child, *command, &actions, nullptr, (char **) command, pointers.data());
    posix_spawn_file_actions_destroy(&actions);
    if (started) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
    return started;
  }

  std::optional<Fields> exchange(const string &question) const {
    for (size_t at = 0; at < question.size();) {
      const long count = TEMP_FAILURE_RETRY(send(connection, &question[at], question.size() - at, MSG_NOSIGNAL));
      if (count < 0) return {};
      at += count;
    }
    for (string text; read_some(connection, text) > 0;) {
      if (const Fields whole = unpacked(text); !whole.empty()) return unpacked(whole[0]);
    }
    return {};
  }
};

Python &python() {
  static Python *const only = new Python;
  return *only;
}

} // namespace
