#pragma once

#include <optional>
#include <string>

#include "builder/options.hpp"
#include "jobs/video/sampling.hpp"
#include "jobs/video/scorer.hpp"

namespace cuboid {

// Finds the actions in videos, and keeps its engine loaded between them.
class Classifier {
 public:
  Classifier(const std::string& model, ClassifyOptions options, BuildOptions build_options);
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  // A timeline's entries go to the reporter as they come, if it takes results.
  Json classify(const std::string& video);

  // For frames that the caller decodes. Each clip's result goes to the reporter.
  void push(const Picture& picture, double seconds);
  void end_stream();

 private:
  Json entry(const TimedClip& clip);
  Json::Members timeline(const std::string& video);
  Json::Members whole(const std::string& video);
  // Both give the times of the video's frames.
  std::vector<double> score_file(const std::string& video);
  std::vector<double> score_stream(const std::string& video);
  void warn_of_padding(const std::string& video, int64_t frames) const;

  ClassifyOptions options_;
  Reporter reporter_;
  ClipRecipe recipe_;
  std::optional<Scorer> scorer_;
  std::optional<Timeline> pushed_;
};

}  // namespace cuboid
