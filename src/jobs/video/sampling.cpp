#include "jobs/video/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"

namespace cuboid {
namespace {

constexpr double kStampError = 0.0015;     // Matroska rounds its time stamps to milliseconds
constexpr double kLongestGapSeconds = 60;  // a longer one is a break in the stream, not a still

// The frames at a steady rate: the video's own if it has one, or else the recipe's.
struct SteadyVideo {
  std::vector<int64_t> frames;
  double frames_per_step = 1;  // in one frame of the recipe's rate
};

SteadyVideo at_steady_rate(double fps, std::span<const double> seconds) {
  SteadyVideo video;
  const auto last = static_cast<double>(seconds.size() - 1);
  const double length = seconds.back() - seconds.front();
  const bool has_rate = fps > 0 && length > 0;
  bool is_steady = true;
  for (size_t i = 0; has_rate && i < seconds.size(); ++i) {
    is_steady &=
        std::abs(((seconds[i] - seconds[0]) / length * last) - static_cast<double>(i)) < 0.25;
  }
  if (is_steady) {
    for (int64_t i = 0; i < std::ssize(seconds); ++i) video.frames.push_back(i);
    if (!has_rate) return video;
    video.frames_per_step = last / length / fps;
    const double whole = std::rint(video.frames_per_step);
    if (std::abs(video.frames_per_step - whole) < whole * kStampError / length)
      video.frames_per_step = whole;
    return video;
  }
  double end = 0;  // when the frame stops showing
  for (size_t i = 0; i < seconds.size(); ++i) {
    const double shown =
        i + 1 < seconds.size() ? seconds[i + 1] - seconds[i] : seconds[i] - seconds[i - 1];
    end += shown > 0 && shown < kLongestGapSeconds ? shown : 1 / fps;
    while (static_cast<double>(video.frames.size()) / fps < end - kStampError ||
           video.frames.empty())
      video.frames.push_back(static_cast<int64_t>(i));
  }
  return video;
}

double share(int index, int count) {
  return count > 1 ? static_cast<double>(index) / (count - 1) : 0;
}

// Positions in the steady video, before they are cut to whole frames and to its length.
std::vector<double> positions(const ClipRecipe& recipe, int clip, double length, double ratio) {
  const double step = ratio * recipe.interval;
  const bool is_single = recipe.clips == 1;
  double first = 0;
  double span = (recipe.frames - 1) * step;  // from the first frame to the last
  if (recipe.interval == kSpread) {
    first = length * clip / recipe.clips;
    span = length / recipe.clips * (recipe.frames - 1) / recipe.frames;
  } else if (recipe.library == Library::kPySlowFast) {
    span = (recipe.frames * step) - 1;
    first = std::max(length - span - 1, 0.0) * clip / recipe.clips;
  } else if (recipe.library == Library::kMmaction2 && recipe.fps > 0) {
    span = std::max(recipe.frames * step, 1.0) - 1;
    const double slack = std::max(length - span - 1, 0.0);
    first = is_single ? std::floor(slack / 2) : clip * std::floor(slack / (recipe.clips - 1));
  } else if (recipe.library == Library::kMmaction2 || is_single) {
    const double slack = std::max(length - std::floor(span) - 1, 0.0);
    first = is_single ? std::floor(slack / 2) : std::rint(clip * slack / (recipe.clips - 1));
  } else {
    // torchvision thins the whole video first, and then places the clips.
    const double thinned =
        step == std::rint(step) ? std::ceil(length / step) : std::floor(length / step);
    first = step *
            std::floor((std::max(thinned - recipe.frames, 0.0) * share(clip, recipe.clips)) + 1e-9);
  }
  std::vector<double> result;
  for (int i = 0; i < recipe.frames; ++i)
    result.push_back(first + (span * share(i, recipe.frames)));
  return result;
}

}  // namespace

Sampling sample_clips(const ClipRecipe& recipe, std::span<const double> seconds) {
  const SteadyVideo video = at_steady_rate(recipe.fps, seconds);
  const int64_t length = std::ssize(video.frames);
  Sampling sampling = {.is_padded = length < recipe.frames && recipe.interval == kSpread};
  for (int clip = 0; clip < recipe.clips; ++clip) {
    std::vector<int64_t>& frames = sampling.clips.emplace_back();
    for (const double position :
         positions(recipe, clip, static_cast<double>(length), video.frames_per_step)) {
      const auto index = static_cast<int64_t>(std::clamp(position + 1e-9, 0.0, 1e15));
      sampling.is_padded |= index >= length;
      frames.push_back(
          video.frames[recipe.library == Library::kMmaction2 ? index % length
                                                             : std::min(index, length - 1)]);
    }
  }
  return sampling;
}

Timeline::Timeline(const ClipRecipe& recipe, double every_seconds)
    : recipe_(recipe), every_seconds_(every_seconds) {
  if (recipe.fps > 0) step_seconds_ = recipe.interval / recipe.fps;
  if (recipe.interval != kSpread) return;
  if (every_seconds == 0) {
    fail(
        "the recipe spreads a clip over a whole video, but a stream has no known end; set every to "
        "the seconds that a clip should cover, or set interval");
  }
  step_seconds_ = every_seconds / recipe.frames;
}

void Timeline::start_clips(double now) {
  if (every_seconds_ == 0 && step_seconds_ == 0) {
    if (pending_.empty()) pending_.push_back({{now}});
    return;
  }
  while (next_start_ <= now + kStampError) {
    pending_.push_back({{next_start_}});
    next_start_ += every_seconds_ > 0 ? every_seconds_ : recipe_.frames * step_seconds_;
  }
}

void Timeline::fill(Pending& pending, Offered& frame, double now) {
  TimedClip& clip = pending.clip;
  if (step_seconds_ == 0) {
    if (pending.frames_seen++ % recipe_.interval == 0) clip.frames.push_back(frame.get());
    clip.end_seconds = now;
    return;
  }
  while (std::ssize(clip.frames) < recipe_.frames) {
    const double wanted =
        clip.start_seconds + (static_cast<double>(clip.frames.size()) * step_seconds_);
    if (wanted > now + kStampError) return;
    clip.frames.push_back(wanted < now - kStampError && last_frame_ ? last_frame_->get()
                                                                    : frame.get());
    clip.end_seconds = wanted;
  }
}

void Timeline::add(Convert convert, double seconds, const Take& take) {
  Offered frame{std::move(convert)};
  if (!origin_) origin_ = seconds;
  const double now = seconds - *origin_;
  if (last_frame_ && !(now >= last_seconds_ && now - last_seconds_ <= kLongestGapSeconds))
    end(take);
  if (!last_frame_) next_start_ = now;
  start_clips(now);
  for (Pending& pending : pending_) fill(pending, frame, now);
  last_frame_ = std::move(frame);
  last_seconds_ = now;
  while (!pending_.empty() && std::ssize(pending_.front().clip.frames) == recipe_.frames) {
    const TimedClip clip = std::move(pending_.front().clip);
    pending_.pop_front();
    take(clip);
  }
}

bool Timeline::may_convert_last() const {
  return last_frame_ && !last_frame_->frame && (step_seconds_ > 0 || !pending_.empty());
}

void Timeline::end(const Take& take) {
  std::deque<Pending> unfinished = std::exchange(pending_, {});
  std::optional<Offered> last = std::exchange(last_frame_, std::nullopt);
  if (unfinished.empty() || !last) return;
  TimedClip& clip = unfinished.front().clip;
  clip.frames.resize(recipe_.frames, last->get());
  clip.is_padded = true;
  take(clip);
}

std::vector<int64_t> frames_of_timeline(const ClipRecipe& recipe, double every_seconds,
                                        std::span<const double> seconds) {
  std::vector<int64_t> used;
  const SharedFrame blank = std::make_shared<Frame>();
  const Timeline::Take drop = [](const TimedClip& /*clip*/) {};
  Timeline timeline(recipe, every_seconds);
  for (int64_t number = 0; number < std::ssize(seconds); ++number) {
    const auto note = [&used, &blank, number]() -> const SharedFrame& {
      used.push_back(number);
      return blank;
    };
    timeline.add(note, seconds[number], drop);
  }
  timeline.end(drop);
  std::ranges::sort(used);
  return used;
}

}  // namespace cuboid
