#pragma once

#include "cuda/compile/lowering.hpp"
#include "cuda/compile/storage.hpp"
#include "cuda/compile/tactics/reduce/statistics.hpp"

namespace cuboid::cuda {

inline Dim bytes_of(const View& view) { return element_count(view.shape) * size_bytes(view.type); }

// What the parts of the lowering share: the layers so far, where each value lies, and the node at
// hand.
class LayerList {
 public:
  LayerList(const Graph& graph, const Setting& setting, const std::vector<View>& body_outputs)
      : graph_(graph),
        setting_(setting),
        candidates_(graph),
        storage_(graph, candidates_, setting.workspace, body_outputs,
                 setting.device.features.wgmma),
        views_(graph.value_count()) {}

 protected:
  const View& input(size_t index = 0) const { return *views_[node_->inputs[index]]; }
  std::vector<View> views_of(const std::vector<ValueId>& values) const;

  // The destination of a value that is about to be written.
  const View& result(ValueId value) { return *(views_[value] = storage_.destination(value)); }
  const View& result() { return result(node_->outputs[0]); }
  Output fused_result() {
    return {result(), {node_->epilogue.expr, views_of(node_->epilogue.operands)}};
  }

  // The same for any node, whose kernel also writes the last rows to the output that keeps them.
  Output result_with_tail(const Node& node);
  // Returns the view of `place` that later readers must wait for.
  View move_into(const View& source, const View& place);

  // What `node` wants of its input, if it is a mean or a norm whose other inputs are known.
  std::optional<Statistics> statistics_of(const Node& node);
  // Those of a reader of the node's result, which lies in `y`. The layer then stands for it too.
  std::optional<Statistics> take_statistics(const View& y);

  std::string node_text(const Shape& result) const;
  void add_layer(std::string op, Tactics tactics, std::vector<View> results, const Dim& bytes,
                 const Dim& flops = 0);
  void add_node_layer(Tactics tactics);
  void add_node_layer(std::string name, Kernel kernel) {
    add_node_layer({std::move(name), {std::move(kernel)}});
  }
  // To the last layer.
  void add_results(const std::optional<Statistics>& statistics);

  const Graph& graph_;
  const Setting& setting_;
  fusion::Candidates candidates_;
  Storage storage_;
  std::vector<std::optional<View>> views_;
  std::vector<LoweredLayer> layers_;
  std::map<const Node*, size_t> last_layers_;  // that each node added
  const Node* node_ = nullptr;
  Origin origin_;  // of the layer being made
};

}  // namespace cuboid::cuda
