#include "passes/query_terms.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "ir/op_traits.hpp"
#include "passes/batch_axes.hpp"

namespace cuboid::passes {
namespace {

using Box = QueryTerms::Box;
using Term = QueryTerms::Term;

// No spelling comes near these, which bound the work for each node.
constexpr int kMostVisits = 64;
constexpr int64_t kMostFeatures = 256;
constexpr int64_t kMostKeyFeatures = int64_t{1} << 24;
// Rows of queries and keys stay whole vectors.
constexpr int64_t kFeatureMultiple = 8;

bool is_sum(const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || node.inputs.size() != 2 || map->expr.code.size() != 3) return false;
  const std::vector<Instruction>& code = map->expr.code;
  return code[2].op == ScalarOp::kAdd && code[0].op == ScalarOp::kOperand &&
         code[1].op == ScalarOp::kOperand && code[0].integer != code[1].integer &&
         code[2].arguments[0] != code[2].arguments[1];
}

// A mask may hold -inf, which a feature of 0 would turn into NaN.
bool comes_from_product(const Graph& graph, ValueId value) {
  while (has_role(graph.producer(value), kView)) value = graph.producer(value).inputs[0];
  return has_role(graph.producer(value), kMultiplies);
}

// The first of the axes of a term's spread that run over the keys.
std::optional<int> first_key_axis(const Term& term, int64_t keys) {
  Dim count = 1;
  for (int axis = static_cast<int>(term.spread.size()) - 1; axis >= 0; --axis) {
    count = count * term.spread[axis];
    if (!count.is_constant()) break;
    if (count == keys) return axis;
  }
  return std::nullopt;
}

Extents from_axis(const Shape& shape, int axis) {
  return evaluate(Shape(shape.begin() + axis, shape.end()), {});
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph) {}

  // The elements of a value are, in their order, those of `box` in the product, with terms added.
  struct Patch {
    Box box;
    QueryTerms sum;
  };

  std::optional<Patch> patch_of(ValueId value) {
    if (++visits_ > kMostVisits) return std::nullopt;
    const Node& node = graph_.producer(value);
    std::optional<Patch> patch;
    if (node.as<MatMul>() != nullptr) {
      patch = whole(value);
    } else if (node.as<Reshape>() != nullptr) {
      patch = patch_of(node.inputs[0]);
    } else if (node.as<Slice>() != nullptr) {
      patch = sliced(node);
    } else if (node.as<Concat>() != nullptr) {
      patch = joined(node);
    } else if (is_sum(node)) {
      patch = summed(node, 0);
      if (!patch) patch = summed(node, 1);
    }
    if (patch) patch->sum.parts.push_back(value);
    return patch;
  }

 private:
  std::optional<Patch> whole(ValueId product) const {
    const Shape& shape = graph_.shape(product);
    if (!shape.back().is_constant() || !shape.end()[-2].is_constant()) return std::nullopt;
    return Patch{{.rows = shape.end()[-2].value(), .columns = shape.back().value()},
                 {.product = product}};
  }

  // For a value that has the product's axes.
  std::optional<Patch> matrices_of(ValueId value) {
    std::optional<Patch> patch = patch_of(value);
    if (patch && graph_.shape(value) != with_matrices(batch_of(graph_.shape(patch->sum.product)),
                                                      patch->box.rows, patch->box.columns))
      return std::nullopt;
    return patch;
  }

  std::optional<Patch> sliced(const Node& node) {
    std::optional<Patch> patch = matrices_of(node.inputs[0]);
    if (!patch || !patch->sum.terms.empty()) return std::nullopt;
    const std::vector<Slice::Range>& ranges = node.as<Slice>()->ranges;
    const auto is_run = [](const Slice::Range& range) {
      return range.step == 1 && range.start.is_constant();
    };
    const Shape& shape = graph_.shape(node.outputs[0]);
    if (!std::ranges::all_of(ranges, is_run) || !shape.back().is_constant() ||
        !shape.end()[-2].is_constant() || batch_of(shape) != batch_of(graph_.shape(node.inputs[0])))
      return std::nullopt;
    patch->box = {patch->box.first_row + ranges.end()[-2].start.value(), shape.end()[-2].value(),
                  patch->box.first_column + ranges.back().start.value(), shape.back().value()};
    return patch;
  }

  std::optional<Patch> joined(const Node& node) {
    const int from_end = graph_.type(node.outputs[0]).rank() - node.as<Concat>()->axis;
    std::optional<Patch> all = from_end <= 2 ? matrices_of(node.inputs[0]) : std::nullopt;
    for (size_t i = 1; all && i < node.inputs.size(); ++i) {
      const std::optional<Patch> next = matrices_of(node.inputs[i]);
      if (!next || next->sum.product != all->sum.product) return std::nullopt;
      Box& box = all->box;
      if (next->box.first_row != box.first_row + (from_end == 2 ? box.rows : 0) ||
          next->box.first_column != box.first_column + (from_end == 1 ? box.columns : 0))
        return std::nullopt;
      (from_end == 2 ? box.rows : box.columns) +=
          from_end == 2 ? next->box.rows : next->box.columns;
      QueryTerms& sum = all->sum;
      sum.parts.insert(sum.parts.end(), next->sum.parts.begin(), next->sum.parts.end());
      if (next->sum.terms.empty()) continue;
      if (!sum.terms.empty()) return std::nullopt;
      sum.terms = next->sum.terms;
      sum.box = next->sum.box;
    }
    return all;
  }

  std::optional<Patch> summed(const Node& node, int side) {
    const Shape& shape = graph_.shape(node.outputs[0]);
    if (graph_.shape(node.inputs[side]) != shape) return std::nullopt;
    std::optional<Patch> patch = patch_of(node.inputs[side]);
    if (!patch || (!patch->sum.terms.empty() && patch->sum.box != patch->box)) return std::nullopt;
    patch->sum.box = patch->box;
    return add_terms({node.inputs[1 - side], shape}, patch->sum) ? patch : std::nullopt;
  }

  bool add_terms(const Term& term, QueryTerms& sum) {
    if (++visits_ > kMostVisits) return false;
    const Node& node = graph_.producer(term.value);
    if (is_sum(node) || node.as<Expand>() != nullptr) {
      return std::ranges::all_of(
          node.inputs, [&](ValueId input) { return add_terms({input, term.spread}, sum); });
    }
    if (node.as<Reshape>() != nullptr && graph_.shape(term.value) == term.spread)
      return add_terms({node.inputs[0], graph_.shape(node.inputs[0])}, sum);
    const std::optional<int> axis = first_key_axis(term, sum.box.columns);
    if (!axis || !comes_from_product(graph_, term.value)) return false;
    sum.terms.push_back(term);
    const Shape& own = graph_.shape(term.value);
    return is_static(Shape(own.begin() + *axis, own.end())) &&
           element_count(from_axis(own, *axis)) < sum.box.columns;
  }

  const Graph& graph_;
  int visits_ = 0;
};

int64_t feature_count(const Graph& graph, const Term& term, const Box& box) {
  return element_count(from_axis(graph.shape(term.value), *first_key_axis(term, box.columns)));
}

int64_t feature_count(const Graph& graph, const QueryTerms& found) {
  int64_t count = 0;
  for (const Term& term : found.terms) count += feature_count(graph, term, found.box);
  return count;
}

// Which of a term's features belongs to a key of the box.
int64_t feature_of(int64_t key, const Extents& own, const Extents& spread) {
  int64_t feature = 0;
  int64_t stride = 1;
  for (size_t axis = own.size(); axis-- > 0; key /= spread[axis]) {
    feature += key % own[axis] * stride;
    stride *= own[axis];
  }
  return feature;
}

ValueId expanded(Rewriter& edit, ValueId value, const Shape& shape, const Origin& origin) {
  return edit.shape(value) == shape ? value : edit.add(Expand{shape}, {value}, origin);
}

}  // namespace

std::optional<QueryTerms> find_query_terms(const Graph& graph, ValueId scores) {
  const auto patch = Finder(graph).patch_of(scores);
  if (!patch || patch->sum.terms.empty()) return std::nullopt;
  const Shape& shape = graph.shape(patch->sum.product);
  const int64_t features = feature_count(graph, patch->sum);
  if (!have_same_matrices(graph.shape(scores), shape) || shape.end()[-2] != patch->box.rows ||
      shape.back() != patch->box.columns || features > kMostFeatures ||
      patch->box.columns > kMostKeyFeatures / kMostFeatures)
    return std::nullopt;
  return patch->sum;
}

std::pair<ValueId, ValueId> add_features(Rewriter& edit, const QueryTerms& found, ValueId queries,
                                         ValueId keys, const Origin& origin) {
  const Box& box = found.box;
  const Shape scores = edit.shape(found.product);
  const Shape batch = batch_of(scores);
  const int last = static_cast<int>(scores.size()) - 1;
  const int64_t depth = edit.shape(queries).back().value();
  const int64_t width =
      round_up(depth + feature_count(edit.graph(), found), kFeatureMultiple) - depth;

  Extents extents(scores.size(), 1);
  extents[last - 1] = scores.back().value();
  extents[last] = width;
  Tensor positions(DType::kF32, extents);
  std::vector<ValueId> features;
  int64_t first = 0;
  for (const Term& term : found.terms) {
    const int axis = *first_key_axis(term, box.columns);
    Shape shape = edit.shape(term.value);
    const Extents own = from_axis(shape, axis);
    const Extents spread = from_axis(term.spread, axis);
    for (int64_t key = 0; key < box.columns; ++key)
      positions.set_real(((box.first_column + key) * width) + first + feature_of(key, own, spread),
                         1);
    std::copy_n(term.spread.begin(), axis, shape.begin());
    features.push_back(edit.reshape(expanded(edit, term.value, shape, origin),
                                    with_matrices(batch, box.rows, element_count(own)), origin));
    first += element_count(own);
  }

  const Shape zeros(batch.size(), 0);
  const Pad border{
      .before = with_matrices(zeros, box.first_row, 0),
      .after = with_matrices(zeros, scores[last - 1] - box.first_row - box.rows, width - first)};
  ValueId more = features.size() == 1 ? features[0] : edit.add(Concat{last}, features, origin);
  if (box.rows != scores[last - 1] || width != first)
    more = edit.add(border, {more, edit.add_constant(Tensor(DType::kF32, {}))}, origin);
  const auto widened = [&](ValueId matrices, ValueId extra) {
    const Dim rows = edit.shape(matrices).end()[-2];
    const ValueId own = expanded(edit, matrices, with_matrices(batch, rows, depth), origin);
    return edit.add(Concat{last},
                    {own, expanded(edit, extra, with_matrices(batch, rows, width), origin)},
                    origin);
  };
  const ValueId wide_queries = widened(queries, more);
  return {wide_queries, widened(keys, edit.add_constant(positions))};
}

}  // namespace cuboid::passes
