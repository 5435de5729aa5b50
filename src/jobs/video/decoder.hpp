#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/os/process.hpp"
#include "base/reporter.hpp"
#include "jobs/video/ffmpeg_log.hpp"
#include "jobs/video/frames.hpp"
#include "jobs/video/sampling.hpp"
#include "jobs/video/source.hpp"

namespace cuboid {

// When each frame shows, as the container says it, without decoding. It may be wrong, or empty.
std::vector<double> stated_seconds(const VideoSource& source, const ReadingOptions& options);

// Decodes with the ffmpeg program, and resizes on a thread of its own, a few clips ahead of the
// caller. Frames come upright, in SDR, and with square pixels.
class Decoder {
 public:
  struct Item {
    SharedFrame frame;
    double seconds = 0;  // only when all frames are decoded
    TimedClip clip;      // of a timeline, in place of those two
    int64_t frames_read = 0;
  };

  struct Request {
    const VideoSource& source;
    const ClipRecipe& recipe;
    ReadingOptions options;
    bool needs_times = true;
    std::vector<int64_t> wanted;   // the ascending numbers of the frames to give; empty for all
    Timeline* timeline = nullptr;  // gets every frame, and has only those converted that it takes
  };

  // Thrown by next() if the timeline takes a frame that was not among the wanted.
  struct Unforeseen : std::exception {};

  explicit Decoder(Request request);
  ~Decoder();
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Empty at the end. Fails if ffmpeg did, found no frame, or met damage that is not allowed.
  std::optional<Item> next(const Reporter& reporter);
  // After the end, when frames were named: the times of all the video's.
  std::vector<double> all_seconds() const { return {seconds_.begin(), seconds_.end()}; }
  int64_t frame_count() const { return on_timeline_; }  // after the end

 private:
  std::string decode();
  void read_frames(Process& ffmpeg);
  void give(Item item);
  void give_clip(const TimedClip& clip);
  double next_seconds();
  void add_to_timeline(Timeline::Convert convert);
  void skip_until(int64_t frame);
  void add_time(std::string_view line);
  Look next_look(const Picture& picture);
  std::string damage() const;
  void check_soundness() const;

  Request request_;
  FfmpegLog log_;
  int64_t decoded_ = 0;
  int64_t on_timeline_ = 0;
  bool is_selecting_ = false;  // ffmpeg itself drops the other frames
  std::deque<double> seconds_;
  std::array<std::vector<char>, 2> pixels_;  // a timeline may yet take the frame before

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> ready_;
  std::optional<Process> ffmpeg_;
  bool is_over_ = false;
  std::future<std::string> complaints_;
};

}  // namespace cuboid
