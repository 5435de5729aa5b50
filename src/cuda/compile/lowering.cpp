#include "cuda/compile/lowering.hpp"

#include <numeric>

#include "base/error.hpp"
#include "cuda/compile/attention.hpp"
#include "cuda/compile/scan.hpp"
#include "cuda/compile/storage.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "cuda/compile/tactics/move/scatter.hpp"
#include "cuda/compile/tactics/plugin.hpp"
#include "cuda/compile/tactics/reduce/pool.hpp"
#include "cuda/compile/tactics/reduce/reductions.hpp"
#include "cuda/compile/tactics/reduce/row_norm.hpp"
#include "cuda/compile/tactics/reduce/sort.hpp"
#include "cuda/compile/tactics/sample/detection.hpp"
#include "cuda/compile/tactics/sample/sampling.hpp"
#include "ir/op_traits.hpp"
#include "ir/quantised.hpp"
#include "ir/scan.hpp"

namespace cuboid::cuda {
namespace {

Dim bytes_of(const View& view) { return element_count(view.shape) * size_bytes(view.type); }

// One constant of each node, its `reads()[index]`, end to end.
Tensor joined_constants(const std::vector<const Node*>& nodes, size_t index, const Graph& graph) {
  int64_t count = 0;
  for (const Node* node : nodes) count += graph.constant(node->reads()[index])->count();
  Tensor joined(DType::kF32, {count});
  auto* end = joined.mutable_data<float>();
  for (const Node* node : nodes) {
    const Tensor& part = *graph.constant(node->reads()[index]);
    end = std::copy_n(part.data<float>(), part.count(), end);
  }
  return joined;
}

// The maxima of 2 x 2 blocks of each plane, and perhaps more along the depth.
bool halves_planes(const Pool& pool) {
  return pool.kind == Pool::Kind::kMax && !pool.ceil_mode && pool.window.size() >= 2 &&
         pool.window.size() <= 3 &&
         std::all_of(pool.window.end() - 2, pool.window.end(), [](const WindowAxis& axis) {
           return axis == WindowAxis{.size = 2, .stride = 2};
         });
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Setting& setting, const BodyPorts& ports)
      : graph_(graph),
        setting_(setting),
        ports_(ports),
        candidates_(graph),
        storage_(graph, candidates_, setting.workspace, ports.outputs),
        views_(graph.value_count()) {}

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

  std::string node_text(const Shape& result) const {
    const std::vector<std::string>& symbols = graph_.signature().symbols;
    const std::string from =
        node_->inputs.empty() ? "" : to_text(graph_.shape(node_->inputs[0]), symbols) + " -> ";
    const std::string op = node_->as<Map>() != nullptr ? "Map" : to_text(node_->op, symbols);
    return text("{} {}{}", op, from, to_text(result, symbols));
  }

  void add_node_layer(Tactics tactics) {
    const std::vector<View> results = views_of(node_->outputs);
    Dim bytes = 0;
    for (const View& view : results) bytes = bytes + bytes_of(view);
    for (const View& view : views_of(node_->reads())) bytes = bytes + bytes_of(view);
    add_layer(node_text(results[0].shape), std::move(tactics), results, bytes);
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
    for (size_t i = storage_.extends_history(*node_) ? 1 : 0; i < node_->inputs.size(); ++i) {
      const View piece = move_into(input(i), storage_.concat_piece(*node_, i));
      whole.regions.insert(whole.regions.end(), piece.regions.begin(), piece.regions.end());
    }
    set_view(whole);
  }

  // ---- One tactic each ----

  void lower(const Iota& /*op*/) { add_node_layer("generate", iota_kernel(result())); }
  void lower(const DimValues& op) { add_node_layer("generate", dim_values_kernel(op, result())); }
  void lower(const Gather& op) {
    add_node_layer("gather", gather_kernel(op, input(), input(1), fused_result()));
  }
  void lower(const Cumulate& op) {
    add_node_layer({"lines", cumulate_kernels(setting_, op, input(), result())});
  }
  void lower(const Softmax& op) {
    add_node_layer({"lines", softmax_kernels(setting_, op, input(), result())});
  }
  void lower(const RowNorm& op) {
    add_node_layer("row norm", row_norm_kernel(op, input(), fused_result()));
  }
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
    add_node_layer({"sample", resize_kernels(setting_, op, input(), fused_result())});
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
      add_node_layer({"lines", reduce_kernels(setting_, op, input(), result())});
  }

  void lower(const NormCoefficients& /*op*/) {
    if (!lower_channel_statistics())
      add_node_layer({"lines", norm_lines_kernels(setting_, input(), *statistics_of(*node_))});
  }

  // ---- Convolutions ----

  // The one operand of a Map that varies within a sample, if the Map can be the prologue of its
  // only reader.
  std::optional<size_t> prologue_source(const Node& map) const {
    const ValueId value = map.outputs[0];
    if (!candidates_.is_prologue(map)) return std::nullopt;
    const bool is_tf32 = graph_.nodes()[candidates_.readers(value)[0]].numerics.products.tf32;
    std::optional<size_t> source;
    for (size_t i = 0; i < map.inputs.size(); ++i) {
      const View& operand = *views_[map.inputs[i]];
      if (is_fixed_from(operand, 1)) continue;
      if (source || operand.shape != graph_.shape(value) ||
          !(is_half(operand.type) || (is_tf32 && operand.type == DType::kF32)) ||
          !has_whole_vectors(operand, kChannelPadding)) {
        return std::nullopt;
      }
      source = i;
    }
    return source;
  }

  // Whether all that read `map` are integer convolutions, which read its levels instead.
  bool is_bypassed(const Node& map) const {
    const ValueId value = map.outputs[0];
    return centred_levels(graph_, map) && std::ranges::count(graph_.outputs(), value) == 0 &&
           std::ranges::all_of(candidates_.readers(value), [&](NodeId id) {
             const Node& reader = graph_.nodes()[id];
             return is_integer(reader.numerics.products.operands) && reader.inputs[0] == value &&
                    std::ranges::count(reader.reads(), value) == 1;
           });
  }

  void lower(const Map& op) {
    if (!is_bypassed(*node_) && !prologue_source(*node_))
      add_node_layer("map", map_kernel(op.expr, views_of(node_->inputs), result()));
  }

  void take_input(ConvProblem& problem) {
    if (is_integer(problem.operand_type())) {
      const Levels levels = *centred_levels(graph_, graph_.producer(node_->inputs[0]));
      problem.x = *views_[levels.value];
      problem.zero_point = levels.zero_point;
      problem.form = "int8 ";
      return;
    }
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
    for (const Node* reader : candidates_.statistics(*node_)) {
      std::optional<Statistics> wanted = statistics_of(*reader);
      if (!wanted || !are_channel_statistics(problem.output.target, *wanted)) continue;
      problem.statistics = std::move(wanted);
      for (const ValueId value : reader->outputs) result(value);
      origin_.merge(reader->origin);
      return;
    }
  }

  void take_siblings(ConvProblem& problem) {
    constexpr size_t kMostSiblings = 4;
    const auto siblings = candidates_.siblings(*node_, kMostSiblings, [&](const Node& other) {
      const View& place = storage_.destination(other.outputs[0]);
      return place.channels().is_multiple_of(kChannelPadding) &&
             place.type == problem.output.target.type &&
             other.numerics.products == problem.arithmetic;
    });
    if (siblings.size() == 1) return;
    Output& output = problem.output;
    problem.filters = 0;
    for (const Node* sibling : siblings) {
      output.pieces.push_back(result(sibling->outputs[0]));
      problem.filters = problem.filters + output.pieces.back().channels();
      if (sibling != node_) origin_.merge(sibling->origin);
    }
    output.target.shape.back() = problem.filters;
    problem.constant_weights =
        joined_constants(siblings, 1, graph_)
            .reshaped({problem.filters.value(), 1, problem.channels.value()});
    Extents row(output.target.rank(), 1);
    row.back() = problem.filters.value();
    for (size_t i = 0; i < output.fused.operands.size(); ++i)
      output.fused.operands[i] =
          setting_.workspace.constant(joined_constants(siblings, 2 + i, graph_).reshaped(row));
  }

  void add_conv_layer(const ConvProblem& problem, Tactics tactics, std::vector<View> results,
                      const Dim& products) {
    Dim bytes = bytes_of(problem.x) + (problem.filters * problem.groups * problem.channels *
                                       problem.taps() * size_bytes(problem.operand_type()));
    for (const View& view : results) bytes = bytes + bytes_of(view);
    for (const View& view : problem.output.fused.operands) bytes = bytes + bytes_of(view);
    Shape shape = results[0].shape;
    shape.back() = problem.output.target.channels();
    if (problem.statistics) results.push_back(problem.statistics->y);
    if (problem.statistics && problem.statistics->norm)
      results.push_back(problem.statistics->shift);
    add_layer(node_text(shape), std::move(tactics), std::move(results), bytes, products * 2);
  }

  void lower_conv(const Window& window, int64_t groups, bool is_transposed) {
    const Shape& weights = graph_.shape(node_->inputs[1]);
    ConvProblem problem{.is_transposed = is_transposed,
                        .groups = groups,
                        .channels = weights.back(),
                        .filters = floor_div(weights.front(), groups),
                        .weights = input(1),
                        .arithmetic = node_->numerics.products,
                        .output = fused_result()};
    take_input(problem);
    problem.geometry = geometry_of(problem.x.shape, problem.output.target.shape, window);
    const Tensor* constant = graph_.constant(node_->inputs[1]);
    if (constant != nullptr && constant->type() == DType::kF32 && constant->count() > 0) {
      problem.constant_weights =
          constant->reshaped({weights.front().value(), tap_count(window), weights.back().value()});
    }
    take_siblings(problem);
    subtract_zero_point(setting_, problem);
    const Dim products = (is_transposed ? problem.x.rows() : problem.rows()) * problem.filters *
                         groups * problem.channels * problem.taps();
    const Node* pool = is_transposed ? nullptr : candidates_.pool(*node_);
    if (!problem.output.pieces.empty()) {
      add_conv_layer(problem, conv_tactics(setting_, problem), problem.output.pieces, products);
    } else if (pool != nullptr && halves_planes(*pool->as<Pool>()) &&
               element_count(graph_.shape(pool->outputs[0])) != 0) {
      origin_.merge(pool->origin);
      const View pooled = result(pool->outputs[0]);
      add_conv_layer(problem, conv_pool_tactics(setting_, problem, *pool->as<Pool>(), pooled),
                     {pooled}, products);
    } else {
      take_statistics(problem);
      add_conv_layer(problem, conv_tactics(setting_, problem), {problem.output.target}, products);
    }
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
                        .arithmetic = node_->numerics.products,
                        .output = fused_result()};
    const Shape& shape = problem.output.target.shape;
    problem.batch = Shape(shape.begin(), shape.end() - 2);
    const Shape matrices = {element_count(*problem.batch), shape[shape.size() - 2], 1};
    problem.geometry = geometry_of(matrices, matrices, Window(1));
    add_conv_layer(problem, conv_tactics(setting_, problem), {problem.output.target},
                   element_count(shape) * problem.channels);
  }

  const Graph& graph_;
  const Setting& setting_;
  const BodyPorts& ports_;
  fusion::Candidates candidates_;
  Storage storage_;
  std::vector<std::optional<View>> views_;
  std::vector<LoweredLayer> layers_;
  const Node* node_ = nullptr;
  Origin origin_;  // of the layer being made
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
