#include "cuda/compile/row_layers.hpp"

#include <utility>

#include "cuda/compile/perceptron.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "cuda/compile/tactics/reduce/row_norm.hpp"
#include "fusion/gathered_rows.hpp"

namespace cuboid::cuda {

void RowLayers::lower_row_norm(const RowNorm& op) {
  const auto after = fusion::gather_after(graph_, candidates_, *node_);
  if (!after)
    return add_node_layer("row norm", row_norm_kernel(op, input(), result_with_tail(*node_)));
  for (const ValueId value : after->unstored) result(value);
  origin_.merge(after->gather->origin);
  Output output{result(after->gather->outputs[0]), {node_->epilogue.expr}};
  for (const View& operand : views_of(node_->epilogue.operands))
    output.fused.operands.push_back(*reshaped(operand, {1, operand.channels()}));
  const GatheredRows gathered{*views_[after->gather->inputs[1]],
                              {.target = output.target, .is_stored = false}};
  add_layer(node_text(output.target.shape),
            {"gathering row norm", {row_norm_kernel(op, input(), output, gathered)}},
            {output.target}, bytes_of(input()) + bytes_of(output.target));
}

void RowLayers::lower_gather(const Gather& op) {
  GatheredRows gathered{input(1), fused_result()};
  const auto after = fusion::norm_after(graph_, candidates_, *node_);
  if (!after)
    return add_node_layer("gather", gather_kernel(op, input(), input(1), gathered.output));
  origin_.merge(after->norm->origin);
  gathered.output.is_stored = !after->is_only_reader;
  if (after->is_only_reader) result(after->norm->inputs[0]);
  const Output output = result_with_tail(*after->norm);
  std::vector<View> results = {output.target};
  if (gathered.output.is_stored) results.push_back(gathered.output.target);
  Dim bytes = 0;
  for (const View& view : results) bytes = bytes + bytes_of(view);
  for (const View& view : views_of(node_->reads())) bytes = bytes + bytes_of(view);
  const Kernel kernel = row_norm_kernel(*after->norm->as<RowNorm>(), input(), output, gathered);
  add_layer(node_text(output.target.shape), {"gathering row norm", {kernel}}, results, bytes);
}

bool RowLayers::join_perceptron() {
  // Apart, each layer is tuned by itself, so a small gain by the estimates might be none.
  constexpr double kLeastGain = 1.15;
  const Node* first = std::exchange(last_conv_, node_);
  const bool follows = std::exchange(layers_to_last_conv_, layers_.size()) + 1 == layers_.size();
  if (first == nullptr || !follows || !candidates_.has_one_use(first->outputs[0]) ||
      !is_perceptron(graph_, *first, *node_) || !views_[first->inputs[0]])
    return false;
  const LoweredLayer& hidden = layers_.end()[-2];
  LoweredLayer& last = layers_.back();
  const auto writes_only = [&](const LoweredLayer& layer, const Node& node) {
    return layer.results.size() == 1 && is_same_place(layer.results[0], *views_[node.outputs[0]]);
  };
  if (!writes_only(hidden, *first) || !writes_only(last, *node_)) return false;
  Tactics tactics = perceptron_tactics(graph_,
                                       {*views_[first->inputs[0]], *first,
                                        views_of(first->epilogue.operands), *node_, fused_result()},
                                       setting_);
  Tactic apart = best_by_rule(hidden.tactics);
  const Tactic& second = best_by_rule(last.tactics);
  apart.name += ", then " + second.name;
  apart.kernels.insert(apart.kernels.end(), second.kernels.begin(), second.kernels.end());
  apart.estimate_us += second.estimate_us;
  if (tactics.offered.empty() || best_by_rule(tactics).estimate_us * kLeastGain > apart.estimate_us)
    return false;
  tactics.offered.insert(tactics.offered.begin(), std::move(apart));
  last.tactics = std::move(tactics);
  Origin origin = first->origin;
  origin.merge(origin_);
  PlanLayer& both = last.description;
  both.nodes = origin.to_text();
  both.op =
      hidden.description.op + " -> " + to_text(last.results[0].shape, graph_.signature().symbols);
  both.flops = both.flops + hidden.description.flops;
  both.bytes = both.bytes + hidden.description.bytes - (bytes_of(hidden.results[0]) * 2);
  layers_.erase(layers_.end() - 2);
  // No fold may replace the joined layer.
  last_layers_.erase(first);
  last_layers_.erase(node_);
  last_conv_ = nullptr;
  return true;
}

}  // namespace cuboid::cuda
