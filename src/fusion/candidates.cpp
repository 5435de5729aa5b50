#include "fusion/candidates.hpp"

#include <algorithm>
#include <numeric>

#include "ir/op_traits.hpp"

namespace cuboid::fusion {

Candidates::Candidates(const Graph& graph) : graph_(graph), readers_(graph.readers()) {
  for (const auto& readers : readers_) uses_.push_back(static_cast<int>(readers.size()));
  for (const ValueId value : graph.outputs()) ++uses_[value];
}

const Node* Candidates::only_reader(ValueId value) const {
  return has_one_use(value) && !readers_[value].empty() ? &graph_.nodes()[readers_[value][0]]
                                                        : nullptr;
}

Source Candidates::source(ValueId value, const Node& conv) const {
  const Node& producer = graph_.producer(value);
  const bool has_prologue = producer.as<Map>() != nullptr && has_one_use(value) &&
                            graph_.type(value).element == DType::kF32 &&
                            producer.origin.precision == conv.origin.precision;
  return {value, has_prologue ? &producer : nullptr};
}

Sources Candidates::sources(const Node& conv) const {
  const ValueId input = conv.inputs[0];
  const Node& producer = graph_.producer(input);
  const auto* concat = producer.as<Concat>();
  if (concat == nullptr || !has_one_use(input) || concat->axis + 1 != graph_.type(input).rank())
    return {.parts = {source(input, conv)}};
  Sources sources{.concat = &producer};
  for (const ValueId part : producer.inputs) sources.parts.push_back(source(part, conv));
  return sources;
}

bool Candidates::is_prologue(const Node& map) const {
  const Node* reader = only_reader(map.outputs[0]);
  return reader != nullptr && has_role(*reader, kConvolves) &&
         source(reader->inputs[0], *reader).prologue == &map;
}

std::vector<const Node*> Candidates::statistics(const Node& conv) const {
  std::vector<const Node*> found;
  for (const NodeId id : readers_[conv.outputs[0]]) {
    const Node& reader = graph_.nodes()[id];
    const auto* reduce = reader.as<Reduce>();
    const bool is_mean = reduce != nullptr && reduce->kind == Reduce::Kind::kMean;
    if ((is_mean || reader.as<NormCoefficients>() != nullptr) &&
        reader.inputs[0] == conv.outputs[0])
      found.push_back(&reader);
  }
  return found;
}

const Node* Candidates::pool(const Node& conv) const {
  const Node* reader = only_reader(conv.outputs[0]);
  const bool is_pool =
      reader != nullptr && reader->as<Pool>() != nullptr && reader->epilogue.expr.empty();
  return is_pool ? reader : nullptr;
}

const Node* Candidates::channels_first(const Node& conv) const {
  const Node* reader = only_reader(conv.outputs[0]);
  const auto* transpose = reader != nullptr ? reader->as<Transpose>() : nullptr;
  if (transpose == nullptr || transpose->permutation.size() < 3) return nullptr;
  std::vector<int> wanted(transpose->permutation.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  std::rotate(wanted.begin() + 1, wanted.end() - 1, wanted.end());
  return transpose->permutation == wanted ? reader : nullptr;
}

bool Candidates::can_join(const Node& node) const {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || tap_count(conv->window) != 1) return false;
  const Dim& filters = graph_.shape(node.outputs[0]).back();
  const auto is_constant = [&](ValueId value) {
    const Tensor* constant = graph_.constant(value);
    return constant != nullptr && constant->type() == DType::kF32 && constant->count() > 0;
  };
  return is_constant(node.inputs[1]) &&
         std::ranges::all_of(node.epilogue.operands, [&](ValueId value) {
           return is_constant(value) && graph_.shape(value).back() == filters &&
                  element_count(graph_.shape(value)) == filters;
         });
}

std::vector<const Node*> Candidates::siblings(const Node& conv, size_t most,
                                              const std::function<bool(const Node&)>& suits) const {
  std::vector<const Node*> siblings = {&conv};
  if (!can_join(conv) || !suits(conv)) return siblings;
  for (const NodeId id : readers_[conv.inputs[0]]) {
    const Node& other = graph_.nodes()[id];
    if (&other <= siblings.back() || !can_join(other) || other.inputs[0] != conv.inputs[0] ||
        other.as<Conv>()->window != conv.as<Conv>()->window ||
        other.epilogue.expr != conv.epilogue.expr ||
        other.epilogue.operands.size() != conv.epilogue.operands.size() ||
        other.origin.precision != conv.origin.precision || !suits(other)) {
      continue;
    }
    siblings.push_back(&other);
    if (siblings.size() == most) break;
  }
  return siblings;
}

}  // namespace cuboid::fusion
