#pragma once

#include <optional>
#include <string>

#include "builder/options.hpp"
#include "jobs/video/overlap.hpp"
#include "jobs/video/sampling.hpp"
#include "jobs/video/scorer.hpp"
#include "jobs/video/source.hpp"
#include "recipes/document.hpp"

namespace cuboid {

class Model;

// Lays the options' steps into the recipe that an engine will store. Fails, as classify would
// later, if they or the names do not suit the model.
void add_clip_settings(RecipeDocument& document, const ClassifyOptions& options, Model& model);

// Finds the actions in videos, and keeps its engine loaded between them.
class Classifier {
 public:
  // The options' steps lie over those of `document`.
  Classifier(Model& model, const RecipeDocument& document, ClassifyOptions options,
             BuildOptions build_options);
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  // A timeline's entries go to the reporter as they come, if it takes results.
  Json classify(const std::string& video);
  // Goes on past a video that fails, and reports "cases" and "failures".
  Json classify_each(const std::vector<std::string>& videos);

  // For frames that the caller decodes. Each clip's result goes to the reporter.
  void push(const Picture& picture, double seconds);
  void end_stream();

 private:
  Json report(const std::string& video, const Json& lead);
  Json entry(const TimedClip& clip, Json members);
  Json timeline(const VideoSource& video, const Json& lead);
  std::vector<int64_t> frames_worth_selecting(const VideoSource& video) const;
  Json whole(const VideoSource& video);
  // Both give the times of the video's frames.
  std::vector<double> score_file(const VideoSource& video);
  std::vector<double> score_stream(const VideoSource& video);
  void warn_of_padding(const VideoSource& video, int64_t frames) const;

  ClassifyOptions options_;
  Reporter reporter_;
  ClipRecipe recipe_;
  std::optional<Scorer> scorer_;
  std::optional<Overlap> overlap_;
  std::optional<Timeline> pushed_;
};

}  // namespace cuboid
