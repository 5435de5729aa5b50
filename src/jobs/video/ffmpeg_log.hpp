#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/video/picture.hpp"

namespace cuboid {

// What ffmpeg writes to its standard error, when it tags lines with their level and its filter
// showinfo describes each frame. Holds a bounded part of it.
class FfmpegLog {
 public:
  struct FrameFacts {
    double shown_aspect = 0;  // the picture's width over its height; 0 if unknown
    Transfer transfer = Transfer::kSdr;
    std::string primaries;
  };

  // `url` is the input, if that is one, whose secrets are kept out of errors().
  explicit FfmpegLog(std::string url) : url_(std::move(url)) {}

  void add(std::string_view line);
  // Of the oldest frame that was not asked for yet.
  FrameFacts next_frame();

  bool has_errors() const { return !errors_.empty(); }
  bool says(std::string_view words) const;
  // The first, which is usually the cause, and the last. Else the last line that has no level.
  std::string errors() const;
  // Whether the input is bare pictures, for which ffmpeg makes times up.
  bool is_untimed() const;

 private:
  void add_frame_line(std::string_view message);
  void start_input(std::string_view format);

  std::string url_;
  std::string format_;
  bool may_lack_rate_ = false;
  std::vector<std::string> errors_;
  std::string untagged_;
  std::deque<FrameFacts> frames_;
  FrameFacts last_frame_;
};

}  // namespace cuboid
