#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "ir/graph.hpp"
#include "passes/layout.hpp"

namespace cuboid::passes {

// A copy of a node, so it stays valid while nodes are added.
template <typename T>
struct Match {
  T op;
  std::vector<ValueId> inputs;
  Origin origin;
};

// The new graph, as a rule sees it. Values are the new graph's unless said otherwise.
class Rewriter {
 public:
  Rewriter(const Graph& source, Graph& target);

  const Graph& source() const { return source_; }
  int source_uses(ValueId source_value) const { return source_uses_[source_value]; }
  // Of the node that a rule is shown.
  const TensorType& result_type(const Node& node) const { return source_.type(node.outputs[0]); }

  // References and pointers last until the next node is added.
  const Graph& graph() const { return target_; }
  const Tensor* constant(ValueId value) const { return target_.constant(value); }
  const Shape& shape(ValueId value) const { return target_.shape(value); }
  DType element(ValueId value) const { return target_.type(value).element; }

  // How often the value is read, counting nodes still to come and the graph's outputs.
  int uses(ValueId value) const { return value < std::ssize(uses_) ? uses_[value] : 0; }

  // Empty also when the producer has an epilogue.
  template <typename T>
  std::optional<Match<T>> producer(ValueId value) const {
    const Node& node = target_.producer(value);
    const T* op = node.as<T>();
    if (op == nullptr || !node.epilogue.expr.empty()) return std::nullopt;
    return Match<T>{*op, node.inputs, node.origin};
  }
  // Whether `reader` may swallow the value's producer: it alone reads it, in the same precision.
  bool can_absorb(ValueId value, const Origin& reader) const;
  template <typename T>
  std::optional<Match<T>> absorbable(ValueId value, const Origin& reader) const {
    return can_absorb(value, reader) ? producer<T>(value) : std::nullopt;
  }

  ValueId add(Op op, std::vector<ValueId> inputs, Origin origin = {}, Epilogue epilogue = {});
  // For what builds on a plain graph. Gives its result, if it has one, as a rule does.
  std::vector<ValueId> add_several(const std::function<std::optional<ValueId>(Graph&)>& build);
  ValueId add_constant(Tensor value) { return add(Constant{std::move(value)}, {}); }
  // The results of an op whose inputs are all constants.
  std::vector<Tensor> evaluate(Op op, const std::vector<ValueId>& inputs);
  // These two do nothing needless, merge with a producer of their kind, and fold constants.
  ValueId reshape(ValueId value, Shape shape, const Origin& origin = {});
  ValueId transpose(ValueId value, Permutation permutation, const Origin& origin = {});

  void add_uses(ValueId value, int count);
  // Ends one read. A node that is no longer read ends its own reads.
  void release(ValueId value);

 private:
  const Graph& source_;
  Graph& target_;
  std::vector<int> source_uses_;
  std::vector<int> uses_;
  // Layers that share their weights go on sharing them.
  std::map<std::tuple<const std::byte*, DType, Extents, Permutation>, Tensor> transposed_;
};

// The values that stand for a node's outputs, in their types; none leaves the node as it is.
using Replacement = std::vector<ValueId>;

// Is shown each node in turn, with inputs in the new graph and outputs still in the source graph.
using Rule = std::function<Replacement(Rewriter&, const Node&)>;

// One sweep. Each replacement takes one from `allowance`, and at 0 the rule is no longer asked.
// A graph without dead nodes stays so.
Graph rewrite(const Graph& graph, const Rule& rule, int64_t& allowance);

Origin merged(Origin first, const Origin& second);

}  // namespace cuboid::passes
