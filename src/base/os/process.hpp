#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace cuboid {

// Another program, with no shell between. Its standard output is read on demand, and the lines that
// it writes to descriptors 2 and 3 are handed on meanwhile, so that it never blocks on those.
class Process {
 public:
  using TakeLine = std::function<void(std::string_view)>;
  struct Streams {
    std::optional<std::string> input;  // unset: the program shares our standard input
    TakeLine on_error_line;
    TakeLine on_side_line;
  };

  // Fails with kIo, and `if_missing`, when there is no such program.
  Process(const std::vector<std::string>& words, Streams streams, const char* if_missing);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Fills `bytes` unless the output ends first, and returns how many came.
  size_t read(std::span<char> bytes);
  // Reads to the end. Returns whether it succeeded.
  bool wait();
  // From any thread: makes read() end soon.
  void interrupt() { is_interrupted_ = true; }

 private:
  size_t poll_once(std::span<char> bytes);
  void hand_on_lines(int pipe);

  Streams streams_;
  int id_ = -1;
  std::array<int, 3> pipes_ = {-1, -1, -1};
  std::array<std::string, 3> unfinished_lines_;
  std::atomic<bool> is_interrupted_ = false;
};

}  // namespace cuboid
