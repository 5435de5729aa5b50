#include "base/os/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/os/linux/memory_file.hpp"

namespace cuboid {
namespace {

constexpr size_t kLongestLine = 1 << 16;
constexpr int kPipeBytes = 1 << 20;
constexpr int kPollMilliseconds = 100;
constexpr int kFirstFreeDescriptor = 4;

void close_once(int& descriptor) {
  if (descriptor >= 0) close(std::exchange(descriptor, -1));
}

// A file in memory, so that nobody has to feed a pipe.
int descriptor_holding(const std::string& content) {
  const int descriptor = os::memory_file_holding(content);
  if (descriptor >= 0) return descriptor;
  fail(ErrorKind::kIo, "cannot pass input to another program: {}",
       std::generic_category().message(errno));
}

}  // namespace

Process::Process(const std::vector<std::string>& words, Streams streams, const char* if_missing)
    : streams_(std::move(streams)) {
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  int input = streams_.input ? descriptor_holding(*streams_.input) : -1;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input >= 0) posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  std::array<int, 3> far_ends = {-1, -1, -1};
  int error = 0;
  for (int i = 0; i < 3 && error == 0; ++i) {
    std::array<int, 2> ends = {-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) == 0) {
      pipes_[i] = ends[0];
      // Out of the way of the numbers that the child gets.
      far_ends[i] = fcntl(ends[1], F_DUPFD_CLOEXEC, kFirstFreeDescriptor);
    }
    error =
        far_ends[i] < 0 ? errno : posix_spawn_file_actions_adddup2(&actions, far_ends[i], i + 1);
    close_once(ends[1]);
  }
  fcntl(pipes_[0], F_SETPIPE_SZ, kPipeBytes);
  if (error == 0)
    error = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  std::ranges::for_each(far_ends, close_once);
  close_once(input);
  if (error == 0) return;
  std::ranges::for_each(pipes_, close_once);
  if (error == ENOENT) fail(ErrorKind::kIo, "{}", if_missing);
  fail(ErrorKind::kIo, "cannot start {}: {}", words[0], std::generic_category().message(error));
}

Process::~Process() {
  std::ranges::for_each(pipes_, close_once);
  if (id_ < 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::hand_on_lines(int pipe) {
  std::string& held = unfinished_lines_[pipe];
  if (!held.empty() && (pipes_[pipe] < 0 || held.size() > kLongestLine)) held += '\n';
  const TakeLine& take = pipe == 1 ? streams_.on_error_line : streams_.on_side_line;
  size_t start = 0;
  for (size_t end = 0; (end = held.find('\n', start)) != std::string::npos; start = end + 1) {
    if (take) take(std::string_view(held).substr(start, end - start));
  }
  held.erase(0, start);
}

size_t Process::poll_once(std::span<char> bytes) {
  if (is_interrupted_) fail(ErrorKind::kCancelled, "cancelled");
  std::array<pollfd, 3> watched = {{{pipes_[0], POLLIN}, {pipes_[1], POLLIN}, {pipes_[2], POLLIN}}};
  if (poll(watched.data(), watched.size(), kPollMilliseconds) <= 0) return 0;
  // The others first, since what they say of some output was written before it.
  for (const int i : {2, 1, 0}) {
    if (watched[i].revents == 0) continue;
    std::array<char, 4096> buffer;
    const std::span<char> target = i == 0 ? bytes : buffer;
    const ssize_t count = ::read(pipes_[i], target.data(), target.size());
    if (count == 0 || (count < 0 && errno != EINTR)) close_once(pipes_[i]);
    if (i == 0) return std::max<ssize_t>(count, 0);
    unfinished_lines_[i].append(buffer.data(), std::max<ssize_t>(count, 0));
    hand_on_lines(i);
    break;
  }
  return 0;
}

size_t Process::read(std::span<char> bytes) {
  size_t count = 0;
  while (count < bytes.size() && pipes_[0] >= 0) count += poll_once(bytes.subspan(count));
  return count;
}

bool Process::wait() {
  std::array<char, 4096> ignored;
  while (std::ranges::max(pipes_) >= 0) poll_once(ignored);
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = -1;
  return status == 0;
}

}  // namespace cuboid
