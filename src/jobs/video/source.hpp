#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cuboid {

// Where a video comes from, and how ffmpeg is told of it.
struct VideoSource {
  std::string name;  // for reports and messages: it holds no secret
  std::string url;   // as typed, if it is one
  std::vector<std::string> pictures;
  std::vector<std::string> input_words;
  std::optional<std::string> input_text = "";  // unset: ffmpeg shares our standard input
  bool can_read_twice = true;
};

// For a file, a folder or pattern of pictures, a URL, a pipe, a device, or "-". Fails for a path
// where nothing is.
VideoSource find_video(const std::string& video);

std::string video_name(const std::string& video);

}  // namespace cuboid
