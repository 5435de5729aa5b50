#pragma once

#include <span>
#include <vector>

#include "base/json.hpp"
#include "base/reporter.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/video/frames.hpp"
#include "recipes/label_names.hpp"
#include "runtime/context.hpp"

namespace cuboid {

// Runs a model on the crops of clips, and averages what it gives.
class Scorer {
 public:
  Scorer(std::shared_ptr<const Engine> engine, const ClipRecipe& recipe,
         const ClassifyOptions& options, const LabelNames& names, bool gives_logits);

  const Engine& engine() const { return context_.engine(); }
  std::string rule() const;  // how outputs become scores
  void add(std::span<const SharedFrame> clip);
  void add_scores(const std::vector<Tensor>& batches);  // of one clip's crops, computed elsewhere
  // The "views" since the last call, their "top" classes, and, if asked, their mean "logits".
  Json result(bool with_logits);
  void reset();
  // Each input of every view so far, if the options ask for a dump.
  std::vector<NamedArray> kept_inputs();

 private:
  void run();
  void sum_up(const Tensor& scores, int64_t views);
  void complete_group(int64_t views);
  std::vector<double> probabilities(std::vector<double> outputs) const;

  Context context_;
  const ClipRecipe& recipe_;
  const ClassifyOptions& options_;
  bool gives_logits_;
  int64_t views_per_row_ = 1;  // of the output: more where the model averages views itself
  LabelNames names_;
  std::vector<Tensor> batch_;
  int64_t waiting_ = 0;
  int64_t views_ = 0;
  std::vector<double> output_sums_;
  std::vector<double> probability_sums_;
  std::vector<std::vector<std::byte>> kept_;
};

}  // namespace cuboid
