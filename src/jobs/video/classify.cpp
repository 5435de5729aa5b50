#include "jobs/video/classify.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/outputs.hpp"
#include "builder/builder.hpp"
#include "jobs/video/decoder.hpp"
#include "recipes/score_kind.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr size_t kMostHeldBytes = size_t{1} << 30;

struct HeldPicture {
  Picture picture;
  std::vector<uint8_t> own_pixels;

  void copy_pixels() {
    const int64_t row = (picture.is_deep ? 6 : 3) * picture.width;
    own_pixels.assign(picture.pixels,
                      picture.pixels + ((picture.height - 1) * picture.row_bytes) + row);
    picture.pixels = own_pixels.data();
  }
};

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

bool gives_logits(const std::string& model, ScoreKind kind, const RecipeDocument& document) {
  const auto said = document.scan.find("scores");
  if (said == document.scan.end()) {
    if (kind == ScoreKind::kLogits || kind == ScoreKind::kProbabilities)
      return kind == ScoreKind::kLogits;
    fail(
        "\"{}\" does not show whether it gives logits or probabilities; add --scores logits if its "
        "outputs still need a softmax, or else --scores probabilities",
        model);
  }
  if (said->second == "logits" && kind == ScoreKind::kProbabilities)
    fail("\"{}\" can give only probabilities; drop --scores logits", model);
  return said->second == "logits";
}

}  // namespace

void add_clip_settings(RecipeDocument& document, const ClassifyOptions& options, Model& model) {
  if (options.clip.empty()) return;
  document.clip = layered_clip_settings(document.clip, options.clip);
  const Signature& signature = model.signature();
  clip_recipe(document.clip, model.path(), signature);
  if (signature.outputs.empty()) return;
  const Shape& scores = signature.outputs[0].type.shape;
  if (scores.size() == 2 && scores[1].is_constant())
    names_of_classes(document.names, scores[1].value());
}

Classifier::Classifier(Model& model, const RecipeDocument& document, ClassifyOptions options,
                       BuildOptions build_options)
    : options_(std::move(options)), reporter_(build_options.reporter) {
  if (options_.every_seconds > 0 &&
      (parse_clip_steps(options_.clip).clips > 1 || !options_.dump.empty())) {
    fail(
        "a timeline has one clip for each entry, and keeps none; drop --clips and --dump-prepared");
  }
  const ClipSettings settings = layered_clip_settings(document.clip, options_.clip);
  std::optional<Graph> graph = model.graph();
  const Signature declared = model.signature();
  ScoreKind kind = graph ? score_kind(*graph) : ScoreKind::kUnknown;
  const bool is_unfinished = graph && graph->outputs().empty();
  recipe_ = clip_recipe(settings, model.path(), declared);
  const bool may_overlap = graph && options_.every_seconds > 0 && Overlap::suits(*graph, recipe_);
  if (!may_overlap) graph.reset();
  if (!options_.dump.empty() && !options_.dump.ends_with(".npz") &&
      !(options_.dump.ends_with(".npy") && declared.inputs.size() == 1)) {
    fail("the dump \"{}\" must end in .npz, or in .npy for a model with one input", options_.dump);
  }
  for (size_t i = 0; i < declared.inputs.size(); ++i) {
    build_options.data_shapes[declared.inputs[i].name] = recipe_.pathways[i].shape.extents;
  }
  // Either the model needs its shapes, or this says why it cannot be read.
  if (is_unfinished) kind = score_kind(read_graph(model, build_options));
  if (may_overlap && (is_unfinished || !is_static(declared.inputs[0].type.shape)))
    graph = read_graph(model, build_options);
  const bool has_logits = gives_logits(model.path(), kind, document);
  // Format 1 stored names for scans alone, and never checked them.
  scorer_.emplace(open_engine(model, build_options), recipe_, options_,
                  document.names_may_be_partial ? LabelNames{} : document.names, has_logits);
  if (graph && scorer_->engine().precision != Precision::kInt8)
    overlap_.emplace(*std::move(graph), scorer_->engine(), recipe_, build_options);
}

void Classifier::warn_of_padding(const VideoSource& video, int64_t frames) const {
  reporter_.warn(text("\"{}\" has {} frame(s), and is shorter than one clip, so it is padded",
                      video.name, frames));
}

Json Classifier::entry(const TimedClip& clip, Json members) {
  const auto rounded = [](double seconds) { return std::round(seconds * 1e6) / 1e6; };
  members.update({{"start", rounded(clip.start_seconds)},
                  {"end", rounded(clip.end_seconds)},
                  {"padded", clip.is_padded}});
  scorer_->reset();
  const std::vector<Tensor> shared = overlap_ ? overlap_->scores(clip) : std::vector<Tensor>{};
  if (shared.empty()) scorer_->add(clip.frames);
  scorer_->add_scores(shared);
  members.update(scorer_->result(false));
  return members;
}

// Empty for all. Overlapping clips need most of them anyway.
std::vector<int64_t> Classifier::frames_worth_selecting(const VideoSource& video) const {
  if (!video.can_read_twice) return {};
  const std::vector<double> seconds = stated_seconds(video, options_.reading);
  std::vector<int64_t> used = frames_of_timeline(recipe_, options_.every_seconds, seconds);
  if (4 * used.size() > 3 * seconds.size()) used.clear();
  return used;
}

Json Classifier::timeline(const VideoSource& video, const Json& lead) {
  std::vector<Json> entries;
  int64_t clips = 0;
  // Gives the count of frames, and passes over the clips that an earlier reading has scored.
  const auto read = [&](std::vector<int64_t> wanted) {
    if (overlap_) overlap_->forget_clips();
    Timeline timeline(recipe_, options_.every_seconds);
    Decoder decoder({video, recipe_, options_.reading, true, std::move(wanted), &timeline});
    for (int64_t number = 0; const auto item = decoder.next(reporter_); ++number) {
      if (number < clips) continue;
      if (clips++ == 0 && item->clip.is_padded) warn_of_padding(video, item->frames_read);
      reporter_.progress("clips", 0, 0);  // a chance to cancel
      if (reporter_.on_result) {
        reporter_.on_result(json_text(entry(item->clip, lead)));
      } else {
        entries.push_back(entry(item->clip, {}));
      }
    }
    return decoder.frame_count();
  };
  int64_t frames = 0;
  try {
    frames = read(frames_worth_selecting(video));
  } catch (const Decoder::Unforeseen&) {
    frames = read({});  // the container's list of frames was wrong
  }
  Json members = {{"frames", frames}, {"clips", clips}};
  if (!reporter_.on_result) members["timeline"] = entries;
  return members;
}

// The container's list of frames is right for most files. Where decoding finds other frames, as
// after an edit list or damage, the clips are placed again.
std::vector<double> Classifier::score_file(const VideoSource& video) {
  std::vector<double> seconds = stated_seconds(video, options_.reading);
  if (seconds.empty()) seconds = {0};
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Sampling sampling = sample_clips(recipe_, seconds);
    std::vector<int64_t> wanted;
    for (const auto& [frame, uses] : uses_of(sampling)) wanted.push_back(frame);
    Decoder decoder({video, recipe_, options_.reading, recipe_.fps > 0, wanted});
    scorer_->reset();
    score_as_decoded(decoder, sampling, *scorer_, reporter_);
    seconds = decoder.all_seconds();
    if (!seconds.empty() && sample_clips(recipe_, seconds).clips == sampling.clips) return seconds;
    if (seconds.empty()) break;
  }
  fail(ErrorKind::kIo, "the video \"{}\" changed while it was read; try again", video.name);
}

std::vector<double> Classifier::score_stream(const VideoSource& video) {
  Decoder decoder({video, recipe_, options_.reading, recipe_.fps > 0});
  std::vector<SharedFrame> frames;
  std::vector<double> seconds;
  while (const auto item = decoder.next(reporter_)) {
    frames.push_back(item->frame);
    seconds.push_back(item->seconds);
    if (frames.size() * item->frame->pixels.size() <= kMostHeldBytes) continue;
    fail("the stream \"{}\" is too long to hold until its end; use --every, or save it as a file",
         video.name);
  }
  if (frames.empty()) fail("the video \"{}\" has no frames", video.name);
  scorer_->reset();
  for (const std::vector<int64_t>& numbers : sample_clips(recipe_, seconds).clips) {
    reporter_.progress("clips", 0, 0);
    std::vector<SharedFrame> clip;
    for (const int64_t number : numbers) clip.push_back(frames[number]);
    scorer_->add(clip);
  }
  return seconds;
}

Json Classifier::whole(const VideoSource& video) {
  if (!options_.dump.empty()) {
    std::vector<std::string> inputs = video.pictures;
    inputs.insert(inputs.end(), {video.name, options_.labels});
    Outputs(inputs).claim(options_.dump, kDumpOutput);
  }
  const std::vector<double> seconds =
      video.can_read_twice ? score_file(video) : score_stream(video);
  const Sampling sampling = sample_clips(recipe_, seconds);
  if (sampling.is_padded) warn_of_padding(video, std::ssize(seconds));
  if (options_.dump.ends_with(".npy")) write_npy(options_.dump, scorer_->kept_inputs()[0].value);
  if (options_.dump.ends_with(".npz")) write_npz(options_.dump, scorer_->kept_inputs());
  std::vector<Json> sampled;
  for (const std::vector<int64_t>& clip : sampling.clips) sampled.push_back(clip);
  Json members = {{"frames", seconds.size()}, {"clips", sampled.size()}, {"sampled", sampled}};
  members.update(scorer_->result(true));
  return members;
}

// `lead` starts each entry of a timeline that goes to the reporter.
Json Classifier::report(const std::string& video, const Json& lead) {
  const VideoSource source = find_video(video);
  Json members = placement_json(scorer_->engine());
  auto steps = recipe_.steps();
  steps.emplace_back("scores", scorer_->rule());
  members.update({{"video", source.name}, {"applied", steps_json(steps)}});
  members.update(options_.every_seconds > 0 ? timeline(source, lead) : whole(source));
  return members;
}

Json Classifier::classify(const std::string& video) { return report(video, {}); }

Json Classifier::classify_each(const std::vector<std::string>& videos) {
  if (!options_.dump.empty() && videos.size() > 1)
    fail("--dump-prepared writes one file; give one video with it");
  std::vector<Json> cases;
  std::vector<Json> failures;
  for (size_t i = 0; i < videos.size(); ++i) {
    // Without their secrets, two URLs may have one name.
    Json members = {{"index", i}, {"video", video_name(videos[i])}};
    try {
      members = report(videos[i], members);
      members["index"] = i;
      cases.push_back(members);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      reporter_.warn(text("skipping \"{}\": {}", video_name(videos[i]), error.what()));
      members["error"] = error.what();
      failures.push_back(members);
    }
  }
  return {{"cases", cases}, {"failures", failures}};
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
  const auto held = std::make_shared<HeldPicture>(HeldPicture{picture});
  const auto outlast_call = [&] {
    if (pushed_->may_convert_last()) held->copy_pixels();
  };
  try {
    pushed_->add([this, held] { return resized(held->picture, recipe_); }, seconds,
                 [&](const TimedClip& clip) { reporter_.on_result(json_text(entry(clip, {}))); });
  } catch (...) {
    outlast_call();
    throw;
  }
  outlast_call();
}

void Classifier::end_stream() {
  if (pushed_)
    pushed_->end([&](const TimedClip& clip) { reporter_.on_result(json_text(entry(clip, {}))); });
  pushed_.reset();
  if (overlap_) overlap_->forget_clips();
}

}  // namespace cuboid
