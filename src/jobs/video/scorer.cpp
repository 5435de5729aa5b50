#include "jobs/video/scorer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "jobs/arrays/convert.hpp"

namespace cuboid {

Scorer::Scorer(std::shared_ptr<const Engine> engine, const ClipRecipe& recipe,
               const ClassifyOptions& options, ScoreKind kind, const Reporter& reporter)
    : context_(std::move(engine)),
      recipe_(recipe),
      options_(options),
      kind_(kind),
      reporter_(reporter),
      kept_(recipe.pathways.size()) {
  std::vector<Extents> shapes;
  for (const Pathway& pathway : recipe.pathways) {
    shapes.push_back(pathway.extents);
    batch_.emplace_back(DType::kF32, pathway.extents);
  }
  context_.bind(shapes);
  const Extents scores =
      context_.output_extents().empty() ? Extents{0} : context_.output_extents()[0];
  const int64_t classes = element_count(scores) / shapes[0][0];
  if (classes == 0 || (classes > 1 && std::ranges::count(scores, classes) == 0)) {
    fail("the model gives {}, which is not a score for each class; choose an output with --outputs",
         to_text(scores));
  }
  output_sums_.resize(classes);
  probability_sums_.resize(classes);
  if (options.labels.empty()) return;
  names_ = read_label_names(options.labels);
  if (std::ssize(names_) != classes || names_.rbegin()->first != classes - 1) {
    fail(
        "\"{}\" names {} labels, up to {}, but the model has {} classes, from 0; give the model's "
        "own list",
        options.labels, names_.size(), names_.empty() ? 0 : names_.rbegin()->first, classes);
  }
}

std::string Scorer::rule() const {
  if (kind_ == ScoreKind::kProbabilities) return "the model's own probabilities";
  return text("the {} of the model's outputs{}", output_sums_.size() == 1 ? "sigmoid" : "softmax",
              kind_ == ScoreKind::kLogits ? "" : ", unless they are probabilities");
}

std::vector<double> Scorer::probabilities(std::vector<double> outputs) {
  if (kind_ == ScoreKind::kProbabilities) return outputs;
  const auto [lowest, highest] = std::ranges::minmax(outputs);
  const bool may_be_so = kind_ == ScoreKind::kUnknown && lowest >= 0 && highest <= 1;
  if (outputs.size() == 1) return {may_be_so ? highest : 1 / (1 + std::exp(-highest))};
  // A softmax may lie before a last linear layer, as one that merges classes.
  const double sum = std::accumulate(outputs.begin(), outputs.end(), 0.0);
  if (lowest >= 0 && std::abs(sum - 1) < (kind_ == ScoreKind::kUnknown ? 5e-3 : 1e-5))
    return outputs;
  if (may_be_so && !std::exchange(has_warned_, true)) {
    reporter_.warn(
        "the model's outputs lie within 0 to 1 but do not sum to 1, and are taken as logits; if "
        "they are probabilities, read them under \"logits\" in --json");
  }
  double total = 0;
  for (double& output : outputs) total += output = std::exp(output - highest);
  for (double& output : outputs) output /= total;
  return outputs;
}

void Scorer::add(std::span<const SharedFrame> clip) {
  for (int crop = 0; crop < recipe_.crops; ++crop) {
    for (size_t i = 0; i < batch_.size(); ++i)
      write_view(clip, crop, recipe_, recipe_.pathways[i], batch_[i], waiting_);
    if (++waiting_ == batch_[0].extents()[0]) run();
  }
}

void Scorer::run() {
  const int64_t views = std::exchange(waiting_, 0);
  if (views == 0) return;
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < batch_.size(); ++i) {
    const Port& port = engine().signature.inputs[i];
    inputs.push_back(converted_for_input(batch_[i], port.type.element, port.name, {}));
    if (options_.dump.empty()) continue;
    const auto used =
        batch_[i].bytes().span().first(batch_[i].bytes().size() / batch_[i].extents()[0] * views);
    kept_[i].insert(kept_[i].end(), used.begin(), used.end());
  }
  const Tensor scores = context_.run(inputs)[0];
  std::vector<double> outputs(output_sums_.size());
  for (int64_t view = 0; view < views; ++view) {
    for (int64_t i = 0; i < std::ssize(outputs); ++i)
      outputs[i] = scores.real((view * std::ssize(outputs)) + i);
    if (std::ranges::any_of(outputs, [](double x) { return !(x < INFINITY); })) {
      fail("the model gives NaN or infinite scores; check the preset, or try --precision fp32");
    }
    std::ranges::transform(output_sums_, outputs, output_sums_.begin(), std::plus());
    std::ranges::transform(probability_sums_, probabilities(outputs), probability_sums_.begin(),
                           std::plus());
  }
  views_ += views;
}

Json::Members Scorer::result(bool with_logits) {
  run();
  const auto mean = [&](std::vector<double> sums) {
    for (double& sum : sums) sum /= static_cast<double>(views_);
    return sums;
  };
  const std::vector<double> logits = mean(output_sums_);
  const std::vector<double> scores =
      options_.averages_logits ? probabilities(logits) : mean(probability_sums_);
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
  order.resize(std::min<size_t>(order.size(), options_.top));
  std::vector<Json> top;
  for (const int index : order) {
    top.push_back(Json::object({{"label", index},
                                {"name", names_.empty() ? Json() : Json(names_.at(index))},
                                {"score", scores[index]}}));
  }
  Json::Members members = {{"views", views_}, {"top", Json::array(top)}};
  if (with_logits) members.emplace_back("logits", Json::array_of(logits));
  reset();
  return members;
}

void Scorer::reset() {
  waiting_ = views_ = 0;
  std::ranges::fill(output_sums_, 0);
  std::ranges::fill(probability_sums_, 0);
  for (std::vector<std::byte>& bytes : kept_) bytes.clear();
}

std::vector<NamedArray> Scorer::kept_inputs() {
  run();
  std::vector<NamedArray> arrays;
  for (size_t i = 0; i < batch_.size(); ++i) {
    Extents extents = batch_[i].extents();
    extents[0] = views_;
    arrays.push_back(
        {engine().signature.inputs[i].name, Tensor(DType::kF32, extents, Bytes(kept_[i]))});
  }
  return arrays;
}

}  // namespace cuboid
