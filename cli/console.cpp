#include "console.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace cuboid::cli {
namespace {

constexpr int64_t kBarWidth = 24;
constexpr auto kLeastPause = std::chrono::seconds(1);
// The first and last code point of each run.
constexpr auto kControls = std::to_array<std::array<unsigned, 2>>({{0, 0x1f},
                                                                   {0x7f, 0x9f},
                                                                   {0x61c, 0x61c},
                                                                   {0x200e, 0x200f},
                                                                   {0x2028, 0x202e},
                                                                   {0x2066, 0x2069}});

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
  std::fprintf(stderr, "%s: %s\n", kind, printable_lines(text).c_str());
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
    std::fprintf(stderr, "\r%s [%s] %s\033[K", printable(stage).c_str(), bar.c_str(),
                 count.c_str());
    is_bar_shown_ = true;
    return;
  }
  const int64_t quarter = 4 * done / total;
  if (!is_new && (quarter == quarter_ || now - last_line_ < kLeastPause)) return;
  std::fprintf(stderr, "%s: %s\n", printable(stage).c_str(), count.c_str());
  quarter_ = quarter;
  last_line_ = now;
}

void Console::clear() {
  if (is_bar_shown_) std::fputs("\r\033[K", stderr);
  is_bar_shown_ = false;
}

std::string printable(const std::string& text) {
  // The way through JSON replaces what is not UTF-8.
  using nlohmann::json;
  const auto valid = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace))
                         .get<std::string>();
  std::string shown;
  for (size_t at = 0; at < valid.size();) {
    const int ones = std::countl_one(static_cast<unsigned char>(valid[at]));
    const std::string letter = valid.substr(at, std::max(ones, 1));
    at += letter.size();
    unsigned code = letter[0] & (0x7fU >> ones);
    for (size_t i = 1; i < letter.size(); ++i) code = (code * 64) + (letter[i] & 63);
    const auto holds = [&](const auto& range) { return code >= range[0] && code <= range[1]; };
    std::array<char, 16> escape{};
    if (std::ranges::any_of(kControls, holds))
      std::snprintf(escape.data(), escape.size(), code < 0x80 ? "\\x%02x" : "\\u%04x", code);
    shown += code == '\n' ? "\\n" : (escape[0] != 0 ? escape.data() : letter);
  }
  return shown;
}

std::string printable_lines(const std::string& text) {
  std::string shown;
  size_t start = 0;
  for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1)
    shown += printable(text.substr(start, end - start)) + '\n';
  return shown + printable(text.substr(start));
}

std::string message_of(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) != nullptr ? error.what() : printable(error.what());
}

}  // namespace cuboid::cli
