#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <span>
#include <string>
#include <vector>

namespace cuboid {

// Another program, with no shell between. Its standard output is read on demand, and what it writes
// to descriptors 2 and 3 is gathered meanwhile, so that it never blocks on those.
class Process {
 public:
  // Fails with kIo, and `if_missing`, when there is no such program.
  Process(const std::vector<std::string>& words, bool shares_input, const char* if_missing);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Fills `bytes` unless the output ends first, and returns how many came.
  size_t read(std::span<char> bytes);
  // Reads to the end. Returns whether it succeeded.
  bool wait();
  // From any thread: makes read() end soon.
  void interrupt() { is_interrupted_ = true; }

  const std::string& errors() const { return errors_; }  // its last lines
  std::string& side_output() { return side_output_; }    // descriptor 3; the caller may consume it

 private:
  size_t poll_once(std::span<char> bytes);

  pid_t id_ = -1;
  std::array<int, 3> pipes_ = {-1, -1, -1};
  std::string errors_;
  std::string side_output_;
  std::atomic<bool> is_interrupted_ = false;
};

}  // namespace cuboid
