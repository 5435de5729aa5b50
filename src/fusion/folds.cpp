#include "fusion/folds.hpp"

#include <algorithm>

namespace cuboid::fusion {
namespace {

bool has_constant_weights(const Graph& graph, const Node& node) {
  const Tensor* weights = graph.constant(node.inputs[1]);
  return weights != nullptr && weights->type() == DType::kF32 && weights->count() > 0;
}

bool is_dense_convolution(const Graph& graph, const Node& node) {
  return node.as<Conv>() != nullptr && node.as<Conv>()->groups == 1 &&
         has_constant_weights(graph, node);
}

// Whether its epilogue is nothing, or the addition of a constant for each channel.
bool only_adds_bias(const Graph& graph, const Node& node) {
  const Epilogue& epilogue = node.epilogue;
  if (epilogue.expr.empty()) return true;
  if (epilogue.operands.size() != 1 || epilogue.expr.code.size() != 3) return false;
  const Tensor* bias = graph.constant(epilogue.operands[0]);
  const std::vector<Instruction>& code = epilogue.expr.code;
  return code[0].op == ScalarOp::kOperand && code[1].op == ScalarOp::kOperand &&
         code[2].op == ScalarOp::kAdd && bias != nullptr && bias->type() == DType::kF32 &&
         bias->count() == bias->extents().back() &&
         graph.shape(node.outputs[0]).back() == bias->count();
}

// Whether output o takes input o / factor.
bool repeats_each(const Resize& op, int64_t factor) {
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  switch (op.coordinates) {
    case kHalfPixel:
    case kHalfPixelSymmetric:
    case kPytorchHalfPixel:
      return factor == 1 || op.rounding == kHalfDown || op.rounding == kHalfUp;
    case kAsymmetric:
      return factor == 1 || op.rounding == kFloor || (factor == 2 && op.rounding == kHalfDown);
    case kTfHalfPixelForNearest:
      return op.rounding == kFloor;
    default:
      return false;
  }
}

std::optional<Extents> factors_of(const Graph& graph, const Node& node) {
  if (const auto* op = node.as<ConvTranspose>()) {
    if (op->groups != 1 || has_padding(op->window) || !has_constant_weights(graph, node) ||
        !only_adds_bias(graph, node))
      return std::nullopt;
    Extents factors;
    for (const WindowAxis& axis : op->window) {
      if (axis.size != axis.stride || axis.span() != axis.size) return std::nullopt;
      factors.push_back(axis.size);
    }
    return factors;
  }
  const auto* op = node.as<Resize>();
  if (op == nullptr || op->interpolation != Interpolation::kNearest || !node.epilogue.expr.empty())
    return std::nullopt;
  const Shape& shape = graph.shape(node.inputs[0]);
  Extents factors(shape.size(), 1);
  for (const Resize::Axis& axis : op->axes) {
    if (shape[axis.axis] == 0) return std::nullopt;
    const Dim factor = floor_div(axis.extent, shape[axis.axis]);
    if (!factor.is_constant() || factor == 0 || factor * shape[axis.axis] != axis.extent ||
        (axis.scale != 0 && axis.scale != static_cast<double>(factor.value())) ||
        !repeats_each(*op, factor.value()))
      return std::nullopt;
    factors[axis.axis] = factor.value();
  }
  if (factors.front() != 1 || factors.back() != 1) return std::nullopt;
  return Extents(factors.begin() + 1, factors.end() - 1);
}

bool slides_plainly(const WindowAxis& axis) {
  return axis.stride == 1 && axis.span() == axis.size && axis.pad_before.is_constant() &&
         axis.pad_after.is_constant() &&
         std::max(axis.pad_before.value(), axis.pad_after.value()) < axis.size;
}

// The tap of the folded window that stands for a tap of `window` and a voxel of a block.
int64_t folded_tap(const Window& window, const Extents& factors, int64_t tap, int64_t voxel) {
  int64_t folded = 0;
  int64_t step = 1;
  for (size_t axis = window.size(); axis-- > 0;) {
    const int64_t size = window[axis].size;
    folded += step * ((voxel % factors[axis]) + size - 1 - (tap % size));
    step *= size + factors[axis] - 1;
    tap /= size;
    voxel /= factors[axis];
  }
  return folded;
}

// The last of the additions that alone take an instruction's value, one after another.
int sum_around(const Expr& expr, int instruction) {
  for (;;) {
    std::vector<int> readers;
    for (int i = instruction + 1; i < std::ssize(expr.code); ++i) {
      for (int argument = 0; argument < arity(expr.code[i].op); ++argument) {
        if (expr.code[i].arguments[argument] == instruction) readers.push_back(i);
      }
    }
    if (readers.size() != 1 || expr.code[readers[0]].op != ScalarOp::kAdd) return instruction;
    instruction = readers[0];
  }
}

std::optional<int> only_load(const Expr& expr, int64_t operand) {
  const auto loads = [&](const Instruction& step) {
    return step.op == ScalarOp::kOperand && step.integer == operand;
  };
  if (std::ranges::count_if(expr.code, loads) != 1) return std::nullopt;
  return static_cast<int>(std::ranges::find_if(expr.code, loads) - expr.code.begin());
}

// With operand `index` replaced by the bias of the convolution that makes it, or else by zero.
Epilogue with_bias_for(Epilogue epilogue, int64_t index, const Node& conv) {
  if (!conv.epilogue.operands.empty()) {
    epilogue.operands[index - 1] = conv.epilogue.operands[0];
    return epilogue;
  }
  epilogue.operands.erase(epilogue.operands.begin() + index - 1);
  for (Instruction& step : epilogue.expr.code) {
    if (step.op != ScalarOp::kOperand || step.integer < index) continue;
    if (step.integer-- == index) step = {};
  }
  return epilogue;
}

}  // namespace

std::optional<Enlargement> enlargement_before(const Graph& graph, const Candidates& candidates,
                                              const Node& conv) {
  if (!is_dense_convolution(graph, conv) ||
      !std::ranges::all_of(conv.as<Conv>()->window, slides_plainly))
    return std::nullopt;
  const std::vector<Source> parts = candidates.sources(conv).parts;
  for (const Source* part : {&parts.front(), &parts.back()}) {
    const Node& node = graph.producer(part->value);
    const Dim& channels = graph.shape(part->value).back();
    const std::optional<Extents> factors = factors_of(graph, node);
    if (!factors || !candidates.has_one_use(part->value) || !channels.is_constant() ||
        channels == 0 || node.origin.precision != conv.origin.precision)
      continue;
    const int64_t all = graph.shape(conv.inputs[1]).back().value();
    return Enlargement{
        &node, *factors, part == &parts.front() ? 0 : all - channels.value(), channels.value(),
        node.epilogue.operands.empty() ? nullptr : graph.constant(node.epilogue.operands[0])};
  }
  return std::nullopt;
}

std::optional<Skip> skip_beside(const Graph& graph, const Candidates& candidates, const Node& conv,
                                const Enlargement& enlargement) {
  const std::vector<Source> parts = candidates.sources(conv).parts;
  if (parts.size() != 2) return std::nullopt;
  const ValueId value = parts[enlargement.first_channel == 0 ? 1 : 0].value;
  const Node& map = graph.producer(value);
  const std::vector<NodeId>& readers = candidates.readers(value);
  if (map.as<Map>() == nullptr || graph.type(value).element != DType::kF32 || readers.size() != 2 ||
      std::ranges::count(graph.outputs(), value) > 0)
    return std::nullopt;
  const Node& other = graph.nodes()[readers[0]];
  if (!is_dense_convolution(graph, other) || other.inputs[0] != value ||
      std::ranges::count(other.reads(), value) != 1 ||
      map.origin.precision != conv.origin.precision ||
      other.origin.precision != conv.origin.precision)
    return std::nullopt;
  return Skip{&map, &other};
}

Window folded_window(const Node& conv, const Enlargement& enlargement) {
  Window folded;
  for (const WindowAxis& axis : conv.as<Conv>()->window) {
    const int64_t factor = enlargement.factors[folded.size()];
    folded.push_back({.size = axis.size + factor - 1,
                      .stride = factor,
                      .pad_before = axis.size - 1 - axis.pad_before,
                      .pad_after = axis.size - 1 - axis.pad_after});
  }
  return folded;
}

Tensor folded_weights(const Graph& graph, const Node& conv, const Enlargement& enlargement) {
  const Window& window = conv.as<Conv>()->window;
  const Tensor& outer = *graph.constant(conv.inputs[1]);
  const Node& node = *enlargement.node;
  const float* inner =
      node.as<Resize>() != nullptr ? nullptr : graph.constant(node.inputs[1])->data<float>();
  const int64_t channels = graph.shape(node.inputs[0]).back().value();
  const int64_t taps = tap_count(window);
  const int64_t voxels = element_count(enlargement.factors);
  const int64_t folded_taps = tap_count(folded_window(conv, enlargement));
  Tensor folded(DType::kF32, {outer.extents()[0], folded_taps, channels});
  for (int64_t voxel = 0; voxel < voxels; ++voxel) {
    for (int64_t row = 0; row < outer.extents()[0] * taps; ++row) {
      const float* shares =
          outer.data<float>() + (row * outer.extents().back()) + enlargement.first_channel;
      const int64_t tap = folded_tap(window, enlargement.factors, row % taps, voxel);
      float* sums = folded.mutable_data<float>() + (((row / taps * folded_taps) + tap) * channels);
      for (int64_t between = 0; between < enlargement.channels; ++between) {
        const float share = shares[between];
        if (inner == nullptr) {
          sums[between] += share;
          continue;
        }
        const float* weights = inner + (((between * voxels) + voxel) * channels);
        for (int64_t i = 0; i < channels; ++i) sums[i] += share * weights[i];
      }
    }
  }
  return folded;
}

Tensor bias_by_tap(const Graph& graph, const Node& conv, const Enlargement& enlargement) {
  const Tensor& weights = *graph.constant(conv.inputs[1]);
  Tensor result(DType::kF32, {weights.extents()[0], tap_count(conv.as<Conv>()->window)});
  for (int64_t row = 0; row < result.count(); ++row) {
    const float* shares =
        weights.data<float>() + (row * weights.extents().back()) + enlargement.first_channel;
    double sum = 0;
    for (int64_t i = 0; i < enlargement.channels; ++i)
      sum += static_cast<double>(shares[i]) * enlargement.bias->data<float>()[i];
    result.set_real(row, sum);
  }
  return result;
}

const Node* factor_before(const Graph& graph, const Candidates& candidates, const Node& depthwise) {
  const auto* op = depthwise.as<Conv>();
  if (op == nullptr) return nullptr;
  const ValueId between = depthwise.inputs[0];
  const Node& factor = graph.producer(between);
  if (!is_dense_convolution(graph, factor) || !factor.epilogue.expr.empty() ||
      !has_constant_weights(graph, depthwise) || !candidates.has_one_use(between) ||
      graph.shape(between).back() != op->groups ||
      graph.shape(depthwise.outputs[0]).back() != op->groups ||
      factor.origin.precision != depthwise.origin.precision)
    return nullptr;
  for (size_t axis = 0; axis < op->window.size(); ++axis) {
    if (!is_pointwise({op->window[axis]}) && !is_pointwise({factor.as<Conv>()->window[axis]}))
      return nullptr;
  }
  return &factor;
}

Window composed_window(const Node& factor, const Node& depthwise) {
  Window window = factor.as<Conv>()->window;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    if (is_pointwise({window[axis]})) window[axis] = depthwise.as<Conv>()->window[axis];
  }
  return window;
}

Tensor composed_weights(const Graph& graph, const Node& factor, const Node& depthwise) {
  const Window window = composed_window(factor, depthwise);
  const Tensor& first = *graph.constant(factor.inputs[1]);
  const int64_t channels = first.extents().back();
  const int64_t taps = tap_count(window);
  // The row of a node's weights that has a share in a row of the result.
  const auto row_in = [&](const Node& node, int64_t row) {
    const Window& own = node.as<Conv>()->window;
    int64_t tap = 0;
    int64_t step = 1;
    for (size_t axis = window.size(); axis-- > 0; row /= window[axis].size) {
      tap += step * (row % own[axis].size);
      step *= own[axis].size;
    }
    return (row * step) + tap;
  };
  Tensor composed(DType::kF32, {first.extents()[0], taps, channels});
  for (int64_t row = 0; row < first.extents()[0] * taps; ++row) {
    const float share = graph.constant(depthwise.inputs[1])->data<float>()[row_in(depthwise, row)];
    const float* weights = first.data<float>() + (row_in(factor, row) * channels);
    for (int64_t i = 0; i < channels; ++i)
      composed.mutable_data<float>()[(row * channels) + i] = share * weights[i];
  }
  return composed;
}

std::optional<Summand> summand_of(const Graph& graph, const Candidates& candidates,
                                  const Node& conv) {
  const Epilogue& epilogue = conv.epilogue;
  const std::optional<int> own = only_load(epilogue.expr, 0);
  if (!is_dense_convolution(graph, conv) || !own) return std::nullopt;
  for (int64_t index = 1; index <= std::ssize(epilogue.operands); ++index) {
    const ValueId value = epilogue.operands[index - 1];
    const Node& other = graph.producer(value);
    const std::optional<int> load = only_load(epilogue.expr, index);
    if (load && sum_around(epilogue.expr, *load) == sum_around(epilogue.expr, *own) &&
        is_dense_convolution(graph, other) && only_adds_bias(graph, other) &&
        candidates.has_one_use(value) && graph.shape(value) == graph.shape(conv.outputs[0]) &&
        other.origin.precision == conv.origin.precision)
      return Summand{&other, with_bias_for(epilogue, index, other)};
  }
  return std::nullopt;
}

}  // namespace cuboid::fusion
