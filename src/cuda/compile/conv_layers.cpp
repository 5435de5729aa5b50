#include "cuda/compile/conv_layers.hpp"

#include <numeric>

#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "fusion/gathered_rows.hpp"
#include "ir/quantised.hpp"
#include "ir/quantiser.hpp"

namespace cuboid::cuda {
namespace {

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

std::vector<View> results_of(const Output& output) {
  if (output.tail) return {output.target, *output.tail};
  return {output.target};
}

bool can_be_mapped(const View& part) {
  return row_pitch(part) && has_whole_vectors(part, channel_padding(part.type)) &&
         part.shape[1].lower_bound() >= 1;
}

}  // namespace

std::optional<size_t> ConvLayers::prologue_source(const Node& map) const {
  const ValueId value = map.outputs[0];
  const bool quantises = quantises_for_one_layer(map);
  if (!quantises && !candidates_.is_prologue(map)) return std::nullopt;
  // A thin input is rearranged anyway, by a kernel that takes any layout.
  const Dim channels = graph_.shape(value).back();
  if (quantises && map.inputs.size() == 1 && is_float(views_[map.inputs[0]]->type) &&
      channels.value() <= kMostThinChannels)
    return 0;
  return varying_operand(
      map, !quantises && graph_.nodes()[candidates_.readers(value)[0]].numerics.products.tf32);
}

std::optional<size_t> ConvLayers::varying_operand(const Node& map, bool is_tf32) const {
  const ValueId value = map.outputs[0];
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

bool ConvLayers::quantises_for_one_layer(const Node& map) const {
  const auto only_reader = [&](const Node& node) {
    const std::vector<NodeId>& readers = candidates_.readers(node.outputs[0]);
    const bool is_alone = readers.size() == 1 && candidates_.has_one_use(node.outputs[0]);
    return is_alone ? &graph_.nodes()[readers[0]] : nullptr;
  };
  const Node* centring = only_reader(map);
  return quantiser_end(map.as<Map>()->expr) && centring != nullptr && is_bypassed(*centring) &&
         only_reader(*centring) != nullptr && graph_.shape(map.outputs[0]).back().is_constant();
}

bool ConvLayers::is_bypassed(const Node& map) const {
  const ValueId value = map.outputs[0];
  return centred_levels(graph_, map) && std::ranges::count(graph_.outputs(), value) == 0 &&
         std::ranges::all_of(candidates_.readers(value), [&](NodeId id) {
           const Node& reader = graph_.nodes()[id];
           return is_integer(reader.numerics.products.operands) && reader.inputs[0] == value &&
                  std::ranges::count(reader.reads(), value) == 1;
         });
}

void ConvLayers::take_input(ConvProblem& problem) {
  ValueId x = node_->inputs[0];
  if (is_integer(problem.operand_type())) {
    const Levels levels = *centred_levels(graph_, graph_.producer(x));
    x = levels.value;
    problem.zero_point = levels.zero_point;
    problem.form = "int8 ";
  }
  if (views_[x]) {
    problem.x = *views_[x];
    return;
  }
  const Node& map = graph_.producer(x);
  if (storage_.is_window(map)) return take_window(problem, map);
  take_prologue(problem, map, *prologue_source(map));
  origin_ = map.origin;
  origin_.merge(node_->origin);
}

void ConvLayers::take_prologue(ConvProblem& problem, const Node& map, size_t varying) const {
  const auto source = static_cast<int64_t>(varying);
  problem.prologue = {map.as<Map>()->expr, views_of(map.inputs)};
  problem.x = problem.prologue.operands[source];
  problem.prologue.operands.erase(problem.prologue.operands.begin() + source);
  for (Instruction& step : problem.prologue.expr.code) {
    if (step.op == ScalarOp::kOperand && step.integer <= source)
      step.integer = step.integer == source ? 0 : step.integer + 1;
  }
}

// A part that a kernel could read where it lies is copied only by the tactics that need that.
void ConvLayers::take_window(ConvProblem& problem, const Node& concat) {
  origin_ = concat.origin;
  problem.x = storage_.destination(concat.outputs[0]);
  problem.x.regions.clear();
  for (size_t i = 0; i < concat.inputs.size(); ++i) {
    View part = *views_[concat.inputs[i]];
    View piece = storage_.concat_piece(concat, i);
    const bool is_readable =
        part.type == problem.operand_type() && part.type == piece.type && can_be_mapped(part);
    if (is_readable && !is_same_place(part, piece)) {
      problem.preparation.push_back(copy_kernel(part, piece));
    } else {
      part = piece = move_into(part, piece);
    }
    problem.x.regions.insert(problem.x.regions.end(), piece.regions.begin(), piece.regions.end());
    problem.parts.push_back(std::move(part));
  }
  // The copies wait for all parts, so that the window's memory is not needed before it must be.
  for (Kernel& copy : problem.preparation)
    copy.reads.insert(copy.reads.end(), problem.parts.begin(), problem.parts.end());
  if (problem.preparation.empty() || !std::ranges::all_of(problem.parts, can_be_mapped))
    problem.parts.clear();
  origin_.merge(node_->origin);
}

// A RowNorm of the result that is ready to run, where a tile of wgmma can have whole rows.
const Node* ConvLayers::row_norm_after(const ConvProblem& problem) const {
  constexpr int64_t kMostColumns = 256;
  if (!setting_.device.features.wgmma || !problem.is_ordinary() || problem.zero_point ||
      !problem.arithmetic.is_reduced() || problem.filters.value() > kMostColumns ||
      !problem.filters.is_multiple_of(16))
    return nullptr;
  const ValueId value = node_->outputs[0];
  for (const NodeId id : candidates_.readers(value)) {
    const Node& reader = graph_.nodes()[id];
    if (reader.as<RowNorm>() != nullptr && reader.inputs[0] == value &&
        !fusion::gather_after(graph_, candidates_, reader) &&
        std::ranges::all_of(reader.epilogue.operands, [&](ValueId operand) {
          return operand != value && views_[operand].has_value();
        }))
      return &reader;
  }
  return nullptr;
}

ConvLayers::Convolution ConvLayers::with_row_norm(const ConvProblem& problem, const Node& norm) {
  origin_.merge(norm.origin);
  const NormedRows normed{*norm.as<RowNorm>(), result_with_tail(norm)};
  const bool is_kept = !candidates_.has_one_use(node_->outputs[0]);
  std::vector<View> results = results_of(normed.output);
  for (const View& view : is_kept ? results_of(problem.output) : std::vector<View>())
    results.push_back(view);
  const auto tactics_for = [this, normed, is_kept](const ConvProblem& any) {
    return conv_norm_tactics(setting_, any, normed, is_kept);
  };
  return {problem, tactics_for, results, /*is_whole=*/false};
}

void ConvLayers::take_siblings(ConvProblem& problem) {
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
  problem.constant_weights = joined_constants(siblings, 1, graph_)
                                 .reshaped({problem.filters.value(), 1, problem.channels.value()});
  Extents row(output.target.rank(), 1);
  row.back() = problem.filters.value();
  for (size_t i = 0; i < output.fused.operands.size(); ++i)
    output.fused.operands[i] =
        setting_.workspace.constant(joined_constants(siblings, 2 + i, graph_).reshaped(row));
}

ConvLayers::Convolution ConvLayers::plainly(const ConvProblem& problem,
                                            std::vector<View> results) const {
  const bool is_whole = results.size() == 1;
  return {problem, [this](const ConvProblem& any) { return conv_tactics(setting_, any); },
          std::move(results), is_whole};
}

ConvLayers::Convolution ConvLayers::with_neighbours(ConvProblem problem) {
  if (!problem.output.pieces.empty()) return plainly(problem, problem.output.pieces);
  const Node* pool = problem.is_transposed ? nullptr : candidates_.pool(*node_);
  if (pool != nullptr && halves_planes(*pool->as<Pool>()) &&
      element_count(graph_.shape(pool->outputs[0])) != 0) {
    origin_.merge(pool->origin);
    const View pooled = result(pool->outputs[0]);
    const auto tactics_for = [this, pool, pooled](const ConvProblem& any) {
      return conv_pool_tactics(setting_, any, *pool->as<Pool>(), pooled);
    };
    return {problem, tactics_for, {pooled}, /*is_whole=*/false};
  }
  if (!problem.zero_point) problem.output.tail = result_with_tail(*node_).tail;
  if (const Node* norm = row_norm_after(problem)) return with_row_norm(problem, *norm);
  problem.statistics = take_statistics(problem.output.target);
  return plainly(problem, results_of(problem.output));
}

void ConvLayers::add_conv_layer(const Convolution& layer) {
  const ConvProblem& problem = layer.problem;
  const Dim weights = problem.filters * problem.groups * problem.channels * problem.taps();
  Dim products = (problem.is_transposed ? problem.x.rows() : problem.rows()) * weights;
  Dim bytes = bytes_of(problem.x) + (weights * size_bytes(problem.operand_type()));
  if (problem.shortcut) {
    products = products + (problem.rows() * problem.filters * problem.shortcut->channels);
    bytes = bytes + (problem.rows() * problem.shortcut->channels * size_bytes(problem.x.type));
  }
  for (const View& view : layer.results) bytes = bytes + bytes_of(view);
  for (const View& view : problem.output.fused.operands) bytes = bytes + bytes_of(view);
  Shape shape = layer.results[0].shape;
  shape.back() = problem.output.target.channels();
  add_layer(node_text(shape), layer.tactics_for(problem), layer.results, bytes, products * 2);
  add_results(problem.statistics);
}

void ConvLayers::lower_conv(const Window& window, int64_t groups, bool is_transposed) {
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
  add_conv_layer(convolutions_[node_] = with_neighbours(std::move(problem)));
}

void ConvLayers::lower_matmul() {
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
  add_conv_layer(plainly(problem, {problem.output.target}));
}

}  // namespace cuboid::cuda
