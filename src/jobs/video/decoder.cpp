#include "jobs/video/decoder.hpp"

#include <algorithm>

#include "base/parse.hpp"

namespace cuboid {
namespace {

constexpr const char* kNoFfmpeg =
    "videos are decoded by the ffmpeg program, which is not on PATH; install it, as with `apt-get "
    "install ffmpeg`";
constexpr int64_t kLargestSide = 1 << 15;

std::vector<std::string> ffmpeg_words(const VideoSource& source,
                                      const std::vector<std::string>& rest) {
  std::vector<std::string> words = {"ffmpeg", "-nostdin",          "-hide_banner",   "-nostats",
                                    "-v",     "repeat+level+info", "-reinit_filter", "0"};
  words.insert(words.end(), source.input_words.begin(), source.input_words.end());
  words.insert(words.end(), {"-map", "0:V:0"});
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

// Prints each frame's time to descriptor 3, and describes and converts only the frames that are
// wanted. At the end they are numbered, since the output would round two close times to one.
std::string filters(const std::string& selection) {
  return text(
      "settb=AVTB,metadata=add:key=k:value=v,metadata=print:direct=1:file='pipe\\:3'{},"
      "showinfo=checksum=0,scale,format=rgb24|rgb48be,settb=1,setpts=N",
      selection.empty() ? "" : text(",select='{}'", selection));
}

double picture_seconds(int64_t frame, const ReadingOptions& options) {
  return static_cast<double>(frame) / (options.frame_rate > 0 ? options.frame_rate : 1);
}

// "P6\nWIDTH HEIGHT\n255\n", or 65535 for deep levels. Empty at the end of the stream.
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
      (words[3] != "255" && words[3] != "65535")) {
    fail(ErrorKind::kIo,
         "ffmpeg gave something else than frames; check which program that name runs");
  }
  const bool is_deep = words[3] != "255";
  return Picture{.height = side(2),
                 .width = side(1),
                 .row_bytes = (is_deep ? 6 : 3) * side(1),
                 .is_deep = is_deep};
}

}  // namespace

std::vector<double> stated_seconds(const VideoSource& source, const ReadingOptions& options) {
  std::vector<double> seconds;
  for (int64_t i = 0; i < std::ssize(source.pictures); ++i)
    seconds.push_back(picture_seconds(i, options));
  if (!seconds.empty()) return seconds;
  double tick = 0;
  const auto take = [&](std::string_view line) {
    // "#tb 0: 1/1000", and then "stream, decoding time, showing time, ..." for each packet.
    if (const auto parts = split(line.substr(line.rfind(' ') + 1), '/');
        line.starts_with("#tb") && parts.size() == 2) {
      tick = number<double>(parts[0]).value_or(0) / number<double>(parts[1]).value_or(1);
    } else if (const auto cells = split(line, ','); !line.starts_with('#') && cells.size() > 2) {
      seconds.push_back(tick * number<double>(trimmed(cells[2])).value_or(0));
    }
  };
  Process ffmpeg(ffmpeg_words(source, {"-c", "copy", "-f", "framecrc", "pipe:3"}),
                 {.input = source.input_text, .on_side_line = take}, kNoFfmpeg);
  if (!ffmpeg.wait()) return {};
  std::ranges::sort(seconds);
  return seconds;
}

Decoder::Decoder(Request request) : request_(std::move(request)), log_(request_.source.url) {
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

void Decoder::add_time(std::string_view line) {
  constexpr std::string_view kStamp = " pts:";
  if (!line.starts_with("frame:") || line.find(kStamp) == std::string_view::npos) return;
  line.remove_prefix(line.find(kStamp) + kStamp.size());
  seconds_.push_back(1e-6 * number<double>(line.substr(0, line.find(' '))).value_or(0));
  if (!request_.source.pictures.empty() || log_.is_untimed())
    seconds_.back() = picture_seconds(decoded_, request_.options);
  ++decoded_;
}

// ffmpeg gives all frames the size of the first, so the shape comes from what it said of each.
Look Decoder::next_look(const Picture& picture) {
  const auto [shown_aspect, transfer, primaries] = log_.next_frame();
  if (shown_aspect == 0) fail(ErrorKind::kIo, "ffmpeg gave a frame without its size; update it");
  if (transfer != Transfer::kSdr && primaries != "bt2020" && primaries != "unknown") {
    fail(ErrorKind::kUnsupported,
         "the video \"{}\" is HDR with the colours of {}, but only those of BT.2020 can be "
         "tone-mapped; convert it to SDR first",
         request_.source.name, primaries);
  }
  const double stored = static_cast<double>(picture.width) / static_cast<double>(picture.height);
  return {shown_aspect / stored, transfer};
}

std::string Decoder::damage() const {
  if (!log_.has_errors()) return "";
  return text("the video \"{}\" is damaged; ffmpeg says: {}", request_.source.name, log_.errors());
}

void Decoder::check_soundness() const {
  if (log_.has_errors() && !request_.options.allows_damage)
    fail("{}. To classify what can be read of it, add --allow-damage", damage());
  const bool is_untimed = !request_.source.pictures.empty() || log_.is_untimed();
  if (is_untimed && decoded_ > 1 && request_.needs_times && request_.options.frame_rate == 0) {
    fail(
        "\"{}\" holds no times for its frames, but clips are to be placed by time; add "
        "--frame-rate "
        "with the rate at which they were taken, such as --frame-rate 30",
        request_.source.name);
  }
}

void Decoder::give(Item item) {
  constexpr size_t kMostClips = 2;
  const size_t most_ready =
      kMostClips * (request_.timeline != nullptr ? 1 : request_.recipe.frames);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ready_.size() < most_ready || is_over_; });
  ready_.push_back(std::move(item));
  changed_.notify_all();
  if (is_over_) fail(ErrorKind::kCancelled, "cancelled");
}

void Decoder::give_clip(const TimedClip& clip) {
  give({.clip = clip, .frames_read = on_timeline_});
}

double Decoder::next_seconds() {
  if (seconds_.empty()) fail(ErrorKind::kIo, "ffmpeg gave a frame without its time; update it");
  const double seconds = seconds_.front();
  seconds_.pop_front();
  return seconds;
}

void Decoder::add_to_timeline(Timeline::Convert convert) {
  request_.timeline->add(std::move(convert), next_seconds(),
                         [&](const TimedClip& clip) { give_clip(clip); });
  ++on_timeline_;
}

void Decoder::skip_until(int64_t frame) {
  while (on_timeline_ < frame) add_to_timeline([]() -> SharedFrame { throw Unforeseen{}; });
}

void Decoder::read_frames(Process& ffmpeg) {
  const std::vector<int64_t>& wanted = request_.wanted;
  for (size_t number = 0; std::optional<Picture> picture = read_ppm_header(ffmpeg); ++number) {
    std::vector<char>& pixels = pixels_[number % pixels_.size()];
    pixels.resize(picture->height * picture->row_bytes);
    if (ffmpeg.read(pixels) < pixels.size()) break;
    check_soundness();
    picture->pixels = reinterpret_cast<const uint8_t*>(pixels.data());
    picture->look = next_look(*picture);
    if (request_.timeline != nullptr) {
      if (is_selecting_ && number >= wanted.size()) throw Unforeseen{};
      if (is_selecting_) skip_until(wanted[number]);
      add_to_timeline([this, held = *picture] { return resized(held, request_.recipe); });
    } else if (is_selecting_ || wanted.empty() || std::ranges::binary_search(wanted, number)) {
      give({resized(*picture, request_.recipe), wanted.empty() ? next_seconds() : 0});
    }
  }
}

std::string Decoder::decode() {
  constexpr size_t kLongestArgument = 100'000;  // Linux allows 128 KiB
  const VideoSource& source = request_.source;
  const std::string selection = request_.wanted.empty() ? "" : is_among(request_.wanted);
  is_selecting_ = !selection.empty() && selection.size() < kLongestArgument;
  const Process::Streams streams = {source.input_text,
                                    [this](std::string_view line) { log_.add(line); },
                                    [this](std::string_view line) { add_time(line); }};
  // The option got its new name in ffmpeg 5.1.
  for (const std::string timing : {"fps_mode", "vsync"}) {
    {
      const std::scoped_lock lock(mutex_);
      if (is_over_) break;
      log_ = FfmpegLog(source.url);
      ffmpeg_.emplace(ffmpeg_words(source, {"-vf", filters(is_selecting_ ? selection : ""),
                                            "-" + timing, "passthrough", "-enc_time_base", "1:1",
                                            "-c:v", "ppm", "-f", "image2pipe", "pipe:1"}),
                      streams, kNoFfmpeg);
    }
    read_frames(*ffmpeg_);
    const bool succeeded = ffmpeg_->wait();
    if (log_.says("Unrecognized option 'fps_mode'")) continue;
    if (log_.says("matches no streams"))
      fail("\"{}\" has no frames: it holds no video stream", source.name);
    if (!succeeded || decoded_ == 0) {
      const std::string said = log_.errors();
      fail("the video \"{}\" {}{}", source.name,
           decoded_ > 0 ? "cannot be decoded to its end" : "has no frames that ffmpeg can read",
           said.empty() ? "" : ": " + said);
    }
    check_soundness();
    if (decoded_ < std::ssize(source.pictures) && !request_.options.allows_damage) {
      fail(
          "ffmpeg can read only {} of the {} pictures in \"{}\"; mend the others, or add "
          "--allow-damage",
          decoded_, source.pictures.size(), source.name);
    }
    if (request_.timeline != nullptr) {
      if (is_selecting_) skip_until(decoded_);
      request_.timeline->end([&](const TimedClip& clip) { give_clip(clip); });
    }
    return damage();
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
  if (const std::string said = complaints_.valid() ? complaints_.get() : ""; !said.empty())
    reporter.warn(said);
  return std::nullopt;
}

}  // namespace cuboid
