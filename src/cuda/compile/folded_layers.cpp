#include "cuda/compile/folded_layers.hpp"

#include <array>
#include <cmath>

#include "cuda/compile/rewrites.hpp"
#include "cuda/compile/tactics/conv/border_bias.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/depthwise/conv_expanding_tactics.hpp"
#include "cuda/compile/tactics/conv/hopper.hpp"
#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

// Whether products of two layers' weights keep their digits: each filter's largest must lie well
// within the normal range.
bool fits_type(const Tensor& weights, DType type) {
  const float least = type == DType::kF16 ? 0x1p-11F : 0x1p-100F;
  const float most = type == DType::kF16 ? 65504 : 0x1p100F;
  const int64_t count = weights.count() / weights.extents()[0];
  for (int64_t first = 0; first < weights.count(); first += count) {
    float largest = 0;
    for (const float weight : std::span(weights.data<float>() + first, count)) {
      if (!(std::abs(weight) <= most)) return false;
      largest = std::max(largest, std::abs(weight));
    }
    if (largest != 0 && largest < least) return false;
  }
  return true;
}

ConvProblem with_weights(ConvProblem problem, Tensor weights) {
  problem.channels = weights.extents()[2];
  problem.filters = weights.extents()[0];
  problem.constant_weights = std::move(weights);
  problem.packed = std::make_shared<std::map<std::string, View>>();
  return problem;
}

ConvProblem of_channels(const ConvProblem& whole, int64_t first, int64_t count) {
  const Extents& extents = whole.constant_weights->extents();
  Tensor weights(DType::kF32, {extents[0], extents[1], count});
  for (int64_t row = 0; row < extents[0] * extents[1]; ++row) {
    std::copy_n(whole.constant_weights->data<float>() + (row * extents[2]) + first, count,
                weights.mutable_data<float>() + (row * count));
  }
  ConvProblem part = with_weights(whole, weights);
  part.x = sliced(whole.x, whole.x.rank() - 1, {first, count});
  return part;
}

// With `term` added to the kernel's own value first.
Fused after_adding(const View& term, Fused fused) {
  Expr expr;
  std::vector<int> operands = {expr.operand(0, DType::kF32)};
  for (const View& view : fused.operands)
    operands.push_back(expr.operand(static_cast<int>(operands.size()), arithmetic_type(view.type)));
  const int last = expr.operand(static_cast<int>(operands.size()), DType::kF32);
  operands[0] = expr.apply(ScalarOp::kAdd, operands[0], last);
  fused.expr = fused.expr.empty() ? expr : expr.simplified(expr.splice(fused.expr, operands));
  fused.operands.push_back(term);
  return fused;
}

bool can_be_shortcut(const ConvProblem& problem) {
  constexpr int64_t kLongestStride = 8;  // of the copy engine
  return problem.taps() == 1 && !has_padding(problem.geometry.window) &&
         std::ranges::max(problem.geometry.each(&WindowAxis::stride)) <= kLongestStride &&
         problem.prologue.expr.empty() && problem.preparation.empty() &&
         problem.x.type == problem.operand_type() && row_pitch(problem.x) &&
         has_whole_vectors(problem.x, problem.unit_lanes());
}

}  // namespace

const ConvProblem* FoldedLayers::lone_problem(const Node& node, const ConvProblem& own) const {
  const auto found = convolutions_.find(&node);
  const bool is_lone =
      found != convolutions_.end() && found->second.is_whole && !found->second.problem.statistics &&
      found->second.problem.arithmetic == own.arithmetic && found->second.problem.parts.empty();
  return is_lone ? &found->second.problem : nullptr;
}

std::optional<ConvProblem> FoldedLayers::coarse_problem(const ConvProblem& fine,
                                                        const fusion::Enlargement& enlargement) {
  const Node& node = *enlargement.node;
  ConvProblem coarse = fine;
  int64_t work = fine.constant_weights->count() * element_count(enlargement.factors);
  if (node.as<Resize>() != nullptr) {
    if (!views_[node.inputs[0]]) return std::nullopt;
    coarse.x = *views_[node.inputs[0]];
  } else {
    const ConvProblem* transposed = lone_problem(node, fine);
    if (transposed == nullptr) return std::nullopt;
    coarse.x = transposed->x;
    coarse.prologue = transposed->prologue;
    work *= transposed->channels.value();
  }
  // The weights grow, which only many voxels make up for, and the build must multiply them out.
  constexpr int64_t kMostWork = int64_t{1} << 31;
  if (work > kMostWork || setting_.typical(coarse.x.rows()) < 2 * fine.filters.value())
    return std::nullopt;
  coarse = with_weights(coarse, fusion::folded_weights(graph_, *node_, enlargement));
  if (!fits_type(*coarse.constant_weights, fine.operand_type())) return std::nullopt;
  coarse.is_transposed = true;
  coarse.geometry = geometry_of(coarse.x.shape, fine.output.target.shape,
                                fusion::folded_window(*node_, enlargement));
  return coarse;
}

// The enlarged channels' share of the sums comes first. A layer for the others adds it.
void FoldedLayers::fold_enlargement(const Convolution& own, const fusion::Enlargement& enlargement,
                                    const Node* skip_map) {
  const ConvProblem& fine = own.problem;
  const View enlarged =
      sliced(fine.x, fine.x.rank() - 1, {enlargement.first_channel, enlargement.channels});
  const int64_t others = fine.channels.value() - enlargement.channels;
  const bool has_borders = enlargement.bias != nullptr && has_padding(fine.geometry.window);
  constexpr int64_t kMostTaps = 343;
  if (!is_same_place(enlarged, *views_[enlargement.node->outputs[0]]) || fine.taps() > kMostTaps ||
      (has_borders && others == 0 && !own.is_whole))
    return;
  std::optional<ConvProblem> coarse = coarse_problem(fine, enlargement);
  if (!coarse) return;
  Convolution last = own;
  last.problem = *coarse;
  // The Concat has room for the share, where the enlarged channels would have been.
  const Shape& shape = fine.output.target.shape;
  const bool has_room = others > 0 && skip_map == nullptr && enlarged.shape == shape &&
                        enlarged.type == fine.operand_type() &&
                        has_whole_vectors(enlarged, kChannelPadding);
  View share = has_room ? *views_[enlargement.node->outputs[0]]
                        : setting_.workspace.padded(fine.operand_type(), shape);
  BorderBias bias;
  if (enlargement.bias != nullptr) {
    bias = border_bias(setting_, fine.geometry, fusion::bias_by_tap(graph_, *node_, enlargement),
                       share);
  }
  if (others == 0 && !has_borders) {
    if (enlargement.bias != nullptr)
      last.problem.output.fused = after_adding(bias.inner, fine.output.fused);
    return add_conv_layer(last);
  }
  coarse->output = {share, enlargement.bias != nullptr ? after_adding(bias.inner, {}) : Fused()};
  coarse->statistics.reset();
  add_conv_layer(plainly(*coarse, {share}));
  if (has_borders)
    append({.kernels = bias.mend, .estimate_us = setting_.device.rates.launch_us},
           layers_.back().tactics);
  if (others == 0) return add_epilogue_layer(fine, share);
  last.problem =
      of_channels(fine, enlargement.first_channel == 0 ? enlargement.channels : 0, others);
  last.problem.output.fused = after_adding(share, fine.output.fused);
  if (skip_map != nullptr)
    take_prologue(last.problem, *skip_map, *varying_operand(*skip_map, fine.arithmetic.tf32));
  add_conv_layer(last);
}

void FoldedLayers::add_epilogue_layer(const ConvProblem& problem, const View& sums) {
  const Output& output = problem.output;
  std::vector<View> operands = {sums};
  operands.insert(operands.end(), output.fused.operands.begin(), output.fused.operands.end());
  Kernels kernels = {output.fused.expr.empty()
                         ? copy_kernel(sums, output.target)
                         : map_kernel(output.fused.expr, operands, output.target)};
  if (problem.statistics) {
    for (Kernel& pass : channel_statistics_kernels(setting_, output.target, *problem.statistics))
      kernels.push_back(std::move(pass));
  }
  add_layer(node_text(sums.shape), {"map", std::move(kernels)}, {output.target},
            bytes_of(sums) * (problem.statistics ? 3 : 2));
  add_results(problem.statistics);
}

void FoldedLayers::compose(const Convolution& own, const Node& factor) {
  const ConvProblem* first = lone_problem(factor, own.problem);
  // The products grow with the depthwise taps, so only a layer that memory bounds can gain.
  constexpr int64_t kMostDepth = 256;
  if (first == nullptr || first->channels.value() * first->taps() * own.problem.taps() > kMostDepth)
    return;
  Convolution both = own;
  both.problem = with_weights(*first, fusion::composed_weights(graph_, factor, *node_));
  both.problem.output = own.problem.output;
  both.problem.statistics = own.problem.statistics;
  both.problem.geometry = geometry_of(first->x.shape, own.problem.output.target.shape,
                                      fusion::composed_window(factor, *node_));
  if (fits_type(*both.problem.constant_weights, first->operand_type())) add_conv_layer(both);
}

void FoldedLayers::keep_in_registers(const Convolution& own, const Node& earlier) {
  const ConvProblem* first = lone_problem(earlier, own.problem);
  if (first == nullptr || !own.is_whole || !candidates_.has_one_use(earlier.outputs[0])) return;
  Convolution both = own;
  both.problem.x = first->x;
  both.tactics_for = [&](const ConvProblem&) {
    return expanding_tactics(setting_, *first, own.problem);
  };
  add_conv_layer(both);
}

void FoldedLayers::merge_shortcut(const Convolution& own, const fusion::Summand& summand) {
  const ConvProblem* other = lone_problem(*summand.node, own.problem);
  if (other == nullptr || !suits_wgmma(setting_, own.problem)) return;
  const bool is_own_short = can_be_shortcut(own.problem);
  if (!is_own_short && !can_be_shortcut(*other)) return;
  Convolution both = own;
  both.problem = is_own_short ? *other : own.problem;
  both.problem.shortcut = std::make_shared<ConvProblem>(
      is_own_short ? with_weights(own.problem, *own.problem.constant_weights)
                   : with_weights(*other, *other->constant_weights));
  both.problem.output = own.problem.output;
  both.problem.output.fused = {summand.epilogue.expr, views_of(summand.epilogue.operands)};
  both.problem.statistics = own.problem.statistics;
  add_conv_layer(both);
}

double FoldedLayers::estimate_from(size_t first_layer) const {
  double us = 0;
  for (const LoweredLayer& layer : std::span(layers_).subspan(first_layer))
    us += layer.tactics.offered.empty() ? INFINITY : estimate_us(layer, setting_);
  return us;
}

void FoldedLayers::add_rewrite(const std::string& name, std::span<const size_t> replaced,
                               size_t first_new) {
  for (const size_t i : replaced) layers_[i].conditions.push_back({rewrites_, false});
  for (LoweredLayer& layer : std::span(layers_).subspan(first_new)) {
    layer.conditions.push_back({rewrites_, true});
    for (Tactic& tactic : layer.tactics.offered) tactic.name.insert(0, name + ", ");
  }
  ++rewrites_;
}

// The new layers are kept only if their estimates leave them a chance.
void FoldedLayers::offer(const Node& earlier, const std::string& name,
                         const std::function<void()>& add_layers) {
  const auto found = last_layers_.find(&earlier);
  const size_t first_new = layers_.size();
  if (found == last_layers_.end() || !layers_[found->second].conditions.empty() ||
      !layers_.back().conditions.empty())
    return;
  const std::array replaced = {found->second, first_new - 1};
  add_layers();
  double old_us = 0;
  for (const size_t i : replaced) old_us += estimate_us(layers_[i], setting_);
  const std::span added = std::span(layers_).subspan(first_new);
  constexpr double kHopeless = 1.25;
  if (added.empty() || estimate_from(first_new) > kHopeless * old_us) {
    layers_.resize(first_new);
    last_layers_[node_] = first_new - 1;
    return;
  }
  Origin both = earlier.origin;
  both.merge(origin_);
  for (LoweredLayer& layer : added) layer.description.nodes = both.to_text();
  add_rewrite(name, replaced, first_new);
}

void FoldedLayers::offer_unstored_skip(const Convolution& own,
                                       const fusion::Enlargement& enlargement, size_t own_layer) {
  const auto skip = fusion::skip_beside(graph_, candidates_, *node_, enlargement);
  if (!skip || layers_.size() == own_layer + 1 || !last_layers_.contains(skip->map) ||
      !last_layers_.contains(skip->other_reader))
    return;
  const View& stored = *views_[skip->map->outputs[0]];
  const View& joined = own.problem.x;
  const Dim first_channel = enlargement.first_channel == 0 ? enlargement.channels : 0;
  const std::optional<size_t> varying = varying_operand(*skip->map, own.problem.arithmetic.tf32);
  const size_t map_layer = last_layers_.at(skip->map);
  const size_t other_layer = last_layers_.at(skip->other_reader);
  Convolution other = convolutions_.at(skip->other_reader);
  if (!varying || other.problem.arithmetic != own.problem.arithmetic ||
      !layers_[other_layer].conditions.empty() ||
      !is_same_place(stored, sliced(joined, joined.rank() - 1, {first_channel, stored.channels()})))
    return;

  const size_t first_new = layers_.size();
  const double old_us = estimate_from(own_layer + 1) + estimate_us(layers_[map_layer], setting_) +
                        estimate_us(layers_[other_layer], setting_);
  take_prologue(other.problem, *skip->map, *varying);
  add_conv_layer(other);
  fold_enlargement(own, enlargement, skip->map);
  // Where the convolutions would each run the Map as a pass, there is nothing worth timing.
  constexpr double kLeastGain = 1.03;
  if (estimate_from(first_new) * kLeastGain > old_us) {
    layers_.resize(first_new);
    last_layers_[node_] = first_new - 1;
    return;
  }
  for (LoweredLayer& layer : std::span(layers_).subspan(first_new))
    layer.description.nodes = layers_[own_layer + 1].description.nodes;
  PlanLayer& earlier = layers_[first_new].description = layers_[other_layer].description;
  earlier.nodes.insert(0, layers_[map_layer].description.nodes + " + ");
  std::vector<size_t> replaced = {map_layer, other_layer, last_layers_.at(enlargement.node)};
  for (size_t i = own_layer; i < first_new; ++i) replaced.push_back(i);
  add_rewrite("skip unstored", replaced, first_new);

  // The earlier convolution must still come before those that read it.
  const auto at = [&](size_t i) { return layers_.begin() + static_cast<ptrdiff_t>(i); };
  std::rotate(at(other_layer + 1), at(first_new), at(first_new + 1));
  for (auto& [node, layer] : last_layers_)
    layer += layer > other_layer && layer < first_new ? 1 : 0;
}

void FoldedLayers::offer_folds() {
  const Convolution& own = convolutions_.at(node_);
  const ConvProblem& problem = own.problem;
  // A Scan's first and last layers mark its repeats, so none of its layers may be dropped.
  if (graph_.is_body() || problem.zero_point || !problem.output.pieces.empty() ||
      !problem.preparation.empty() || problem.geometry.rank() != 3)
    return;
  if (const auto enlargement = fusion::enlargement_before(graph_, candidates_, *node_)) {
    const size_t own_layer = layers_.size() - 1;
    offer(*enlargement->node, "folded", [&] { fold_enlargement(own, *enlargement); });
    offer_unstored_skip(own, *enlargement, own_layer);
  }
  if (const Node* factor = fusion::factor_before(graph_, candidates_, *node_))
    offer(*factor, "composed", [&] { compose(own, *factor); });
  if (const Node& earlier = graph_.producer(node_->inputs[0]); problem.groups > 1)
    offer(earlier, "expanding", [&] { keep_in_registers(own, earlier); });
  if (const auto summand = fusion::summand_of(graph_, candidates_, *node_))
    offer(*summand->node, "with shortcut", [&] { merge_shortcut(own, *summand); });
}

}  // namespace cuboid::cuda
