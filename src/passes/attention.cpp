// Finds softmax(f(queries times keys)) times values, whatever lies between the three.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "passes/batch_axes.hpp"
#include "passes/query_terms.hpp"
#include "passes/rules.hpp"
#include "passes/score_expr.hpp"

namespace cuboid::passes {
namespace {

using enum ScalarOp;

// No spelling comes near this, which bounds the work for each node.
constexpr int kMostVisits = 256;
// A kernel holds a tile of whole heads. Longer sums are better off as plain products.
constexpr int64_t kLargestHead = 1024;

bool is_head_size(const Dim& size) {
  return size.is_constant() && size.value() >= 1 && size.value() <= kLargestHead;
}

Permutation swap_of_last_two(size_t rank) {
  Permutation permutation = identity(rank);
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return permutation;
}

// The input that an instruction of a Map is, if nothing else in the Map reads it.
std::optional<ValueId> sole_read(const Node& map, int index) {
  const std::vector<Instruction>& code = map.as<Map>()->expr.code;
  if (code[index].op != kOperand) return std::nullopt;
  const ValueId value = map.inputs[code[index].integer];
  int reads = 0;
  for (const Instruction& step : code) {
    for (const int argument : std::span(step.arguments).first(arity(step.op)))
      reads += code[argument].op == kOperand && map.inputs[code[argument].integer] == value ? 1 : 0;
  }
  return reads == 1 ? std::optional(value) : std::nullopt;
}

// The factor, if the node multiplies its one input by a number.
std::optional<double> scale_of(const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || node.inputs.size() != 1 || map->expr.code.size() != 3) return std::nullopt;
  const Instruction& last = map->expr.code.back();
  const Instruction& a = map->expr.code[last.arguments[0]];
  const Instruction& b = map->expr.code[last.arguments[1]];
  double scale = 0;
  if (last.op == kMul && a.op == kConstant && b.op == kOperand) scale = a.real;
  if (last.op == kMul && a.op == kOperand && b.op == kConstant) scale = b.real;
  if (last.op == kDiv && a.op == kOperand && b.op == kConstant && b.real != 0) scale = 1 / b.real;
  // The product of several is still a normal float.
  return std::abs(scale) > 1e-6 && std::abs(scale) < 1e6 ? std::optional(scale) : std::nullopt;
}

// Half models round their weights, which a kernel does as it sees fit.
bool only_rounds(const Node& node) {
  const auto* map = node.as<Map>();
  return map != nullptr && node.inputs.size() == 1 &&
         std::ranges::all_of(map->expr.code, [](const Instruction& step) {
           return is_float(step.type) && step.type != DType::kF64 &&
                  (step.op == kOperand || step.op == kCast);
         });
}

// What follows the softmax.
struct Weights {
  ValueId softmax = 0;
  bool zeroes_nan = false;
  std::optional<Stacked> factor;
  // Maps that scale or zero whole rows, and so can follow the attention, with the input that they
  // do it to. The first comes first.
  std::vector<std::pair<ValueId, ValueId>> row_maps;
  std::vector<ValueId> parts;
};

// Queries, keys or values, beneath the spelling of a product's operand.
struct Matrices {
  Stacked stacked;
  bool is_transposed = false;
  double scale = 1;
};

class Matcher {
 public:
  Matcher(Rewriter& edit, const Node& node)
      : edit_(edit), graph_(edit.graph()), node_(node), score_(edit) {}

  Replacement run() {
    const std::optional<Weights> weights = weights_of(node_.inputs[0]);
    if (!weights) return {};
    parts_.insert(weights->parts.begin(), weights->parts.end());
    const ValueId scores = without_shift(graph_.producer(weights->softmax).inputs[0]);
    if (!find_product(scores)) return {};
    const Node product = graph_.producer(query_terms_ ? query_terms_->product : root_);
    const Shape result = edit_.result_type(node_).shape;
    const Shape batch = batch_of(graph_.shape(product.outputs[0]));
    if (product.origin.precision != node_.origin.precision ||
        batch_of(graph_.shape(node_.inputs[0])) != batch_of(result) ||
        !is_head_size(graph_.shape(product.inputs[0]).back()) || !is_head_size(result.back()))
      return {};

    const bool takes_scales = !query_terms_;
    const Matrices queries = matrices_of(product.inputs[0], batch, false, takes_scales);
    const Matrices keys = matrices_of(product.inputs[1], batch, true, takes_scales);
    const Matrices values = matrices_of(node_.inputs[1], batch_of(result), false, false);
    written_[root_] = score_.product(queries.scale * keys.scale);
    const std::optional<int> last = write_score(scores);
    auto score = last ? score_.finish(*last) : std::nullopt;
    if (!score || !are_parts_private()) return {};

    std::vector<Stacked> inputs = {queries.stacked, keys.stacked, values.stacked};
    inputs.insert(inputs.end(), score->terms.begin(), score->terms.end());
    if (weights->factor) inputs.push_back(*weights->factor);
    const std::optional<std::vector<Shape>> shapes = in_one_batch(inputs);
    if (!shapes) return {};

    const Origin origin = origin_of_parts();
    inputs[0].value = upright(queries, origin);
    inputs[1].value = upright(keys, origin);
    inputs[2].value = upright(values, origin);
    std::vector<ValueId> operands = place(inputs, *shapes, origin);
    const Attention op{score->expr, weights->zeroes_nan, weights->factor.has_value()};
    return {with_row_maps(edit_.add(op, operands, origin), *weights, result)};
  }

 private:
  bool regroups_batch(const Node& node) const {
    return node.as<Reshape>() != nullptr &&
           have_same_matrices(graph_.shape(node.inputs[0]), graph_.shape(node.outputs[0]));
  }

  // ---- From the weights back to the softmax ----

  std::optional<Weights> weights_of(ValueId value) {
    if (++visits_ > kMostVisits || edit_.element(value) != DType::kF32) return std::nullopt;
    const Node& node = graph_.producer(value);
    std::optional<Weights> found;
    if (const auto* softmax = node.as<Softmax>()) {
      if (!softmax->logarithm && softmax->axis == graph_.type(value).rank() - 1)
        found = Weights{.softmax = value};
    } else if (regroups_batch(node) || only_rounds(node)) {
      found = weights_of(node.inputs[0]);
    } else if (const auto* map = node.as<Map>()) {
      const Instruction& last = map->expr.code.back();
      if (last.op == kMul) {
        found = mapped_weights(node, 0);
        if (!found) found = mapped_weights(node, 1);
      } else if (last.op == kSelect && map->expr.code[last.arguments[1]].op == kConstant &&
                 map->expr.code[last.arguments[1]].real == 0) {
        found = mapped_weights(node, 2);
      }
    }
    if (found) found->parts.push_back(value);
    return found;
  }

  // Of a Map whose last instruction scales or zeroes its argument `side`.
  std::optional<Weights> mapped_weights(const Node& map, int side) {
    const Instruction& last = map.as<Map>()->expr.code.back();
    const std::optional<ValueId> input = sole_read(map, last.arguments[side]);
    const Shape& shape = graph_.shape(map.outputs[0]);
    auto found = input && graph_.shape(*input) == shape ? weights_of(*input) : std::nullopt;
    if (!found) return std::nullopt;
    const auto is_by_row = [&](ValueId other) {
      return other == *input || graph_.shape(other).back() == 1;
    };
    if (std::ranges::all_of(map.inputs, is_by_row)) {
      found->row_maps.emplace_back(map.outputs[0], *input);
      return found;
    }
    const std::optional<ValueId> other = sole_read(map, last.arguments[side == 0 ? 1 : 0]);
    if (!other || found->factor || !found->row_maps.empty()) return std::nullopt;
    if (last.op == kMul) {
      found->factor = {*other, graph_.shape(*other), batch_of(shape)};
      return found;
    }
    const Node& test = graph_.producer(*other);
    if (test.as<Map>() == nullptr || test.inputs != std::vector{*input} ||
        test.as<Map>()->expr.code.size() != 2 || test.as<Map>()->expr.code[1].op != kIsNan)
      return std::nullopt;
    found->zeroes_nan = true;
    found->parts.push_back(*other);
    return found;
  }

  // ---- From the softmax back to the product ----

  // A softmax subtracts each row's maximum itself.
  ValueId without_shift(ValueId scores) {
    const Node& node = graph_.producer(scores);
    if (node.as<Map>() == nullptr || node.as<Map>()->expr.code.back().op != kSub) return scores;
    const auto [left, right, unused] = node.as<Map>()->expr.code.back().arguments;
    const std::optional<ValueId> given = sole_read(node, left);
    const std::optional<ValueId> shift = sole_read(node, right);
    const auto most = shift ? edit_.producer<Reduce>(*shift) : std::nullopt;
    if (!given || !most || most->op.kind != Reduce::Kind::kMax || most->inputs[0] != *given ||
        most->op.axes != std::vector{graph_.type(scores).rank() - 1})
      return scores;
    parts_.insert({scores, *shift});
    return *given;
  }

  // The inputs of a node through which its scores may have come.
  std::vector<ValueId> carriers(ValueId value) const {
    const Node& node = graph_.producer(value);
    if (regroups_batch(node)) return node.inputs;
    std::vector<ValueId> found;
    for (const ValueId input : node.as<Map>() != nullptr ? node.inputs : std::vector<ValueId>{}) {
      if (graph_.shape(input) == graph_.shape(value)) found.push_back(input);
    }
    return found;
  }

  bool find_product(ValueId value) {
    if (++visits_ > kMostVisits) return false;
    query_terms_ = find_query_terms(graph_, value);
    if (query_terms_ || (edit_.producer<MatMul>(value) && edit_.element(value) == DType::kF32)) {
      root_ = value;
      parts_.insert(value);
      if (query_terms_) parts_.insert(query_terms_->parts.begin(), query_terms_->parts.end());
      return true;
    }
    return std::ranges::any_of(carriers(value), [&](ValueId input) { return find_product(input); });
  }

  bool carries(ValueId value) {
    if (value <= root_ || ++visits_ > kMostVisits) return value == root_;
    return std::ranges::any_of(carriers(value), [&](ValueId input) { return carries(input); });
  }

  std::optional<int> write_score(ValueId value) {
    if (const auto known = written_.find(value); known != written_.end()) return known->second;
    const Node& node = graph_.producer(value);
    parts_.insert(value);
    std::vector<int> operands;
    for (const ValueId input : node.inputs) {
      const std::optional<int> operand =
          carries(input) ? write_score(input) : score_.term(input, batch_of(graph_.shape(value)));
      if (!operand || visits_ > kMostVisits) return std::nullopt;
      operands.push_back(*operand);
    }
    const std::optional<int> result =
        node.as<Map>() != nullptr ? score_.apply(node.as<Map>()->expr, operands) : operands[0];
    if (result) written_[value] = *result;
    return result;
  }

  // Scores or weights that something else reads must be stored anyway.
  bool are_parts_private() const {
    std::map<ValueId, int> reads = {{node_.inputs[0], 1}};
    for (const ValueId part : parts_) {
      for (const ValueId input : graph_.producer(part).inputs) ++reads[input];
    }
    return std::ranges::all_of(parts_,
                               [&](ValueId part) { return reads[part] == edit_.uses(part); });
  }

  // ---- The operands ----

  Matrices matrices_of(ValueId value, const Shape& batch, bool is_transposed,
                       bool takes_scales) const {
    const Shape& given = graph_.shape(value);
    Matrices found{{value, given, batch}, is_transposed};
    Stacked& stacked = found.stacked;
    if (is_transposed) stacked.own = gathered(given, swap_of_last_two(given.size()));
    for (bool has_scale = false;;) {
      const Node& node = graph_.producer(stacked.value);
      const Shape& shape = graph_.shape(stacked.value);
      const auto* transpose = node.as<Transpose>();
      const std::optional<double> scale = takes_scales ? scale_of(node) : std::nullopt;
      if (scale && !std::exchange(has_scale, true)) {
        found.scale = *scale;
      } else if (transpose != nullptr && transpose->permutation == swap_of_last_two(shape.size())) {
        found.is_transposed = !found.is_transposed;
      } else if (node.as<Expand>() != nullptr && batch_of(stacked.own) == stacked.batch &&
                 !query_terms_ && have_same_matrices(shape, graph_.shape(node.inputs[0]))) {
        stacked.batch = batch_of(shape);  // heads that share their keys
        stacked.own = with_matrices(batch_of(graph_.shape(node.inputs[0])), stacked.own.end()[-2],
                                    stacked.own.back());
      } else if (!regroups_batch(node)) {
        return found;
      }
      stacked.value = node.inputs[0];
    }
  }

  ValueId upright(const Matrices& matrices, const Origin& origin) {
    const ValueId value = matrices.stacked.value;
    if (!matrices.is_transposed) return value;
    return edit_.transpose(value, swap_of_last_two(graph_.shape(value).size()), origin);
  }

  // The inputs' shapes in one batch that each of theirs is a regrouping of.
  std::optional<std::vector<Shape>> in_one_batch(const std::vector<Stacked>& inputs) const {
    std::optional<Shape> split = inputs[0].batch;
    for (const Stacked& input : inputs) {
      if (split) split = common_split(*split, input.batch);
    }
    if (!split || std::ssize(*split) + 2 > kMaxRank) return std::nullopt;
    std::vector<Shape> shapes;
    for (const Stacked& input : inputs) {
      const std::optional<Shape> batch = in_split(input.own, input.batch, *split);
      if (!batch) return std::nullopt;
      shapes.push_back(with_matrices(*batch, input.own.end()[-2], input.own.back()));
    }
    // Only the queries and the keys may give the scores their batch.
    for (size_t axis = 0; axis < split->size(); ++axis) {
      if (shapes[0][axis] == 1 && shapes[1][axis] == 1) return std::nullopt;
    }
    return shapes;
  }

  std::vector<ValueId> place(std::vector<Stacked> inputs, std::vector<Shape> shapes,
                             const Origin& origin) {
    if (query_terms_) {
      const ValueId queries = edit_.reshape(inputs[0].value, inputs[0].own, origin);
      const ValueId keys = edit_.reshape(inputs[1].value, inputs[1].own, origin);
      std::tie(inputs[0].value, inputs[1].value) =
          add_features(edit_, *query_terms_, queries, keys, origin);
      // Both now have the whole batch.
      for (size_t axis = 0; axis + 2 < shapes[0].size(); ++axis)
        shapes[0][axis] = shapes[1][axis] = shapes[shapes[0][axis] == 1 ? 1 : 0][axis];
      shapes[0].back() = shapes[1].back() = graph_.shape(inputs[0].value).back();
    }
    std::vector<ValueId> placed;
    for (size_t i = 0; i < inputs.size(); ++i) {
      ValueId value = inputs[i].value;
      if (is_integer(edit_.element(value))) {
        Expr cast;
        cast.cast(cast.operand(0, edit_.element(value)), DType::kF32);
        value = edit_.add_constant(edit_.evaluate(Map{cast}, {value})[0]);
      }
      placed.push_back(edit_.reshape(value, shapes[i], origin));
    }
    return placed;
  }

  Origin origin_of_parts() const {
    Origin origin;
    for (const ValueId part : parts_) origin.merge({graph_.producer(part).origin.names});
    origin.merge({node_.origin.names});
    origin.precision = node_.origin.precision;
    return origin;
  }

  ValueId with_row_maps(ValueId y, const Weights& weights, const Shape& result) {
    for (const auto& [value, input] : weights.row_maps) {
      Node map = graph_.producer(value);
      Shape shape = graph_.shape(value);
      shape.back() = result.back();
      std::ranges::replace(map.inputs, input, edit_.reshape(y, shape, map.origin));
      y = edit_.add(map.op, map.inputs, map.origin);
    }
    return edit_.reshape(y, result, node_.origin);
  }

  Rewriter& edit_;
  const Graph& graph_;
  const Node& node_;
  ScoreExpr score_;
  int visits_ = 0;
  ValueId root_ = 0;  // operand 0 of the score
  std::optional<QueryTerms> query_terms_;
  std::set<ValueId> parts_;  // that the attention does not store
  std::map<ValueId, int> written_;
};

}  // namespace

Replacement recognise_attention(Rewriter& edit, const Node& node) {
  if (node.as<MatMul>() == nullptr || element_count(edit.shape(node.inputs[0])) == 0) return {};
  return Matcher(edit, node).run();
}

}  // namespace cuboid::passes
