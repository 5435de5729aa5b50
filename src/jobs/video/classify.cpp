#include "jobs/video/classify.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/files.hpp"
#include "builder/builder.hpp"
#include "jobs/video/decoder.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr size_t kMostHeldBytes = size_t{1} << 30;

// For each frame, how many clips' places it fills.
std::map<int64_t, int> uses_of(const Sampling& sampling) {
  std::map<int64_t, int> uses;
  for (const std::vector<int64_t>& clip : sampling.clips) {
    for (const int64_t frame : clip) ++uses[frame];
  }
  return uses;
}

// Scores each clip as soon as its frames are there, and then lets go of them.
void score_as_decoded(Decoder& decoder, const Sampling& sampling, Scorer& scorer,
                      const Reporter& reporter) {
  std::map<int64_t, int> uses = uses_of(sampling);
  std::map<int64_t, SharedFrame> held;
  size_t done = 0;
  for (auto next = uses.begin(); const auto item = decoder.next(reporter); ++next) {
    if (next == uses.end()) fail(ErrorKind::kIo, "ffmpeg gave more frames than it was asked for");
    held[next->first] = item->frame;
    for (; done < sampling.clips.size() && std::ranges::max(sampling.clips[done]) <= next->first;
         ++done) {
      reporter.progress("clips", static_cast<int64_t>(done), std::ssize(sampling.clips));
      std::vector<SharedFrame> clip;
      for (const int64_t frame : sampling.clips[done]) {
        clip.push_back(held.at(frame));
        if (--uses[frame] == 0) held.erase(frame);
      }
      scorer.add(clip);
    }
  }
}

}  // namespace

Classifier::Classifier(const std::string& model, ClassifyOptions options,
                       BuildOptions build_options)
    : options_(std::move(options)), reporter_(build_options.reporter) {
  if (options_.every_seconds > 0 && (options_.clips > 1 || !options_.dump.empty())) {
    fail(
        "a timeline has one clip for each entry, and keeps none; drop --clips and --dump-prepared");
  }
  std::optional<Graph> graph = peek_graph(model, build_options);
  const Signature declared = graph ? graph->signature() : peek_inputs(model, build_options);
  const ScoreKind kind = graph ? score_kind(*graph) : ScoreKind::kUnknown;
  graph.reset();
  recipe_ = clip_recipe(options_, model, declared);
  if (!options_.dump.empty() && !options_.dump.ends_with(".npz") &&
      !(options_.dump.ends_with(".npy") && declared.inputs.size() == 1)) {
    fail("the dump \"{}\" must end in .npz, or in .npy for a model with one input", options_.dump);
  }
  for (size_t i = 0; i < declared.inputs.size(); ++i) {
    build_options.data_shapes[declared.inputs[i].name] = recipe_.pathways[i].extents;
  }
  scorer_.emplace(open_engine(model, build_options), recipe_, options_, kind, reporter_);
}

void Classifier::warn_of_padding(const std::string& video, int64_t frames) const {
  reporter_.warn(
      text("\"{}\" has {} frame(s), and is shorter than one clip, so it is padded", video, frames));
}

Json Classifier::entry(const TimedClip& clip) {
  const auto rounded = [](double seconds) { return std::round(seconds * 1e6) / 1e6; };
  Json::Members members = {{"start", rounded(clip.start_seconds)},
                           {"end", rounded(clip.end_seconds)},
                           {"padded", clip.is_padded}};
  scorer_->reset();
  scorer_->add(clip.frames);
  std::ranges::move(scorer_->result(false), std::back_inserter(members));
  return Json::object(members);
}

Json::Members Classifier::timeline(const std::string& video) {
  can_read_twice(video);
  Decoder decoder(video, recipe_);
  Timeline timeline(recipe_, options_.every_seconds);
  std::vector<Json> entries;
  int64_t frames = 0;
  int64_t clips = 0;
  const Timeline::Take take = [&](const TimedClip& clip) {
    if (clips++ == 0 && clip.is_padded) warn_of_padding(video, frames);
    reporter_.progress("clips", 0, 0);  // a chance to cancel
    if (reporter_.on_result) return reporter_.on_result(entry(clip).text());
    entries.push_back(entry(clip));
  };
  for (; const auto item = decoder.next(reporter_); ++frames)
    timeline.add(item->frame, item->seconds, take);
  timeline.end(take);
  Json::Members members = {{"frames", frames}, {"clips", clips}};
  if (!reporter_.on_result) members.emplace_back("timeline", Json::array(entries));
  return members;
}

// The container's list of frames is right for most files. Where decoding finds other frames, as
// after an edit list or damage, the clips are placed again.
std::vector<double> Classifier::score_file(const std::string& video) {
  std::vector<double> seconds = stated_seconds(video);
  if (seconds.empty()) seconds = {0};
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Sampling sampling = sample_clips(recipe_, seconds);
    std::vector<int64_t> wanted;
    for (const auto& [frame, uses] : uses_of(sampling)) wanted.push_back(frame);
    Decoder decoder(video, recipe_, wanted);
    scorer_->reset();
    score_as_decoded(decoder, sampling, *scorer_, reporter_);
    seconds = decoder.all_seconds();
    if (!seconds.empty() && sample_clips(recipe_, seconds).clips == sampling.clips) return seconds;
    if (seconds.empty()) break;
  }
  fail(ErrorKind::kIo, "the video \"{}\" changed while it was read; try again", video);
}

std::vector<double> Classifier::score_stream(const std::string& video) {
  Decoder decoder(video, recipe_);
  std::vector<SharedFrame> frames;
  std::vector<double> seconds;
  while (const auto item = decoder.next(reporter_)) {
    frames.push_back(item->frame);
    seconds.push_back(item->seconds);
    if (frames.size() * item->frame->pixels.size() <= kMostHeldBytes) continue;
    fail("the stream \"{}\" is too long to hold until its end; use --every, or save it as a file",
         video);
  }
  if (frames.empty()) fail("the video \"{}\" has no frames", video);
  scorer_->reset();
  for (const std::vector<int64_t>& numbers : sample_clips(recipe_, seconds).clips) {
    reporter_.progress("clips", 0, 0);
    std::vector<SharedFrame> clip;
    for (const int64_t number : numbers) clip.push_back(frames[number]);
    scorer_->add(clip);
  }
  return seconds;
}

Json::Members Classifier::whole(const std::string& video) {
  if (!options_.dump.empty()) Outputs({video}).claim(options_.dump, kDumpOutput);
  const std::vector<double> seconds =
      can_read_twice(video) ? score_file(video) : score_stream(video);
  const Sampling sampling = sample_clips(recipe_, seconds);
  if (sampling.is_padded) warn_of_padding(video, std::ssize(seconds));
  if (options_.dump.ends_with(".npy")) write_npy(options_.dump, scorer_->kept_inputs()[0].value);
  if (options_.dump.ends_with(".npz")) write_npz(options_.dump, scorer_->kept_inputs());
  std::vector<Json> sampled;
  for (const std::vector<int64_t>& clip : sampling.clips) sampled.push_back(Json::array_of(clip));
  Json::Members members = {
      {"frames", seconds.size()}, {"clips", sampled.size()}, {"sampled", Json::array(sampled)}};
  std::ranges::move(scorer_->result(true), std::back_inserter(members));
  return members;
}

Json Classifier::classify(const std::string& video) {
  Json::Members members = placement_json(scorer_->engine());
  auto steps = recipe_.steps();
  steps.insert(steps.begin(), {"preset", preset_names()[static_cast<int>(options_.preset)]});
  steps.emplace_back("scores", scorer_->rule());
  members.insert(members.end(), {{"video", video}, {"applied", steps_json(steps)}});
  std::ranges::move(options_.every_seconds > 0 ? timeline(video) : whole(video),
                    std::back_inserter(members));
  return Json::object(members);
}

void Classifier::push(const Picture& picture, double seconds) {
  if (!reporter_.on_result)
    fail("pushed frames give their results to a callback; set one in the options");
  if (picture.height < 1 || picture.width < 1 || picture.row_bytes / 3 < picture.width ||
      !std::isfinite(seconds)) {
    fail("a frame of {}x{} with rows of {} bytes at {} s is not valid", picture.width,
         picture.height, picture.row_bytes, seconds);
  }
  if (!pushed_) pushed_.emplace(recipe_, options_.every_seconds);
  pushed_->add(resized(picture, recipe_), seconds,
               [&](const TimedClip& clip) { reporter_.on_result(entry(clip).text()); });
}

void Classifier::end_stream() {
  if (pushed_)
    pushed_->end([&](const TimedClip& clip) { reporter_.on_result(entry(clip).text()); });
  pushed_.reset();
}

}  // namespace cuboid
