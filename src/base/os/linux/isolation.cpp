#include "base/isolation.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <new>
#include <string_view>
#include <system_error>

#include "base/error.hpp"

namespace cuboid {
namespace {

// Ends a child that waits for a lock which another of the parent's threads held at the fork.
constexpr unsigned kMostWallSeconds = 900;
constexpr uint64_t kOutOfMemory = UINT64_MAX;  // in place of a result's size

void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return;
    if (written > 0) bytes.remove_prefix(written);
  }
}

void write_size(int descriptor, uint64_t size) {
  write_all(descriptor, {reinterpret_cast<const char*>(&size), sizeof size});
}

bool read_all(int descriptor, char* bytes, size_t size) {
  while (size > 0) {
    const ssize_t got = read(descriptor, bytes, size);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    bytes += got;
    size -= got;
  }
  return true;
}

// A crash must not run the application's handlers, print, or leave a core file.
void fail_quietly(int64_t most_seconds) {
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM}) {
    std::signal(fault, SIG_DFL);
  }
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  const rlimit time = {static_cast<rlim_t>(most_seconds), static_cast<rlim_t>(most_seconds)};
  setrlimit(RLIMIT_CPU, &time);
  alarm(kMostWallSeconds);
}

[[noreturn]] void be_the_child(int pipe_end, const std::function<std::string()>& work,
                               int64_t most_seconds) {
  fail_quietly(most_seconds);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (pipe_end != stream) close(stream);
  }
  try {
    const std::string result = work();
    write_size(pipe_end, result.size());
    write_all(pipe_end, result);
  } catch (const std::bad_alloc&) {
    write_size(pipe_end, kOutOfMemory);
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

// The parent's side of a child and its pipe.
class Child {
 public:
  Child(pid_t process, int pipe_end) : process_(process), pipe_end_(pipe_end) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(pipe_end_);
    while (process_ > 0 && waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  // Its size tells a whole result, since an application may reap the child's status itself.
  std::optional<std::string> result() const {
    uint64_t size = 0;
    if (!read_all(pipe_end_, reinterpret_cast<char*>(&size), sizeof size)) return std::nullopt;
    if (size == kOutOfMemory) throw std::bad_alloc();
    std::string bytes(size, '\0');
    if (!read_all(pipe_end_, bytes.data(), bytes.size())) return std::nullopt;
    return bytes;
  }

 private:
  pid_t process_;
  int pipe_end_;
};

[[noreturn]] void fail_to_start(int cause) {
  fail(ErrorKind::kIo, "cannot start the process that reads the file: {}",
       std::generic_category().message(cause));
}

}  // namespace

std::optional<std::string> run_isolated(const std::function<std::string()>& work,
                                        int64_t most_seconds) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(errno);
  const pid_t process = fork();
  const int cause = errno;
  if (process == 0) {
    close(ends[0]);
    be_the_child(ends[1], work, most_seconds);
  }
  close(ends[1]);
  const Child child(process, ends[0]);
  if (process < 0) fail_to_start(cause);
  return child.result();
}

}  // namespace cuboid
