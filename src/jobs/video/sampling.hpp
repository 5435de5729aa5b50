#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "jobs/video/frames.hpp"

namespace cuboid {

struct Sampling {
  std::vector<std::vector<int64_t>> clips;  // the frames of each
  bool is_padded = false;                   // the video is shorter than a clip
};

// Spreads the recipe's clips over a whole video, whose frames show at `seconds`.
Sampling sample_clips(const ClipRecipe& recipe, std::span<const double> seconds);

struct TimedClip {
  double start_seconds = 0;  // from the first frame of the video
  double end_seconds = 0;
  std::vector<SharedFrame> frames;
  bool is_padded = false;
};

// Gathers the frames of a stream into clips, and holds no others.
class Timeline {
 public:
  using Take = std::function<void(const TimedClip&)>;
  // Is called at most once: only if a clip takes the frame, and before the next but one is added.
  using Convert = std::function<SharedFrame()>;

  // With `every_seconds` 0, each clip starts where the last one ended.
  Timeline(const ClipRecipe& recipe, double every_seconds);

  void add(Convert convert, double seconds, const Take& take);
  bool may_convert_last() const;
  // Pads the first unfinished clip, and starts afresh.
  void end(const Take& take);

 private:
  struct Pending {
    TimedClip clip;
    int64_t frames_seen = 0;
  };

  struct Offered {
    Convert convert;
    SharedFrame frame;

    const SharedFrame& get() { return frame ? frame : frame = convert(); }
  };

  void start_clips(double now);
  void fill(Pending& pending, Offered& frame, double now);

  const ClipRecipe& recipe_;
  double every_seconds_;
  double step_seconds_ = 0;  // between the frames of a clip; 0 where frames are counted
  std::optional<double> origin_;
  std::deque<Pending> pending_;
  std::optional<Offered> last_frame_;
  double last_seconds_ = 0;
  double next_start_ = 0;
};

// The ascending numbers of the frames that a timeline takes of a video with these times.
std::vector<int64_t> frames_of_timeline(const ClipRecipe& recipe, double every_seconds,
                                        std::span<const double> seconds);

}  // namespace cuboid
