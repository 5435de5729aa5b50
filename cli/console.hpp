#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "cuboid/cuboid.hpp"

namespace cuboid::cli {

// Messages and progress, on standard error. Progress is redrawn in place on a terminal, and takes
// a few lines anywhere else.
class Console {
 public:
  Console();
  ~Console() { clear(); }
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void listen_to(Options& options, bool quiet);
  void message(const char* kind, const std::string& text);
  void progress(const std::string& stage, int64_t done, int64_t total);
  void clear();

 private:
  bool is_terminal_;
  bool is_bar_shown_ = false;
  std::string stage_;
  int64_t done_ = 0;
  int64_t quarter_ = 0;
  std::chrono::steady_clock::time_point start_;  // of the stage
  std::chrono::steady_clock::time_point last_line_;
};

// Names come from users' files, and must not add lines or steer a terminal. Control characters and
// marks of direction become \n, \x1b or \u202e, as in the library's messages.
std::string printable(const std::string& text);
// The same for each line of a text whose line breaks are our own.
std::string printable_lines(const std::string& text);
// The library's errors may have lines of their own. The command's have one.
std::string message_of(const std::exception& error);

}  // namespace cuboid::cli
