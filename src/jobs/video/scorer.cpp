#include "jobs/video/scorer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <nlohmann/json.hpp>
#include "base/convert.hpp"
#include "base/error.hpp"

namespace cuboid {
namespace {

int64_t slots_of(const Pathway& pathway) { return pathway.shape['N'] * pathway.shape['V']; }

// A model with an axis of views may give a row for each, or one for them all.
bool has_row_for_each_view(const Extents& scores, const ClipShape& input) {
  return scores.size() > 1 &&
         (scores[0] == input['N'] * input['V'] || (scores.size() == 3 && scores[1] == input['V']));
}

}  // namespace

Scorer::Scorer(std::shared_ptr<const Engine> engine, const ClipRecipe& recipe,
               const ClassifyOptions& options, const LabelNames& names, bool gives_logits)
    : context_(std::move(engine)),
      recipe_(recipe),
      options_(options),
      gives_logits_(gives_logits),
      kept_(recipe.pathways.size()) {
  std::vector<Extents> shapes;
  for (const Pathway& pathway : recipe.pathways) {
    shapes.push_back(pathway.shape.extents);
    batch_.emplace_back(pathway.takes_bytes ? DType::kU8 : DType::kF32, shapes.back());
  }
  context_.bind(shapes);
  const Extents scores =
      context_.output_extents().empty() ? Extents{0} : context_.output_extents()[0];
  const ClipShape& input = recipe.pathways[0].shape;
  if (!has_row_for_each_view(scores, input)) views_per_row_ = input['V'];
  const int64_t classes = element_count(scores) / (slots_of(recipe.pathways[0]) / views_per_row_);
  if (is_counted(context_.engine().signature, 0) || classes == 0 ||
      (classes > 1 && std::ranges::count(scores, classes) == 0)) {
    fail("the model gives {}, which is not a score for each class; choose an output with --outputs",
         to_text(scores));
  }
  output_sums_.resize(classes);
  probability_sums_.resize(classes);
  names_ = names_of_classes(names, classes);
}

std::string Scorer::rule() const {
  if (!gives_logits_) return "the model's own probabilities";
  return text("the {} of the model's outputs", output_sums_.size() == 1 ? "sigmoid" : "softmax");
}

std::vector<double> Scorer::probabilities(std::vector<double> outputs) const {
  constexpr double kRounding = 0.01;  // of a softmax in 16 bits
  const auto [lowest, highest] = std::ranges::minmax(outputs);
  if (!gives_logits_) {
    if (lowest >= -kRounding && highest <= 1 + kRounding) return outputs;
    fail("the model gives {:g}, which is no probability; give --scores logits",
         lowest < -kRounding ? lowest : highest);
  }
  if (outputs.size() == 1) return {1 / (1 + std::exp(-highest))};
  double total = 0;
  for (double& output : outputs) total += output = std::exp(output - highest);
  for (double& output : outputs) output /= total;
  return outputs;
}

void Scorer::add(std::span<const SharedFrame> clip) {
  for (int crop = 0; crop < recipe_.crops; ++crop) {
    for (size_t i = 0; i < batch_.size(); ++i)
      write_view(clip, crop, recipe_, recipe_.pathways[i], batch_[i], waiting_);
    if (++waiting_ == slots_of(recipe_.pathways[0])) run();
  }
}

// Where the model averages a fixed count of views, fewer are repeated, each as often as the others.
void Scorer::complete_group(int64_t views) {
  if (views % views_per_row_ == 0) return;
  if (views_ > 0 || views_per_row_ % views != 0) {
    fail(
        "the model averages {} views at a time, but clips times crops make {}; choose --clips and "
        "--crops so that one count divides the other",
        views_per_row_, views_ + views);
  }
  for (size_t i = 0; i < batch_.size(); ++i) {
    const size_t size = batch_[i].bytes().size() / slots_of(recipe_.pathways[i]) * views;
    std::byte* first = batch_[i].mutable_data<std::byte>();
    for (int64_t copy = 1; copy < views_per_row_ / views; ++copy)
      std::copy_n(first, size, first + (copy * size));
  }
}

void Scorer::run() {
  const int64_t views = std::exchange(waiting_, 0);
  if (views == 0) return;
  complete_group(views);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < batch_.size(); ++i) {
    const Port& port = engine().signature.inputs[i];
    inputs.push_back(converted_for_input(batch_[i], port.type.element, port.name, {}));
    if (options_.dump.empty()) continue;
    const std::span<const std::byte> all = batch_[i].bytes().span();
    const auto used = all.first(all.size() / slots_of(recipe_.pathways[i]) * views);
    kept_[i].insert(kept_[i].end(), used.begin(), used.end());
  }
  context_.reset();  // a clip's scores owe nothing to another's
  sum_up(context_.run(inputs)[0], views);
}

void Scorer::add_scores(const std::vector<Tensor>& batches) {
  const int64_t slots = slots_of(recipe_.pathways[0]);
  for (int64_t i = 0; i < std::ssize(batches); ++i)
    sum_up(batches[i], std::min(slots, recipe_.crops - (i * slots)));
}

void Scorer::sum_up(const Tensor& scores, int64_t views) {
  std::vector<double> outputs(output_sums_.size());
  for (int64_t view = 0; view < views; ++view) {
    for (int64_t i = 0; i < std::ssize(outputs); ++i)
      outputs[i] = scores.real((view / views_per_row_ * std::ssize(outputs)) + i);
    if (std::ranges::any_of(outputs, [](double x) { return !(x < INFINITY); })) {
      fail("the model gives NaN or infinite scores; check the preset, or try --precision fp32");
    }
    std::ranges::transform(output_sums_, outputs, output_sums_.begin(), std::plus());
    std::ranges::transform(probability_sums_, probabilities(outputs), probability_sums_.begin(),
                           std::plus());
  }
  views_ += views;
}

Json Scorer::result(bool with_logits) {
  run();
  const auto mean = [&](std::vector<double> sums) {
    for (double& sum : sums) sum /= static_cast<double>(views_);
    return sums;
  };
  const std::vector<double> logits = mean(output_sums_);
  const std::vector<double> scores =
      recipe_.averages_logits ? probabilities(logits) : mean(probability_sums_);
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
  order.resize(std::min<size_t>(order.size(), options_.top));
  std::vector<Json> top;
  for (const int index : order) {
    top.push_back({{"label", index},
                   {"name", names_.empty() ? Json() : Json(names_.at(index))},
                   {"score", scores[index]}});
  }
  Json members = {{"views", views_}, {"top", top}};
  if (with_logits) members["logits"] = logits;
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
    if (extents.size() == 6) extents[1] = 1;
    arrays.push_back(
        {engine().signature.inputs[i].name, Tensor(batch_[i].type(), extents, Bytes(kept_[i]))});
  }
  return arrays;
}

}  // namespace cuboid
