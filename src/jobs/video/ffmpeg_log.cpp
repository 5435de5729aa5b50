#include "jobs/video/ffmpeg_log.hpp"

#include <algorithm>
#include <array>

#include "base/parse.hpp"
#include "jobs/video/urls.hpp"

namespace cuboid {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kMostErrors = 64;
constexpr size_t kFirstErrorsShown = 2;
// Logged as errors, though every pixel is sound: clips cut without recoding, and webcams' JPEG.
constexpr auto kHarmless =
    std::to_array<std::string_view>({"mmco: unref short failure", "unable to decode APP fields"});

bool contains(std::string_view whole, std::string_view part) {
  return whole.find(part) != kNowhere;
}

// Each is the name of a decoder too.
bool is_bare_h26x(std::string_view format) { return format == "h264" || format == "hevc"; }

// "[h264 @ 0x55d0] [error] message"
struct Line {
  std::string_view speaker, level, message;
};

Line parse_line(std::string_view rest) {
  Line line;
  while (line.level.empty() && contains(rest, "] ")) {
    const size_t end = rest.find("] ");
    const size_t start = rest.rfind('[', end) + 1;  // colours may come before it
    const std::string_view tag = rest.substr(start, end - start);
    if (contains(tag, " @ ")) {
      line.speaker = tag.substr(0, tag.find(" @ "));
    } else {
      line.level = tag;
    }
    rest.remove_prefix(end + 2);
  }
  line.message = trimmed(rest);
  return line;
}

std::string_view word_after(std::string_view message, std::string_view key) {
  if (!contains(message, key)) return {};
  message.remove_prefix(message.find(key) + key.size());
  return message.substr(0, message.find_first_of(" \033"));
}

// Of "4/3" or "640x480". 0 where ffmpeg does not know.
double ratio_of(std::string_view pair, char between) {
  const std::vector<std::string_view> parts = split(pair, between);
  const int below = number<int>(parts.back()).value_or(0);
  return below > 0 ? std::max(number<int>(parts[0]).value_or(0), 0) / static_cast<double>(below)
                   : 0;
}

}  // namespace

void FfmpegLog::add(std::string_view whole) {
  const auto [speaker, level, message] = parse_line(whole);
  if (level == "error" || level == "fatal" || level == "panic") {
    if (std::ranges::any_of(kHarmless, [&](auto words) { return contains(whole, words); })) return;
    if (errors_.size() == kMostErrors) errors_.pop_back();
    errors_.push_back(text("{}{}{}", speaker, speaker.empty() ? "" : ": ", message));
  } else if (speaker.starts_with("Parsed_showinfo")) {
    add_frame_line(message);
  } else if (message.starts_with("Input #0, ")) {
    const std::string_view format = word_after(message, "Input #0, ");
    start_input(format.substr(0, format.size() - 1));
  } else if (message.starts_with("Stream #0:") && is_bare_h26x(format_)) {
    // Such a stream may state its rate. If not, ffmpeg says 25, and does not say that it guessed.
    may_lack_rate_ |= contains(message, ", 25 fps");
  } else if (level.empty() && !message.empty()) {
    untagged_ = message;
  }
}

// Until here ffmpeg has tried decoders on every stream, sound too. Ours says again what matters,
// but what was read so far is not read again.
void FfmpegLog::start_input(std::string_view format) {
  if (!format_.empty()) return;
  format_ = format;
  std::erase_if(errors_, [&](const std::string& error) {
    const bool is_of_container = error.starts_with(format_ + ": ") && !is_bare_h26x(format);
    return !is_of_container && !contains(error, "prematurely") &&
           !contains(error, "Impossible to open");
  });
}

void FfmpegLog::add_frame_line(std::string_view message) {
  if (contains(message, " sar:")) {
    const double pixel = ratio_of(word_after(message, " sar:"), '/');
    frames_.push_back(frames_.empty() ? last_frame_ : frames_.back());
    frames_.back().shown_aspect =
        ratio_of(word_after(message, " s:"), 'x') * (pixel > 0 ? pixel : 1);
  }
  const std::string_view transfer = word_after(message, "color_trc:");
  if (transfer.empty() || frames_.empty()) return;
  FrameFacts& frame = frames_.back();
  frame.transfer = Transfer::kSdr;
  if (transfer == "smpte2084") frame.transfer = Transfer::kPq;
  if (transfer == "arib-std-b67") frame.transfer = Transfer::kHlg;
  frame.primaries = word_after(message, "color_primaries:");
}

FfmpegLog::FrameFacts FfmpegLog::next_frame() {
  // Another thread's message may have broken a line, and then the frame is like the one before.
  if (frames_.empty()) return last_frame_;
  last_frame_ = std::move(frames_.front());
  frames_.pop_front();
  return last_frame_;
}

bool FfmpegLog::says(std::string_view words) const {
  return std::ranges::any_of(errors_, [&](const auto& error) { return contains(error, words); });
}

std::string FfmpegLog::errors() const {
  std::vector<std::string> shown;
  for (size_t i = 0; i < errors_.size(); ++i) {
    const bool is_wanted = shown.size() < kFirstErrorsShown || i + 1 == errors_.size();
    if (is_wanted && std::ranges::count(shown, errors_[i]) == 0) shown.push_back(errors_[i]);
  }
  if (shown.empty()) shown.push_back(untagged_);
  for (std::string& line : shown) line = message_without_secrets(line, url_);
  return join(shown, "; ");
}

bool FfmpegLog::is_untimed() const {
  return may_lack_rate_ || format_ == "mjpeg" || format_ == "mpjpeg" ||
         format_.starts_with("image2") || format_.ends_with("_pipe");
}

}  // namespace cuboid
