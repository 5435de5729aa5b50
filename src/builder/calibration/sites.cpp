#include "builder/calibration/sites.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "builder/calibration/sharing.hpp"
#include "ir/quantised.hpp"
#include "ir/quantiser.hpp"
#include "passes/rewriter.hpp"

namespace cuboid::calibration {
namespace {

template <typename... Ops>
bool is_one_of(const Node& node) {
  return ((node.as<Ops>() != nullptr) || ...);
}

bool is_never_negative(const Expr& expr, const std::vector<bool>& operands) {
  using enum ScalarOp;
  std::vector<bool> known;
  for (const Instruction& step : expr.code) {
    const auto [a, b, c] = step.arguments;
    const ScalarOp op = step.op;
    bool holds = !is_signed_integer(step.type) && !is_float(step.type);
    if (op == kOperand) holds = operands[step.integer];
    if (is_float(step.type)) {
      if (op == kConstant) holds = step.real >= 0;
      if (op == kCast) holds = known[a];
      if (op == kMax) holds = known[a] || known[b];
      if (op == kMin || op == kAdd || op == kMul || op == kDiv) holds = known[a] && known[b];
      if (op == kSelect) holds = known[b] && known[c];
      holds |= op == kAbs || op == kExp || op == kSigmoid || op == kSoftplus || op == kSqrt;
    }
    known.push_back(holds);
  }
  return known.back();
}

// By the ops alone, so that a cache, which has one number for a tensor, gives the same engine as
// the data did.
std::vector<bool> find_unsigned(const Graph& graph) {
  std::vector<bool> known(graph.value_count());
  for (const Node& node : graph.nodes()) {
    std::vector<bool> operands;
    for (const ValueId input : node.inputs) operands.push_back(known[input]);
    bool holds = false;
    if (const auto* map = node.as<Map>()) {
      holds = is_never_negative(map->expr, operands);
    } else if (const auto* constant = node.as<Constant>()) {
      holds = constant->value.count() == 1 && constant->value.real(0) >= 0;
    } else if (const auto* resize = node.as<Resize>()) {
      holds = operands[0] && resize->interpolation != Interpolation::kCubic &&
              resize->extrapolation_value >= 0;
    } else if (is_one_of<Pool, Reduce, Reshape, Transpose, Slice, Concat, Pad, Expand>(node)) {
      holds = std::count(operands.begin(), operands.end(), false) == 0;
    }
    known[node.outputs[0]] = holds;
  }
  return known;
}

bool suits_integers(const Graph& graph, const Node& node, const Widths& narrowest) {
  const auto* conv = node.as<Conv>();
  if (!is_one_of<Conv, MatMul>(node) || node.origin.precision) return false;
  const Tensor* weights = graph.constant(node.inputs[1]);
  if (weights == nullptr || weights->count() == 0 || !is_float(weights->type()) ||
      weights->type() == DType::kF64)
    return false;
  const Extents& extents = weights->extents();
  const int64_t filters = conv != nullptr ? extents.front() : extents.back();
  const int64_t channels = extents[extents.size() - (conv != nullptr ? 1 : 2)];
  const int64_t terms = weights->count() / filters;
  if (conv != nullptr ? conv->groups != 1 || conv->window.size() > kMostIntegerAxes
                      : terms != channels)
    return false;
  return (channels >= narrowest.channels ||
          (narrowest.takes_stems && is_large_stem(channels, terms))) &&
         filters >= narrowest.filters && terms >= narrowest.terms && terms <= kMostIntegerDepth;
}

// Such as a squeeze-excite's, or a classifier's. Quantising its input takes longer than it does.
bool is_tiny(const Graph& graph, const Node& layer) {
  constexpr int64_t kMostWeights = 1 << 20, kMostRows = 16;
  const Shape& shape = graph.shape(layer.outputs[0]);
  const Dim voxels =
      shape.size() < 2 ? 1 : element_count(Shape(shape.begin() + 1, shape.end() - 1));
  return voxels == 1 &&
         (!shape[0].is_constant() || shape.size() < 2 || shape[0].value() <= kMostRows) &&
         graph.constant(layer.inputs[1])->count() < kMostWeights;
}

const Node& layer_before(const Graph& graph, const Node& node) {
  const Node* earlier = &graph.producer(node.inputs[0]);
  while (is_one_of<Transpose, Pad, Map>(*earlier) && !earlier->inputs.empty())
    earlier = &graph.producer(earlier->inputs[0]);
  return *earlier;
}

bool has_one_tap(const Node& node) {
  return node.as<Conv>() != nullptr && node.as<Conv>()->groups == 1 &&
         tap_count(node.as<Conv>()->window) == 1;
}

// The 1x1x1 layers of inverted bottlenecks, with their shortcuts. Memory bounds them, and in floats
// their wide tensor need not be stored.
std::set<const Node*> find_bottlenecks(const Graph& graph) {
  const auto widening_before = [&](const Node& node) -> const Node* {
    const auto* conv = node.as<Conv>();
    if (conv == nullptr || graph.shape(node.inputs[0]).back() != conv->groups) return nullptr;
    const Node& first = layer_before(graph, node);
    const bool widens =
        has_one_tap(first) &&
        graph.shape(first.inputs[0]).back().upper_bound().value_or(INT64_MAX) < conv->groups;
    return widens ? &first : nullptr;
  };
  std::set<const Node*> sources;
  for (const Node& node : graph.nodes()) {
    if (const Node* first = widening_before(node))
      sources.insert({&node, &layer_before(graph, *first)});
  }
  std::set<const Node*> found;
  for (const Node& node : graph.nodes()) {
    if (has_one_tap(node) && sources.contains(&layer_before(graph, node))) found.insert(&node);
  }
  return found;
}

ValueId add_cast(passes::Rewriter& edit, ValueId value, DType type, const Origin& origin) {
  if (edit.element(value) == type) return value;
  Expr expr;
  expr.cast(expr.operand(0, edit.element(value)), type);
  return edit.add(Map{expr}, {value}, origin);
}

// With a scale for each filter, which is the first axis or the last.
ValueId add_quantised_weights(passes::Rewriter& edit, const Node& layer) {
  const Tensor& given = *edit.constant(layer.inputs[1]);
  const Tensor weights = given.type() == DType::kF32 ? given : converted(given, DType::kF32);
  const bool is_conv = layer.as<Conv>() != nullptr;
  const int axis = is_conv ? 0 : weights.rank() - 1;
  const int64_t filters = weights.extents()[axis];
  const int64_t terms = weights.count() / filters;
  const int64_t step = is_conv ? 1 : filters;
  Extents row(weights.rank(), 1);
  const Tensor zero(DType::kI8, row);
  row[axis] = filters;
  Tensor scales(DType::kF32, row);
  Tensor levels(DType::kI8, weights.extents());
  for (int64_t filter = 0; filter < filters; ++filter) {
    const int64_t first = is_conv ? filter * terms : filter;
    const float* source = weights.data<float>() + first;
    float largest = 0;
    for (int64_t i = 0; i < terms; ++i) {
      if (!std::isfinite(source[i * step]))
        fail("its weights are not finite, so INT8 cannot hold them");
      largest = std::max(largest, std::abs(source[i * step]));
    }
    const float scale = std::isnormal(largest / kLargestLevel) ? largest / kLargestLevel : 1;
    scales.set_real(filter, scale);
    int8_t* target = levels.mutable_data<int8_t>() + first;
    for (int64_t i = 0; i < terms; ++i)
      target[i * step] = static_cast<int8_t>(std::lrint(source[i * step] / scale));
  }
  return edit.add(Dequantize{},
                  {edit.add_constant(levels), edit.add_constant(scales), edit.add_constant(zero)},
                  layer.origin);
}

ValueId add_pair(passes::Rewriter& edit, ValueId x, const Range& range, const Origin& origin) {
  const Quantize op = range.is_unsigned ? Quantize{DType::kU8, 0, UINT8_MAX} : Quantize{};
  const double scale = range.scale * (range.is_unsigned ? kLargestLevel / double{UINT8_MAX} : 1);
  const Extents ones(edit.shape(x).size(), 1);
  const ValueId step = edit.add_constant(Tensor::of_reals(DType::kF32, ones, {&scale, 1}));
  const ValueId zero = edit.add_constant(Tensor(op.type, ones));
  return edit.add(Dequantize{}, {edit.add(op, {x, step, zero}, origin), step, zero}, origin);
}

// Without a range, its input is quantised already.
ValueId add_quantised_layer(passes::Rewriter& edit, const Node& layer, const Range* range) {
  ValueId x = add_cast(edit, layer.inputs[0], DType::kF32, layer.origin);
  if (range != nullptr) x = add_pair(edit, x, *range, layer.origin);
  const ValueId result = edit.add(layer.op, {x, add_quantised_weights(edit, layer)}, layer.origin);
  return add_cast(edit, result, edit.result_type(layer).element, layer.origin);
}

void add_probe(Graph& graph, ValueId value, std::span<const int64_t> symbols,
               std::vector<ValueId>& results) {
  constexpr int64_t kSampled = 1 << 19;
  const Dim count = element_count(graph.shape(value));
  Expr widening;
  widening.cast(widening.operand(0, graph.type(value).element), DType::kF32);
  if (graph.type(value).element != DType::kF32) value = graph.add(Map{widening}, {value});
  const ValueId flat = graph.add(Reshape{{count}}, {value});
  // A step that divides no extent meets every channel.
  const int64_t elements = std::max<int64_t>(count.evaluate(symbols), 1);
  int64_t step = (elements / kSampled) + 1;
  while (std::gcd(step, elements) != 1) ++step;
  for (const Reduce::Kind kind : {Reduce::Kind::kMin, Reduce::Kind::kMax})
    results.push_back(graph.add(Reduce{kind, {0}}, {flat}));
  results.push_back(graph.add(Slice{{{0, ceil_div(count, Dim(step)), step}}}, {flat}));
}

}  // namespace

ValueNames name_values(const Graph& graph, const std::map<std::string, std::string>& tensor_names,
                       const std::string& prefix) {
  std::map<std::string, ValueId> results;  // of the last node that stands for each of the model's
  for (const Node& node : graph.nodes()) {
    if (!node.inputs.empty() && !node.origin.names.empty())
      results[node.origin.names[0]] = node.outputs[0];
  }
  ValueNames names;
  std::set<std::string> taken;
  const auto name = [&](ValueId value, const std::string& own) {
    if (is_float(graph.type(value).element) && taken.insert(own).second)
      names[value] = prefix + own;
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i)
    name(graph.inputs()[i], graph.signature().inputs[i].name);
  for (const auto& [node, value] : results) {
    const auto found = tensor_names.find(node);
    name(value, found != tensor_names.end() ? found->second : node);
  }
  // What a layer reads may lie inside one of the model's nodes.
  std::map<std::string, int> inner;
  for (const Node& node : graph.nodes()) {
    if (!is_one_of<Conv, MatMul>(node)) continue;
    ValueId value = node.inputs[0];
    while (!names.contains(value) && is_one_of<Transpose, Reshape>(graph.producer(value)))
      value = graph.producer(value).inputs[0];
    const std::string layer = node.origin.to_text();
    if (!names.contains(value)) name(value, text("{} (input {})", layer, inner[layer]++));
  }
  return names;
}

std::vector<Site> find_sites(const Graph& graph, const ValueNames& names, const Widths& narrowest) {
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  const std::set<const Node*> bottlenecks = find_bottlenecks(graph);
  std::vector<Site> sites;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    if (!suits_integers(graph, node, narrowest)) continue;
    if (narrowest.spares_joined && (is_tiny(graph, node) || bottlenecks.contains(&node))) continue;
    ValueId value = node.inputs[0];
    while (!names.contains(value) && is_one_of<Transpose, Reshape>(graph.producer(value)))
      value = graph.producer(value).inputs[0];
    if (!names.contains(value)) continue;
    auto site = std::ranges::find(sites, value, &Site::value);
    if (site == sites.end())
      site = sites.insert(site, {names.at(value), value, is_unsigned[value]});
    site->layers.push_back(id);
  }
  return sites;
}

bool is_quantised(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), is_one_of<Dequantize>);
}

Graph quantised(const Graph& graph, const std::vector<Site>& sites, const Scales& scales) {
  std::map<ValueId, const Site*> by_result;
  for (const Site& site : sites) {
    if (!scales.contains(site.tensor)) continue;
    for (const NodeId layer : site.layers) by_result[graph.nodes()[layer].outputs[0]] = &site;
  }
  const Sharing sharing = share_ranges(graph, sites, scales);
  const passes::Rule rule = [&](passes::Rewriter& edit, const Node& node) -> passes::Replacement {
    const ValueId result = node.outputs[0];
    const auto layer = by_result.find(result);
    const bool is_shared = sharing.forks.contains(result);
    if (layer == by_result.end() && !is_shared) return {};
    ValueId y = 0;
    if (layer == by_result.end()) {
      y = edit.add(node.op, node.inputs, node.origin);
    } else {
      const ValueId x = layer->second->value;
      y = add_quantised_layer(edit, node,
                              sharing.forks.contains(x) ? nullptr : &sharing.ranges.at(x));
    }
    return {is_shared ? add_pair(edit, y, sharing.ranges.at(result), node.origin) : y};
  };
  int64_t unlimited = INT64_MAX;
  return passes::rewrite(graph, rule, unlimited);
}

// Each probe follows its value at once, so that the value's memory is soon free.
Graph with_probes(const Graph& graph, const std::vector<ValueId>& values,
                  std::span<const int64_t> symbols) {
  std::map<ValueId, std::vector<ValueId>> probes;
  for (const ValueId value : values) probes[value] = {};
  Graph result = graph.rebuilt([&](Graph& target) {
    std::vector<ValueId> ids(graph.value_count());
    for (size_t i = 0; i < graph.inputs().size(); ++i) ids[graph.inputs()[i]] = target.inputs()[i];
    const auto renumbered = [&](std::vector<ValueId> own) {
      for (ValueId& value : own) value = ids[value];
      return own;
    };
    for (const Node& node : graph.nodes()) {
      if (node.as<Input>() == nullptr) {
        ValueId next = target.add(node.op, renumbered(node.inputs), node.origin);
        for (const ValueId output : node.outputs) ids[output] = next++;
      }
      for (const ValueId output : node.outputs) {
        if (probes.contains(output)) add_probe(target, ids[output], symbols, probes[output]);
      }
    }
    return renumbered(graph.outputs());
  });
  for (const ValueId value : values) {
    for (const ValueId probe : probes[value])
      result.add_output(text("probe {}", result.outputs().size()), probe);
  }
  return result;
}

}  // namespace cuboid::calibration
