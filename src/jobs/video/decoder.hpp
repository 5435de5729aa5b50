#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/reporter.hpp"
#include "jobs/video/frames.hpp"
#include "jobs/video/process.hpp"

namespace cuboid {

// False for standard input, a pipe, a device and a URL. Fails for a path where nothing is.
bool can_read_twice(const std::string& video);

// When each frame shows, as the container says it, without decoding. It may be wrong, or empty.
std::vector<double> stated_seconds(const std::string& video);

// Decodes with the ffmpeg program, and resizes on a thread of its own, a few clips ahead of the
// caller. Frames come upright.
class Decoder {
 public:
  struct Item {
    SharedFrame frame;
    double seconds;  // only when all frames are decoded
  };

  // `wanted` are the ascending numbers of the frames to give; empty for all.
  Decoder(std::string video, const ClipRecipe& recipe, std::vector<int64_t> wanted = {});
  ~Decoder();
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Empty at the end. Fails if ffmpeg did, or found no frame.
  std::optional<Item> next(const Reporter& reporter);
  // After the end, when frames were named: the times of all the video's.
  std::vector<double> all_seconds() const { return {seconds_.begin(), seconds_.end()}; }

 private:
  std::string decode();
  int64_t read_frames(Process& ffmpeg);
  void read_times(Process& ffmpeg);

  std::string video_;
  const ClipRecipe& recipe_;
  std::vector<int64_t> wanted_;
  bool is_selecting_ = false;  // ffmpeg itself drops the other frames
  std::deque<double> seconds_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> ready_;
  std::optional<Process> ffmpeg_;
  bool is_over_ = false;
  std::future<std::string> complaints_;
};

}  // namespace cuboid
