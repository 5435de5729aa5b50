#include "cuda/compile/layer_list.hpp"

#include "base/text.hpp"
#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {

std::vector<View> LayerList::views_of(const std::vector<ValueId>& values) const {
  std::vector<View> views;
  for (const ValueId value : values) views.push_back(*views_[value]);
  return views;
}

Output LayerList::result_with_tail(const Node& node) {
  Output output{result(node.outputs[0]), {node.epilogue.expr, views_of(node.epilogue.operands)}};
  const std::optional<ValueId> tail = storage_.kept_tail(node.outputs[0]);
  if (tail && output.target.type == storage_.destination(*tail).type) output.tail = result(*tail);
  return output;
}

View LayerList::move_into(const View& source, const View& place) {
  if (is_same_place(source, place)) return source;
  if (element_count(place.shape) == 0) return place;
  add_layer("Copy " + to_text(place.shape, graph_.signature().symbols),
            {"copy", {copy_kernel(source, place)}}, {place}, bytes_of(source) + bytes_of(place));
  return place;
}

std::optional<Statistics> LayerList::statistics_of(const Node& node) {
  const auto* reduce = node.as<Reduce>();
  if (reduce != nullptr && reduce->kind == Reduce::Kind::kMean)
    return Statistics{.y = storage_.destination(node.outputs[0])};
  if (node.as<NormCoefficients>() == nullptr) return std::nullopt;
  Statistics wanted{.norm = node.as<NormCoefficients>()->norm,
                    .y = storage_.destination(node.outputs[0]),
                    .shift = storage_.destination(node.outputs[1])};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (!views_[node.inputs[i]]) return std::nullopt;
    wanted.gamma_and_beta.push_back(*views_[node.inputs[i]]);
  }
  return wanted;
}

std::optional<Statistics> LayerList::take_statistics(const View& y) {
  for (const Node* reader : candidates_.statistics(*node_)) {
    std::optional<Statistics> wanted = statistics_of(*reader);
    if (!wanted || !are_channel_statistics(y, *wanted)) continue;
    for (const ValueId value : reader->outputs) result(value);
    origin_.merge(reader->origin);
    return wanted;
  }
  return std::nullopt;
}

void LayerList::add_layer(std::string op, Tactics tactics, std::vector<View> results,
                          const Dim& bytes, const Dim& flops) {
  last_layers_[node_] = layers_.size();
  layers_.push_back(
      {{.nodes = origin_.to_text(), .op = std::move(op), .flops = flops, .bytes = bytes},
       std::move(tactics),
       std::move(results)});
}

std::string LayerList::node_text(const Shape& result) const {
  const std::vector<std::string>& symbols = graph_.signature().symbols;
  const std::string from =
      node_->inputs.empty() ? "" : to_text(graph_.shape(node_->inputs[0]), symbols) + " -> ";
  const std::string op = node_->as<Map>() != nullptr ? "Map" : to_text(node_->op, symbols);
  return text("{} {}{}", op, from, to_text(result, symbols));
}

void LayerList::add_node_layer(Tactics tactics) {
  const std::vector<View> results = views_of(node_->outputs);
  Dim bytes = 0;
  for (const View& view : results) bytes = bytes + bytes_of(view);
  for (const View& view : views_of(node_->reads())) bytes = bytes + bytes_of(view);
  add_layer(node_text(results[0].shape), std::move(tactics), results, bytes);
}
void LayerList::add_results(const std::optional<Statistics>& statistics) {
  if (statistics) layers_.back().results.push_back(statistics->y);
  if (statistics && statistics->norm) layers_.back().results.push_back(statistics->shift);
}

}  // namespace cuboid::cuda
