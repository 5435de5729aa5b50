#include "console.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace cuboid::cli {
namespace {

constexpr int64_t kBarWidth = 24;
constexpr auto kLeastPause = std::chrono::seconds(1);

std::string time_left(std::chrono::duration<double> spent, int64_t done, int64_t total) {
  if (done == 0 || done == total || spent < kLeastPause) return "";
  const int64_t seconds =
      std::llround(spent.count() * static_cast<double>(total - done) / static_cast<double>(done));
  const std::string minutes = seconds >= 60 ? std::to_string(seconds / 60) + " min " : "";
  return ", " + minutes + std::to_string(seconds % 60) + " s left";
}

}  // namespace

Console::Console() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Console::listen_to(Options& options, bool quiet) {
  options.on_message([this, quiet](cuboid_level level, const char* text) {
    if (level == CUBOID_WARNING) {
      message("warning", text);
    } else if (!quiet) {
      message("note", text);
    }
  });
  if (quiet) return;
  options.on_progress([this](const char* stage, int64_t done, int64_t total) {
    progress(stage, done, total);
    return true;
  });
}

void Console::message(const char* kind, const std::string& text) {
  clear();
  std::fprintf(stderr, "%s: %s\n", kind, printable(text).c_str());
}

void Console::progress(const std::string& stage, int64_t done, int64_t total) {
  if (total <= 0) return;
  done = std::clamp<int64_t>(done, 0, total);
  const auto now = std::chrono::steady_clock::now();
  const bool is_new = stage != stage_ || done < done_;
  if (is_new) start_ = now;
  stage_ = stage;
  done_ = done;
  const std::string count =
      std::to_string(done) + "/" + std::to_string(total) + time_left(now - start_, done, total);
  if (is_terminal_) {
    std::string bar(kBarWidth * done / total, '=');
    bar.resize(kBarWidth, ' ');
    std::fprintf(stderr, "\r%s [%s] %s\033[K", stage.c_str(), bar.c_str(), count.c_str());
    is_bar_shown_ = true;
    return;
  }
  const int64_t quarter = 4 * done / total;
  if (!is_new && (quarter == quarter_ || now - last_line_ < kLeastPause)) return;
  std::fprintf(stderr, "%s: %s\n", stage.c_str(), count.c_str());
  quarter_ = quarter;
  last_line_ = now;
}

void Console::clear() {
  if (is_bar_shown_) std::fputs("\r\033[K", stderr);
  is_bar_shown_ = false;
}

std::string printable(std::string text) {
  const auto is_control = [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7f; };
  std::ranges::replace_if(text, is_control, '?');
  return text;
}

}  // namespace cuboid::cli
