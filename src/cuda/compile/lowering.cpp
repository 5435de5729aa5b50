#include "cuda/compile/lowering.hpp"

#include "base/error.hpp"
#include "cuda/compile/attention.hpp"
#include "cuda/compile/row_layers.hpp"
#include "cuda/compile/scan.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "cuda/compile/tactics/move/scatter.hpp"
#include "cuda/compile/tactics/plugin.hpp"
#include "cuda/compile/tactics/reduce/pool.hpp"
#include "cuda/compile/tactics/reduce/reductions.hpp"
#include "cuda/compile/tactics/reduce/sort.hpp"
#include "cuda/compile/tactics/sample/detection.hpp"
#include "cuda/compile/tactics/sample/sampling.hpp"
#include "ir/op_traits.hpp"
#include "ir/scan.hpp"

namespace cuboid::cuda {
namespace {

class Lowering : RowLayers {
 public:
  Lowering(const Graph& graph, const Setting& setting, const BodyPorts& ports)
      : RowLayers(graph, setting, ports.outputs), ports_(ports) {}

  std::vector<LoweredLayer> run() {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      const ValueId input = graph_.inputs()[i];
      views_[input] = graph_.is_body() ? ports_.inputs[i]
                                       : setting_.workspace.callers(
                                             Address::Space::kInput, static_cast<int>(i),
                                             {graph_.stored_type(input), graph_.shape(input)});
    }
    for (const Node& node : graph_.nodes()) {
      if (node.as<Constant>() != nullptr)
        views_[node.outputs[0]] = setting_.workspace.constant(node.as<Constant>()->value);
    }
    for (const Node& node : graph_.nodes()) {
      if (views_[node.outputs[0]]) continue;  // a source, or fused into an earlier layer
      node_ = &node;
      origin_ = node.origin;
      try {
        if (element_count(graph_.shape(node.outputs[0])) == 0 && node.outputs_are_alike()) {
          for (const ValueId value : node.outputs) result(value);
        } else {
          std::visit([&](const auto& op) { lower(op); }, node.op);
        }
      } catch (const Error& error) {
        fail(error.kind(), "node {} ({}): {}", node.origin.to_text(), name_of(node.op),
             error.what());
      }
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      origin_ = graph_.is_body() ? ports_.origin : Origin{{graph_.signature().outputs[i].name}};
      move_into(*views_[graph_.outputs()[i]], storage_.graph_output(i));
    }
    if (!graph_.signature().counts.checks.empty()) flag_failed_checks();
    return std::move(layers_);
  }

 private:
  // The next run overwrites the counts, so a check that fails also looks up an index out of range,
  // whose flag stays until a caller has seen it.
  void flag_failed_checks() {
    const Counts& counts = graph_.signature().counts;
    const ValueId list = *(graph_.outputs().end() - 1 - graph_.signature().state_count);
    const Dim length = std::ssize(counts.checks);
    const View holds = sliced(*views_[list], 0, {std::ssize(counts.axes), length});
    const View faults = setting_.workspace.dense(DType::kI64, {length});
    const View unread = setting_.workspace.dense(DType::kI64, {length});
    Expr negation;
    const int one = negation.integer(1, DType::kI64);
    negation.apply(ScalarOp::kSub, one, negation.operand(0, DType::kI64));
    add_layer("Check",
              {"flag",
               {map_kernel(negation, {holds}, faults),
                gather_kernel({}, sliced(holds, 0, {0, 1}), faults, {.target = unread})}},
              {unread}, bytes_of(holds));
  }

  // ---- Views ----

  void set_view(View view) { views_[node_->outputs[0]] = std::move(view); }

  void lower(const Transpose& op) { set_view(transposed(input(), op.permutation)); }
  void lower(const Expand& /*op*/) {
    set_view(broadcast(input(), graph_.shape(node_->outputs[0])));
  }

  void lower(const Slice& op) {
    View view = input();
    for (int axis = 0; axis < view.rank(); ++axis) view = sliced(view, axis, op.ranges[axis]);
    const View* place = storage_.output_place(node_->outputs[0]);
    if (place == nullptr || view.space != Address::Space::kBuffer) return set_view(view);
    // Later readers wait for the copy, or else the buffer would have to outlive them all.
    set_view(move_into(view, *place));
    std::vector<int>& regions = views_[node_->inputs[0]]->regions;
    regions.insert(regions.end(), place->regions.begin(), place->regions.end());
  }

  void lower(const Reshape& /*op*/) {
    const Shape& shape = graph_.shape(node_->outputs[0]);
    std::optional<View> view = reshaped(input(), shape);
    if (!view) {
      std::optional<View> place = reshaped(storage_.destination(node_->outputs[0]), input().shape);
      if (!place || !reshaped(*place, shape))
        place = setting_.workspace.dense(input().type, input().shape);
      view = reshaped(move_into(input(), *place), shape);
    }
    set_view(*view);
  }

  void lower(const Concat& /*op*/) {
    if (storage_.is_window(*node_)) return;  // its convolution joins it
    View whole = storage_.destination(node_->outputs[0]);
    whole.regions.clear();
    for (size_t i = storage_.extends_history(*node_) ? 1 : 0; i < node_->inputs.size(); ++i) {
      const View piece = move_into(input(i), storage_.concat_piece(*node_, i));
      whole.regions.insert(whole.regions.end(), piece.regions.begin(), piece.regions.end());
    }
    set_view(whole);
  }

  // ---- One tactic each ----

  void lower(const Iota& /*op*/) { add_node_layer("generate", iota_kernel(result())); }
  void lower(const DimValues& op) { add_node_layer("generate", dim_values_kernel(op, result())); }
  void lower(const Gather& op) { lower_gather(op); }
  void lower(const Cumulate& op) {
    add_node_layer({"lines", cumulate_kernels(setting_, op, input(), result())});
  }
  void lower(const Softmax& op) {
    add_node_layer({"lines", softmax_kernels(setting_, op, input(), result())});
  }
  void lower(const RowNorm& op) { lower_row_norm(op); }
  void lower(const ArgReduce& op) {
    add_node_layer({"lines", arg_reduce_kernels(setting_, op, input(), result())});
  }
  void lower(const GridSample& op) {
    add_node_layer("sample", grid_sample_kernel(op, input(), input(1), result()));
  }
  void lower(const RoiAlign& op) {
    add_node_layer("regions", roi_align_kernel(op, input(), input(1), input(2), result()));
  }
  void lower(const Suppress& /*op*/) {
    add_node_layer("suppress", suppress_kernel(input(), input(1), input(2), result()));
  }
  void lower(const Resize& op) {
    const Output output = fused_result();
    const std::optional<Statistics> statistics = take_statistics(output.target);
    add_node_layer(resize_tactics(setting_, op, input(), output, statistics));
    add_results(statistics);
  }
  void lower(const PoolIndices& op) {
    add_node_layer({"pool", pool_indices_kernels(setting_, op, input(), result())});
  }
  void lower(const Pool& op) {
    add_node_layer(pool_tactics(setting_, op, input(), fused_result()));
  }
  void lower(const TopK& op) {
    add_node_layer(
        {"sort", top_k_kernels(setting_, op, input(), result(), result(node_->outputs[1]))});
  }
  void lower(const Scatter& op) {
    add_node_layer(
        {"scatter", scatter_kernels(setting_, op, input(), input(1), input(2), result())});
  }
  void lower(const Pad& op) {
    if (input().rank() == 0) return set_view(input());
    add_node_layer("pad", pad_kernel(op, input(), input(node_->inputs.size() - 1), result()));
  }

  void lower(const Attention& /*op*/) {
    layers_.push_back(lower_attention(graph_, *node_, views_of(node_->inputs), result(), setting_));
    layers_.back().description.nodes = origin_.to_text();
    layers_.back().description.op = node_text(graph_.shape(node_->outputs[0]));
  }

  void lower(const Scan& op) {
    ScanProblem problem{.node = *node_,
                        .steps = step_count(graph_, *node_),
                        .inputs = views_of(node_->inputs),
                        .step_symbol = ports_.step_symbol};
    for (const ValueId value : std::span(node_->outputs).subspan(op.states))
      problem.stacks.push_back(result(value));
    LoweredScan scan = lower_scan(problem, setting_);
    for (LoweredLayer& layer : scan.layers) layers_.push_back(std::move(layer));
    for (size_t i = 0; i < scan.results.size(); ++i) views_[node_->outputs[i]] = scan.results[i];
  }

  void lower(const Plugin& op) {
    const auto plain_place = [&](ValueId value) {
      return setting_.workspace.dense(graph_.type(value).element, graph_.shape(value));
    };
    std::vector<View> inputs;
    for (const ValueId value : node_->inputs) {
      const View& view = *views_[value];
      inputs.push_back(
          is_plain(view, graph_.type(value).element) ? view : move_into(view, plain_place(value)));
    }
    for (const ValueId value : node_->outputs) {
      if (!is_plain(result(value), graph_.type(value).element)) views_[value] = plain_place(value);
    }
    add_node_layer({"plugin", plugin_kernels(op, inputs, views_of(node_->outputs))});
  }

  // run() has placed the first two, and the passes leave none of the others.
  template <typename T>
    requires std::is_same_v<T, Input> || std::is_same_v<T, Constant> || Decomposable<T>
  void lower(const T& /*op*/) {
    expect(false, "a graph is optimised before it is lowered");
  }

  // ---- Statistics ----

  bool lower_channel_statistics() {
    const std::optional<Statistics> wanted = statistics_of(*node_);
    for (const ValueId value : node_->outputs) result(value);
    if (!wanted || !are_channel_statistics(input(), *wanted)) return false;
    add_node_layer({"channel sums", channel_statistics_kernels(setting_, input(), *wanted)});
    return true;
  }

  void lower(const Reduce& op) {
    if (!lower_channel_statistics())
      add_node_layer({"lines", reduce_kernels(setting_, op, input(), result())});
  }

  void lower(const NormCoefficients& /*op*/) {
    if (!lower_channel_statistics())
      add_node_layer({"lines", norm_lines_kernels(setting_, input(), *statistics_of(*node_))});
  }

  // ---- Convolutions ----

  void lower(const Map& op) {
    if (storage_.only_copies(*node_) && input().type == graph_.stored_type(node_->outputs[0]) &&
        has_whole_vectors(input(), kChannelPadding))
      return set_view(input());
    if (!is_bypassed(*node_) && !prologue_source(*node_))
      add_node_layer("map", map_kernel(op.expr, views_of(node_->inputs), result()));
  }

  void lower(const Conv& op) {
    lower_conv(op.window, op.groups, false);
    if (!join_perceptron()) offer_folds();
  }
  void lower(const ConvTranspose& op) { lower_conv(op.window, op.groups, true); }
  void lower(const MatMul& /*op*/) { lower_matmul(); }

  const BodyPorts& ports_;
};

}  // namespace

std::vector<LoweredLayer> lower(const Graph& graph, const Setting& setting) {
  const BodyPorts none{.step_symbol = static_cast<int>(graph.signature().symbols.size())};
  return Lowering(graph, setting, none).run();
}

std::vector<LoweredLayer> lower_body(const Graph& body, const Setting& setting,
                                     const BodyPorts& ports) {
  return Lowering(body, setting, ports).run();
}

}  // namespace cuboid::cuda
