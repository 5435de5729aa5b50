#include "cuda/build/lowering.hpp"

#include <numeric>

#include "base/error.hpp"
#include "cuda/build/storage.hpp"
#include "cuda/build/tactics/conv_families.hpp"
#include "cuda/build/tactics/movement.hpp"
#include "cuda/build/tactics/pool.hpp"
#include "cuda/build/tactics/reductions.hpp"
#include "cuda/build/tactics/sampling.hpp"

namespace cuboid::cuda {
namespace {

Dim bytes_of(const View& view) { return element_count(view.shape) * size_bytes(view.type); }

class Lowering {
 public:
  Lowering(const Graph& graph, Precision precision, const Setting& setting)
      : graph_(graph),
        precision_(precision),
        setting_(setting),
        storage_(graph, precision, setting.workspace),
        views_(graph.value_count()) {}

  std::vector<LoweredLayer> run() {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      const ValueId input = graph_.inputs()[i];
      views_[input] = setting_.workspace.callers(Address::Space::kInput, static_cast<int>(i),
                                                 graph_.type(input));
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
        if (element_count(graph_.shape(node.outputs[0])) == 0) {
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
      origin_ = {.names = {graph_.signature().outputs[i].name}};
      move_into(*views_[graph_.outputs()[i]], storage_.graph_output(i));
    }
    return std::move(layers_);
  }

 private:
  const View& input(size_t index = 0) const { return *views_[node_->inputs[index]]; }

  std::vector<View> views_of(const std::vector<ValueId>& values) const {
    std::vector<View> views;
    for (const ValueId value : values) views.push_back(*views_[value]);
    return views;
  }

  // The destination of a value that is about to be written.
  const View& result(ValueId value) { return *(views_[value] = storage_.destination(value)); }
  const View& result() { return result(node_->outputs[0]); }
  Output fused_result() {
    return {result(), {node_->epilogue.expr, views_of(node_->epilogue.operands)}};
  }

  void add_layer(std::string op, Tactics tactics, std::vector<View> results, const Dim& bytes,
                 const Dim& flops = 0) {
    layers_.push_back(
        {{.nodes = origin_.to_text(), .op = std::move(op), .flops = flops, .bytes = bytes},
         std::move(tactics),
         std::move(results)});
  }

  void add_node_layer(Tactics tactics, const Dim& flops = 0) {
    const std::vector<std::string>& symbols = graph_.signature().symbols;
    const std::vector<View> results = views_of(node_->outputs);
    Dim bytes = 0;
    for (const View& view : results) bytes = bytes + bytes_of(view);
    for (const ValueId value : node_->reads()) {
      const bool is_weights = flops != 0 && graph_.constant(value) != nullptr;
      bytes = bytes + (views_[value] && !is_weights
                           ? bytes_of(*views_[value])
                           : element_count(graph_.shape(value)) * size_bytes(results[0].type));
    }
    const std::string from =
        node_->inputs.empty() ? "" : to_text(graph_.shape(node_->inputs[0]), symbols) + " -> ";
    const std::string op = node_->as<Map>() != nullptr ? "Map" : to_text(node_->op, symbols);
    add_layer(text("{} {}{}", op, from, to_text(results[0].shape, symbols)), std::move(tactics),
              results, bytes, flops);
  }
  void add_node_layer(std::string name, Kernel kernel) {
    add_node_layer({std::move(name), {std::move(kernel)}});
  }

  // Returns the view of `place` that later readers must wait for.
  View move_into(const View& source, const View& place) {
    if (is_same_place(source, place)) return source;
    if (element_count(place.shape) == 0) return place;
    add_layer("Copy " + to_text(place.shape, graph_.signature().symbols),
              {"copy", {copy_kernel(source, place)}}, {place}, bytes_of(source) + bytes_of(place));
    return place;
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
    set_view(view);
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
    View whole = storage_.destination(node_->outputs[0]);
    whole.regions.clear();
    for (size_t i = 0; i < node_->inputs.size(); ++i) {
      const View piece = move_into(input(i), storage_.concat_piece(*node_, i));
      whole.regions.insert(whole.regions.end(), piece.regions.begin(), piece.regions.end());
    }
    set_view(whole);
  }

  // ---- One tactic each ----

  void lower(const Iota& /*op*/) { add_node_layer("generate", iota_kernel(result())); }
  void lower(const DimValues& op) { add_node_layer("generate", dim_values_kernel(op, result())); }
  void lower(const Gather& op) {
    add_node_layer("gather", gather_kernel(op, input(), input(1), result()));
  }
  void lower(const Cumulate& op) {
    add_node_layer("lines", cumulate_kernel(op, input(), result()));
  }
  void lower(const Softmax& op) {
    add_node_layer("lines", softmax_kernel(setting_, op, input(), result()));
  }
  void lower(const ArgReduce& op) {
    add_node_layer("lines", arg_reduce_kernel(setting_, op, input(), result()));
  }
  void lower(const GridSample& op) {
    add_node_layer("sample", grid_sample_kernel(op, input(), input(1), result()));
  }
  void lower(const Resize& op) {
    add_node_layer({"sample", resize_kernels(setting_, op, input(), fused_result())});
  }
  void lower(const PoolIndices& op) {
    add_node_layer({"pool", pool_indices_kernels(setting_, op, input(), result())});
  }
  void lower(const Pool& op) {
    add_node_layer(pool_tactics(setting_, op, input(), fused_result()));
  }
  void lower(const TopK& op) {
    add_node_layer("rank", top_k_kernel(op, input(), result(), result(node_->outputs[1])));
  }
  void lower(const Scatter& op) {
    add_node_layer(
        {"scatter", scatter_kernels(setting_, op, input(), input(1), input(2), result())});
  }
  void lower(const Pad& op) {
    if (input().rank() == 0) return set_view(input());
    add_node_layer("pad", pad_kernel(op, input(), input(node_->inputs.size() - 1), result()));
  }

  template <typename Op>
  void lower(const Op& /*op*/) {
    expect(false, "the passes remove this op");
  }

  // ---- Statistics ----

  // What `node` wants of its input, if it is a mean or a norm whose other inputs are known.
  std::optional<Statistics> statistics_of(const Node& node) {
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

  bool lower_channel_statistics() {
    const std::optional<Statistics> wanted = statistics_of(*node_);
    for (const ValueId value : node_->outputs) result(value);
    if (!wanted || !are_channel_statistics(input(), *wanted)) return false;
    add_node_layer({"channel sums", channel_statistics_kernels(setting_, input(), *wanted)});
    return true;
  }

  void lower(const Reduce& op) {
    if (!lower_channel_statistics())
      add_node_layer("lines", reduce_kernel(setting_, op, input(), result()));
  }

  void lower(const NormCoefficients& /*op*/) {
    if (!lower_channel_statistics())
      add_node_layer("lines", norm_lines_kernel(setting_, input(), *statistics_of(*node_)));
  }

  // ---- Convolutions ----

  // The one operand of a Map that varies within a sample, if the Map can be the prologue of its
  // only reader.
  std::optional<size_t> prologue_source(const Node& map) const {
    const ValueId value = map.outputs[0];
    if (!storage_.has_one_use(value) || storage_.readers(value).empty()) return std::nullopt;
    const Node& reader = graph_.nodes()[storage_.readers(value)[0]];
    if ((reader.as<Conv>() == nullptr && reader.as<ConvTranspose>() == nullptr) ||
        reader.inputs[0] != value || graph_.type(value).element != DType::kF32 ||
        reader.origin.precision != map.origin.precision) {
      return std::nullopt;
    }
    std::optional<size_t> source;
    for (size_t i = 0; i < map.inputs.size(); ++i) {
      const View& operand = *views_[map.inputs[i]];
      if (is_fixed_from(operand, 1)) continue;
      if (source || operand.shape != graph_.shape(value) || !is_half(operand.type) ||
          !has_whole_vectors(operand, kChannelPadding)) {
        return std::nullopt;
      }
      source = i;
    }
    return source;
  }

  void lower(const Map& op) {
    if (!prologue_source(*node_))
      add_node_layer("map", map_kernel(op.expr, views_of(node_->inputs), result()));
  }

  void take_input(ConvProblem& problem) {
    if (views_[node_->inputs[0]]) {
      problem.x = input();
      return;
    }
    const Node& map = graph_.producer(node_->inputs[0]);
    const auto source = static_cast<int64_t>(*prologue_source(map));
    problem.prologue = {map.as<Map>()->expr, views_of(map.inputs)};
    problem.x = problem.prologue.operands[source];
    problem.prologue.operands.erase(problem.prologue.operands.begin() + source);
    for (Instruction& step : problem.prologue.expr.code) {
      if (step.op == ScalarOp::kOperand && step.integer <= source)
        step.integer = step.integer == source ? 0 : step.integer + 1;
    }
    origin_ = map.origin;
    origin_.merge(node_->origin);
  }

  void take_statistics(ConvProblem& problem) {
    for (const NodeId id : storage_.readers(node_->outputs[0])) {
      const Node& reader = graph_.nodes()[id];
      std::optional<Statistics> wanted = statistics_of(reader);
      if (!wanted || !are_channel_statistics(problem.output.target, *wanted)) continue;
      problem.statistics = std::move(wanted);
      for (const ValueId value : reader.outputs) result(value);
      origin_.merge(reader.origin);
      return;
    }
  }

  void add_conv_layer(ConvProblem& problem, const Dim& products) {
    const bool is_float32 = graph_.type(node_->inputs[0]).element == DType::kF32;
    problem.precision = is_float32 ? precision_of(*node_, precision_) : Precision::kFp32;
    add_node_layer(conv_tactics(setting_, problem), products * 2);
    if (!problem.statistics) return;
    layers_.back().results.push_back(problem.statistics->y);
    if (problem.statistics->norm) layers_.back().results.push_back(problem.statistics->shift);
  }

  void lower_conv(const Window& window, int64_t groups, bool is_transposed) {
    const Shape& weights = graph_.shape(node_->inputs[1]);
    ConvProblem problem{.is_transposed = is_transposed,
                        .groups = groups,
                        .channels = weights.back(),
                        .filters = floor_div(weights.front(), groups),
                        .weights = input(1),
                        .output = fused_result()};
    take_input(problem);
    problem.geometry = geometry_of(problem.x.shape, problem.output.target.shape, window);
    const Tensor* constant = graph_.constant(node_->inputs[1]);
    if (constant != nullptr && constant->type() == DType::kF32 && constant->count() > 0) {
      problem.constant_weights =
          constant->reshaped({weights.front().value(), tap_count(window), weights.back().value()});
    }
    take_statistics(problem);
    add_conv_layer(problem,
                   (is_transposed ? problem.x.rows() : problem.rows()) * element_count(weights));
  }

  void lower(const Conv& op) { lower_conv(op.window, op.groups, false); }
  void lower(const ConvTranspose& op) { lower_conv(op.window, op.groups, true); }

  void lower(const MatMul& /*op*/) {
    std::vector<int> last_two_swapped(input(1).rank());
    std::iota(last_two_swapped.begin(), last_two_swapped.end(), 0);
    std::swap(last_two_swapped[input(1).rank() - 2], last_two_swapped.back());
    ConvProblem problem{.x = input(),
                        .channels = input().channels(),
                        .filters = input(1).channels(),
                        .weights = transposed(input(1), last_two_swapped),
                        .output = fused_result()};
    const Shape& shape = problem.output.target.shape;
    problem.batch = Shape(shape.begin(), shape.end() - 2);
    const Shape matrices = {element_count(*problem.batch), shape[shape.size() - 2], 1};
    problem.geometry = geometry_of(matrices, matrices, Window(1));
    add_conv_layer(problem, element_count(shape) * problem.channels);
  }

  const Graph& graph_;
  Precision precision_;
  const Setting& setting_;
  Storage storage_;
  std::vector<std::optional<View>> views_;
  std::vector<LoweredLayer> layers_;
  const Node* node_ = nullptr;
  Origin origin_;  // of the layer being made
};

}  // namespace

std::vector<LoweredLayer> lower(const Graph& graph, Precision precision, const Setting& setting) {
  return Lowering(graph, precision, setting).run();
}

}  // namespace cuboid::cuda
