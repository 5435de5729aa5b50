#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/limits.hpp"
#include "import/common/ratio.hpp"
#include "import/common/refusal.hpp"
#include "ir/graph.hpp"

namespace cuboid::importer {

class GraphBuilder;
struct RunFacts;

// A value of the graph being built. It hands out copies, which outlive later nodes.
class Value {
 public:
  Value(GraphBuilder& builder, ValueId id) : builder_(&builder), id_(id) {}

  GraphBuilder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  DType type() const;
  Shape shape() const;
  int rank() const;
  Dim extent(int axis) const;  // a negative axis counts from the end
  std::optional<Tensor> constant() const;
  std::optional<Ratios> ratios() const;  // of a small constant, or of a value made from shapes
  std::string to_text() const;           // "float32[1,3,depth]"

  // Empty unless a node of kind T makes this value.
  template <typename T>
  std::optional<Value> source_through() const;

 private:
  GraphBuilder* builder_;
  ValueId id_;
};

// Builds a graph, and works out as it goes what can be known before a run: constants are folded,
// and arithmetic on shapes becomes Dims.
class GraphBuilder {
 public:
  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  Graph& graph() { return graph_; }
  RunFacts& run_facts() const { return *run_facts_; }
  std::string describe(const Dim& dim) const;
  std::string describe(const Shape& shape) const;

  // The user's node that later nodes and requirements come from.
  void set_origin(std::string node, std::string op);
  std::string origin_text() const;  // node "name" (Op)
  // Overrides the engine's, until the next origin.
  void set_precision(std::optional<Precision> precision) { precision_ = precision; }

  Value add(Op op, const std::vector<Value>& inputs);
  std::vector<Value> add_with_all_outputs(Op op, const std::vector<Value>& inputs);

  Value constant(Tensor tensor);
  Value scalar(double value, DType type);
  Value dim_values(const std::vector<Dim>& values, Extents extents);  // int64
  Value dim_scalar(const Dim& value) { return dim_values({value}, {}); }
  std::optional<Ratios> ratios(ValueId value) const;

  // `what` names the two sides: "the input's channels and the weights'".
  void require_equal(const Dim& left, const Dim& right, std::string_view what);
  void require_at_least(const Dim& left, const Dim& right, std::string_view what);

  // Like min and max, but plainer where the requirements so far decide between the two.
  Dim smaller(const Dim& a, const Dim& b) const;
  Dim larger(const Dim& a, const Dim& b) const;

  // True when that is proved, or when it holds for all ordinary input sizes; then it becomes a
  // requirement, so that an unusual size is refused and never computed wrongly.
  bool assume_at_least(const Dim& dim, int64_t bound);

 private:
  bool is_known_at_least(const Dim& left, const Dim& right) const;
  bool should_fold(const Node& node) const;
  Value from_ratios(const Ratios& ratios, Value computed);

  Graph graph_;
  std::string node_;
  std::string op_;
  std::optional<Precision> precision_;
  std::shared_ptr<RunFacts> run_facts_;
  std::unordered_map<ValueId, Ratios> ratios_;
  FoldBudget folds_;
};

template <typename T>
std::optional<Value> Value::source_through() const {
  const Node& node = builder_->graph().producer(id_);
  if (node.as<T>() == nullptr) return std::nullopt;
  return Value(*builder_, node.inputs.front());
}

}  // namespace cuboid::importer
