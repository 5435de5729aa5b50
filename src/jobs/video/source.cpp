#include "jobs/video/source.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "jobs/video/picture_files.hpp"
#include "jobs/video/urls.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

fs::file_status status_of(const std::string& path) {
  std::error_code ignored;
  return fs::status(path, ignored);
}

bool is_url(const std::string& video) {
  return video.find("://") != std::string::npos && !fs::exists(status_of(video));
}

// The script of ffmpeg's concat demuxer.
std::string listing(const std::vector<std::string>& pictures) {
  std::string script;
  for (const std::string& path : pictures) {
    if (path.find_first_of("\r\n") != std::string::npos)
      fail("ffmpeg cannot be given {}, whose name has a line break; rename it", json_string(path));
    script += "file 'file:";
    for (const char c : path) script += c == '\'' ? "'\\''" : std::string(1, c);
    script += "'\n";
    if (path.find('%') != std::string::npos) script += "option pattern_type none\n";
  }
  return script;
}

}  // namespace

std::string video_name(const std::string& video) {
  return is_url(video) ? url_without_secrets(video) : video;
}

VideoSource find_video(const std::string& video) {
  if (is_url(video)) {
    return {.name = video_name(video),
            .url = video,
            .input_words = {"-i", video},
            .can_read_twice = false};
  }
  // With "file:", no name can be taken for an option or a protocol.
  VideoSource source = {.name = video,
                        .input_words = {"-i", video == "-" ? "pipe:0" : "file:" + video}};
  const fs::file_status status = status_of(video);
  if (video == "-" || video == "/dev/stdin") source.input_text.reset();
  if (!source.input_text || fs::is_other(status)) {
    source.can_read_twice = false;
    return source;
  }
  if (fs::is_directory(status)) source.pictures = pictures_in_folder(video);
  if (!fs::exists(status)) source.pictures = pictures_of_pattern(video);
  if (source.pictures.empty()) {
    if (map_file(video).empty()) fail("the video \"{}\" has no frames: the file is empty", video);
    return source;
  }
  source.input_words = {"-f",           "concat", "-safe", "0", "-protocol_whitelist",
                        "file,pipe,fd", "-i",     "pipe:0"};
  source.input_text = listing(source.pictures);
  return source;
}

}  // namespace cuboid
