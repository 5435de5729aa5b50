#include "jobs/video/decoder.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/parse.hpp"

namespace cuboid {
namespace {

constexpr const char* kNoFfmpeg =
    "videos are decoded by the ffmpeg program, which is not on PATH; install it, as with `apt-get "
    "install ffmpeg`";
constexpr int64_t kLargestSide = 1 << 15;

bool is_url(const std::string& video) {
  struct stat facts{};
  return video.find("://") != std::string::npos && stat(video.c_str(), &facts) != 0;
}

// With "file:", no name can be taken for an option or a protocol.
std::vector<std::string> ffmpeg_words(const std::string& video,
                                      const std::vector<std::string>& rest) {
  const std::string input = video == "-" ? "pipe:0" : (is_url(video) ? video : "file:" + video);
  std::vector<std::string> words = {"ffmpeg", "-nostdin", "-v",  "error", "-reinit_filter",
                                    "0",      "-i",       input, "-map",  "0:V:0"};
  words.insert(words.end(), rest.begin(), rest.end());
  return words;
}

// Halving keeps the expression shallow, as ffmpeg's parser demands.
std::string is_among(std::span<const int64_t> frames) {
  if (frames.back() - frames.front() + 1 == std::ssize(frames))
    return text("between(n,{},{})", frames.front(), frames.back());
  const size_t half = frames.size() / 2;
  return text("if(lt(n,{}),{},{})", frames[half], is_among(frames.first(half)),
              is_among(frames.subspan(half)));
}

// Prints each frame's time to descriptor 3, and converts only the frames that are wanted.
std::string filters(const std::string& selection) {
  return text("settb=AVTB,metadata=add:key=k:value=v,metadata=print:direct=1:file='pipe\\:3'{}",
              selection.empty() ? "" : text(",select='{}'", selection));
}

std::string last_lines(std::string_view errors) {
  constexpr size_t kLines = 2;
  const std::vector<std::string_view> lines = split(trimmed(errors), '\n');
  return join({lines.end() - std::min<ptrdiff_t>(kLines, std::ssize(lines)), lines.end()}, "; ");
}

// "P6\nWIDTH HEIGHT\n255\n". Empty at the end of the stream.
std::optional<Picture> read_ppm_header(Process& ffmpeg) {
  constexpr size_t kLongest = 32;
  std::string header;
  for (char next = 0; std::ranges::count(header, '\n') < 3 && header.size() < kLongest;
       header += next) {
    if (ffmpeg.read({&next, 1}) == 0) return std::nullopt;
  }
  std::ranges::replace(header, '\n', ' ');
  const std::vector<std::string_view> words = split(header, ' ');
  const auto side = [&](size_t i) {
    return words.size() == 5 ? number<int64_t>(words[i]).value_or(0) : 0;
  };
  if (std::min(side(1), side(2)) < 1 || std::max(side(1), side(2)) > kLargestSide ||
      words[3] != "255") {
    fail(ErrorKind::kIo,
         "ffmpeg gave something else than frames; check which program that name runs");
  }
  return Picture{.height = side(2), .width = side(1), .row_bytes = 3 * side(1)};
}

}  // namespace

bool can_read_twice(const std::string& video) {
  if (video == "-" || is_url(video)) return false;
  struct stat facts{};
  if (stat(video.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode))
    return false;
  // ffmpeg reads "frame%03d.png" as a sequence of pictures.
  if (video.find('%') == std::string::npos && map_file(video).empty()) {
    fail("the video \"{}\" has no frames: the file is empty", video);
  }
  return true;
}

std::vector<double> stated_seconds(const std::string& video) {
  Process ffmpeg(ffmpeg_words(video, {"-c", "copy", "-f", "framecrc", "pipe:3"}), false, kNoFfmpeg);
  if (!ffmpeg.wait()) return {};
  std::vector<double> seconds;
  double tick = 0;
  for (const std::string_view line : split(ffmpeg.side_output(), '\n')) {
    // "#tb 0: 1/1000", and then "stream, decoding time, showing time, ..." for each packet.
    if (const auto parts = split(line.substr(line.rfind(' ') + 1), '/');
        line.starts_with("#tb") && parts.size() == 2) {
      tick = number<double>(parts[0]).value_or(0) / number<double>(parts[1]).value_or(1);
    } else if (const auto cells = split(line, ','); !line.starts_with('#') && cells.size() > 2) {
      seconds.push_back(tick * number<double>(trimmed(cells[2])).value_or(0));
    }
  }
  std::ranges::sort(seconds);
  return seconds;
}

Decoder::Decoder(std::string video, const ClipRecipe& recipe, std::vector<int64_t> wanted)
    : video_(std::move(video)), recipe_(recipe), wanted_(std::move(wanted)) {
  complaints_ = std::async(std::launch::async, [this] {
    const auto announce_end = [](Decoder* decoder) {
      const std::scoped_lock lock(decoder->mutex_);
      decoder->is_over_ = true;
      decoder->changed_.notify_all();
    };
    const std::unique_ptr<Decoder, decltype(announce_end)> guard(this);
    return decode();
  });
}

Decoder::~Decoder() {
  {
    const std::scoped_lock lock(mutex_);
    is_over_ = true;
    if (ffmpeg_) ffmpeg_->interrupt();
  }
  changed_.notify_all();
  if (complaints_.valid()) complaints_.wait();
}

void Decoder::read_times(Process& ffmpeg) {
  constexpr std::string_view kStamp = " pts:";
  std::string& printed = ffmpeg.side_output();
  const size_t whole = printed.rfind('\n') + 1;
  for (std::string_view line : split(std::string_view(printed).substr(0, whole), '\n')) {
    if (!line.starts_with("frame:") || line.find(kStamp) == std::string_view::npos) continue;
    line.remove_prefix(line.find(kStamp) + kStamp.size());
    seconds_.push_back(1e-6 * number<double>(line.substr(0, line.find(' '))).value_or(0));
  }
  printed.erase(0, whole);
}

int64_t Decoder::read_frames(Process& ffmpeg) {
  const auto most_ready = static_cast<size_t>(2) * recipe_.frames;
  std::vector<char> pixels;
  int64_t count = 0;
  for (size_t number = 0; std::optional<Picture> picture = read_ppm_header(ffmpeg); ++number) {
    pixels.resize(picture->height * picture->row_bytes);
    if (ffmpeg.read(pixels) < pixels.size()) break;
    picture->pixels = reinterpret_cast<const uint8_t*>(pixels.data());
    ++count;
    read_times(ffmpeg);
    if (!is_selecting_ && !wanted_.empty() && !std::ranges::binary_search(wanted_, number))
      continue;
    Item item = {resized(*picture, recipe_), 0};
    if (wanted_.empty()) {
      if (seconds_.empty()) fail(ErrorKind::kIo, "ffmpeg gave a frame without its time; update it");
      item.seconds = seconds_.front();
      seconds_.pop_front();
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.size() < most_ready || is_over_; });
    ready_.push_back(std::move(item));
    changed_.notify_all();
    if (is_over_) fail(ErrorKind::kCancelled, "cancelled");
  }
  return count;
}

std::string Decoder::decode() {
  constexpr size_t kLongestArgument = 100'000;  // Linux allows 128 KiB
  const std::string selection = wanted_.empty() ? "" : is_among(wanted_);
  is_selecting_ = !selection.empty() && selection.size() < kLongestArgument;
  // The option got its new name in ffmpeg 5.1.
  for (const std::string timing : {"fps_mode", "vsync"}) {
    {
      const std::scoped_lock lock(mutex_);
      if (is_over_) break;
      ffmpeg_.emplace(ffmpeg_words(video_, {"-vf", filters(is_selecting_ ? selection : ""),
                                            "-" + timing, "passthrough", "-pix_fmt", "rgb24",
                                            "-c:v", "ppm", "-f", "image2pipe", "pipe:1"}),
                      video_ == "-" || video_ == "/dev/stdin", kNoFfmpeg);
    }
    const int64_t count = read_frames(*ffmpeg_);
    const bool succeeded = ffmpeg_->wait();
    read_times(*ffmpeg_);
    const std::string& errors = ffmpeg_->errors();
    if (errors.find("Unrecognized option 'fps_mode'") != std::string::npos) continue;
    if (errors.find("matches no streams") != std::string::npos)
      fail("\"{}\" has no frames: it holds no video stream", video_);
    const bool has_frames = count > 0 || !seconds_.empty();
    if (succeeded && has_frames) return last_lines(errors);
    fail("the video \"{}\" {}{}", video_,
         has_frames ? "cannot be decoded to its end" : "has no frames that ffmpeg can read",
         errors.empty() ? "" : ": " + last_lines(errors));
  }
  return "";
}

std::optional<Decoder::Item> Decoder::next(const Reporter& reporter) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(200),
                            [&] { return !ready_.empty() || is_over_; })) {
    lock.unlock();
    reporter.progress("decoding", 0, 0);  // a chance to cancel
    lock.lock();
  }
  if (!ready_.empty()) {
    Item item = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return item;
  }
  lock.unlock();
  if (const std::string said = complaints_.valid() ? complaints_.get() : ""; !said.empty()) {
    reporter.warn(text("\"{}\" may be damaged; ffmpeg says: {}", video_, said));
  }
  return std::nullopt;
}

}  // namespace cuboid
