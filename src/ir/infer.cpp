#include "ir/infer.hpp"

#include <algorithm>
#include <cmath>

#include "base/checked.hpp"
#include "ir/node_checks.hpp"
#include "ir/op_traits.hpp"

namespace cuboid {
namespace {

// So that a window's span, and a position times its stride, stay far from overflowing.
constexpr int64_t kMaxWindowParameter = INT32_MAX;

Shape collapsed(Shape shape, std::span<const int> axes) {
  for (const int axis : axes) shape[axis] = 1;
  return shape;
}

// One call operator per op, which checks the inputs and gives the first output's type.
class Inference : NodeChecks {
 public:
  Inference(const Graph& graph, const Node& node) : NodeChecks(graph, node) {}

  Inferred run() {
    TensorType first = std::visit(*this, node_.op);
    if (!node_.epilogue.expr.empty() || !node_.epilogue.operands.empty()) apply_epilogue(first);
    check_size(first);
    Inferred result{.requirements = std::move(requirements_)};
    result.outputs.push_back(std::move(first));
    if (second_output_) result.outputs.push_back(*second_output_);
    return result;
  }

  TensorType operator()(const Input& op) {
    takes(0);
    if (graph_.is_body() || graph_.signature().state_count > 0) return {op.type, checked(op.shape)};
    for (const Dim& dim : op.shape) {
      const std::optional<int> symbol = dim.as_symbol();
      if (!dim.is_constant() && !(symbol && *symbol < std::ssize(graph_.signature().symbols))) {
        fail("each dim of an input is a number or one symbol, but got {}", text_of(op.shape));
      }
    }
    return {op.type, checked(op.shape)};
  }

  TensorType operator()(const Constant& op) {
    takes(0);
    return {op.value.type(), to_shape(op.value.extents())};
  }

  TensorType operator()(const DimValues& op) {
    takes(0);
    if (element_count(op.extents) != std::ssize(op.values)) {
      fail("{} values do not fill the shape {}", op.values.size(), to_text(op.extents));
    }
    return {DType::kI64, to_shape(op.extents)};
  }

  TensorType operator()(const Iota& op) {
    takes(0);
    return {DType::kI64, checked({op.length})};
  }

  TensorType operator()(const Conv& op) {
    TensorType result = convolved(op.window, op.groups);
    slide(op.window, false, result.shape);
    return result;
  }

  TensorType operator()(const ConvTranspose& op) {
    TensorType result = convolved(op.window, op.groups);
    for (size_t i = 0; i < op.window.size(); ++i) {
      Dim& extent = result.shape[i + 1];
      const int64_t least = extent == 0 ? 0 : 1;
      extent = transposed_output_extent(op.window[i], extent);
      at_least(extent, least, "the padding must leave some output");
    }
    return result;
  }

  TensorType operator()(const Pool& op) {
    check_enum(op.kind, Pool::Kind::kSum, "the pooling kind");
    TensorType result = pooled(op.window, op.ceil_mode);
    if (op.kind != Pool::Kind::kMax) needs_float(0);
    return result;
  }

  TensorType operator()(const PoolIndices& op) {
    return {DType::kI64, pooled(op.window, op.ceil_mode).shape};
  }

  TensorType operator()(const Resize& op) {
    takes(1);
    check_enum(op.interpolation, Interpolation::kCubic, "the interpolation");
    check_enum(op.coordinates, Resize::Coordinates::kTfCropAndResize, "the coordinate rule");
    check_enum(op.rounding, Resize::Rounding::kCeil, "the rounding rule");
    if (op.interpolation != Interpolation::kNearest) needs_float(0);
    if (!std::isfinite(op.cubic_coefficient)) fail("the cubic coefficient is not finite");
    std::vector<int> axes;
    for (const Resize::Axis& axis : op.axes) axes.push_back(axis.axis);
    check_axes(axes);
    TensorType result = input(0);
    for (const Resize::Axis& axis : op.axes) {
      if (!std::isfinite(axis.scale) || axis.scale < 0) {
        fail("the scale of axis {} is {}, but must be positive", axis.axis, axis.scale);
      }
      if (!std::isfinite(axis.roi_start) || !std::isfinite(axis.roi_end)) {
        fail("the region of axis {} is not finite", axis.axis);
      }
      at_least(axis.extent, 0, "a resized extent must not be negative");
      at_least(result.shape[axis.axis], min(axis.extent, 1), "an empty axis cannot grow");
      result.shape[axis.axis] = axis.extent;
    }
    return result;
  }

  TensorType operator()(const GridSample& op) {
    takes(2);
    check_enum(op.interpolation, Interpolation::kCubic, "the interpolation");
    check_enum(op.border, GridSample::Border::kReflection, "the border rule");
    needs_float(0);
    needs_float(1);
    needs_equal_ranks(3);
    const Shape& x = input(0).shape;
    Shape shape = input(1).shape;
    for (size_t i = 1; i + 1 < x.size(); ++i)
      at_least(x[i], 1, "there must be something to sample");
    equal(shape.back(), input(0).rank() - 2, "the grid needs a coordinate per spatial axis");
    shape[0] = equal(x[0], shape[0], "the input and the grid must have the same batch");
    shape.back() = x.back();
    return {input(0).element, shape};
  }

  TensorType operator()(const RoiAlign& op) {
    constexpr int kMostSamples = 1024;
    takes(3);
    needs_float(0);
    needs_type_of_first(1);
    if (input(0).rank() != 4 || input(1).rank() != 2 || input(2).rank() != 1 ||
        input(2).element != DType::kI64) {
      fail("takes images, boxes and the int64 image of each box, but got {}", inputs_text());
    }
    if (op.height < 1 || op.width < 1 || !std::isfinite(op.scale))
      fail("its result must have a row and a column, and its scale must be finite");
    if (op.samples < 0 || op.samples > kMostSamples)
      fail("it takes {} samples along a bin, but must take 0 to {}", op.samples, kMostSamples);
    const Shape& x = input(0).shape;
    for (int axis = 0; axis < 3; ++axis) at_least(x[axis], 1, "there must be something to sample");
    equal(input(1).shape[1], 4, "a box needs four coordinates");
    const Dim boxes = equal(input(1).shape[0], input(2).shape[0], "each box needs an image");
    return {input(0).element, {boxes, op.height, op.width, x[3]}};
  }

  TensorType operator()(const Suppress& op) {
    constexpr int64_t kMostAxes = 3;
    takes(3);
    const Shape& boxes = input(0).shape;
    if (input(0).element != DType::kF32 || boxes.size() != 3 || !boxes[2].is_constant() ||
        boxes[2].value() % 2 != 0 || boxes[2].value() < 2 || boxes[2].value() > 2 * kMostAxes ||
        input(1).element != DType::kI32 || input(1).rank() != 2 ||
        input(2) != TensorType{DType::kF32, {}}) {
      fail("takes lines of boxes, their groups and a threshold, but got {}", inputs_text());
    }
    at_least(op.most, 0, "the most boxes to keep must not be negative");
    equal(boxes[1], input(1).shape[1], "each box needs a group");
    return {DType::kI32, {equal(boxes[0], input(1).shape[0], "each box needs a group"), op.most}};
  }

  TensorType operator()(const Map& op) {
    if (node_.inputs.empty()) fail("takes at least one input, but got none");
    std::vector<DType> types;
    for (const ValueId value : node_.inputs) types.push_back(graph_.type(value).element);
    verify(op.expr, types);
    return {op.expr.type(), broadcast_inputs()};
  }

  TensorType operator()(const MatMul& /*op*/) {
    takes(2);
    needs_number(0);
    needs_type_of_first(1);
    needs_equal_ranks(2);
    Shape shape = input(0).shape;
    const Shape& b = input(1).shape;
    const size_t batch_rank = shape.size() - 2;
    for (size_t i = 0; i < batch_rank; ++i) shape[i] = broadcast(shape[i], b[i]);
    equal(shape.back(), b[batch_rank], "the first matrix needs a column per row of the second");
    shape.back() = b.back();
    return {input(0).element, shape};
  }

  TensorType operator()(const Reduce& op) {
    takes(1);
    check_enum(op.kind, Reduce::Kind::kProduct, "the reduction");
    if (op.kind != Reduce::Kind::kMax && op.kind != Reduce::Kind::kMin) needs_number(0);
    check_axes(op.axes);
    return {input(0).element, collapsed(input(0).shape, op.axes)};
  }

  TensorType operator()(const ArgReduce& op) {
    takes(1);
    check_axis(op.axis);
    at_least(input(0).shape[op.axis], 1, "the axis to search must not be empty");
    return {DType::kI64, collapsed(input(0).shape, {&op.axis, 1})};
  }

  TensorType operator()(const Norm& op) {
    takes(1);
    check_norm(op);
    return input(0);
  }

  TensorType operator()(const NormCoefficients& op) {
    takes(op.norm.channel_axis ? 3 : 1);
    check_norm(op.norm);
    for (size_t i = 1; i < node_.inputs.size(); ++i) {
      needs_type_of_first(i);
      if (input(i).rank() != 1) fail("gamma and beta must be vectors, but got {}", inputs_text());
      equal(input(0).shape[*op.norm.channel_axis], input(i).shape[0],
            "gamma and beta need a value per channel");
    }
    second_output_ = {input(0).element, collapsed(input(0).shape, op.norm.axes)};
    return *second_output_;
  }

  TensorType operator()(const Softmax& op) {
    takes(1);
    needs_float(0);
    check_axis(op.axis);
    return input(0);
  }

  TensorType operator()(const Cumulate& op) {
    takes(1);
    check_enum(op.kind, Cumulate::Kind::kProduct, "the accumulation");
    needs_number(0);
    check_axis(op.axis);
    return input(0);
  }

  TensorType operator()(const TopK& op) {
    takes(1);
    needs_number(0);
    check_axis(op.axis);
    TensorType result = input(0);
    at_least(op.k, 0, "k must not be negative");
    at_least(result.shape[op.axis], op.k, "the axis must have at least k elements");
    result.shape[op.axis] = op.k;
    second_output_ = {DType::kI64, result.shape};
    return result;
  }

  TensorType operator()(const Quantize& op) {
    takes(3);
    check_enum(op.type, kLastType, "the element type");
    needs_float(0);
    needs_float(1);
    needs_integer(2);
    const auto fits = [&](int64_t limit) {
      return Tensor::of_integers(op.type, {}, {&limit, 1}).real(0) == static_cast<double>(limit);
    };
    if (!is_integer(op.type) || op.lowest > op.highest || !fits(op.lowest) || !fits(op.highest)) {
      fail("cannot quantise to [{}, {}] in {}", op.lowest, op.highest, name_of(op.type));
    }
    return {op.type, broadcast_inputs()};
  }

  template <Decomposable T>
  TensorType operator()(const T& /*op*/) {
    const Graph body = decomposition_of(graph_, node_);
    requirements_ = body.signature().requirements;
    return body.type(body.outputs()[0]);
  }

  TensorType operator()(const Reshape& op) {
    takes(1);
    TensorType result{input(0).element, checked(op.shape)};
    equal(element_count(input(0).shape), element_count(op.shape),
          text("the shape {} must hold as many elements", text_of(op.shape)));
    return result;
  }

  TensorType operator()(const Transpose& op) {
    takes(1);
    one_per_axis(op.permutation.size(), "the permutation");
    TensorType result{input(0).element};
    std::vector<bool> taken(op.permutation.size());
    for (const int axis : op.permutation) {
      check_axis(axis);
      if (taken[axis]) fail("the permutation names axis {} twice", axis);
      taken[axis] = true;
      result.shape.push_back(input(0).shape[axis]);
    }
    return result;
  }

  TensorType operator()(const Slice& op) {
    takes(1);
    one_per_axis(op.ranges.size(), "the slice");
    TensorType result = input(0);
    for (size_t axis = 0; axis < op.ranges.size(); ++axis) {
      const Slice::Range& range = op.ranges[axis];
      if (range.step == 0) fail("the step on axis {} is 0; it must be positive or negative", axis);
      at_least(range.count, 0, "a slice's length must not be negative");
      if (range.count != 0) {
        // An empty range that starts at either end of the axis meets these too.
        const Dim last = range.start + ((range.count - 1) * range.step);
        at_least(range.step > 0 ? range.start : last, 0, "a slice must lie inside its input");
        at_least(result.shape[axis], (range.step > 0 ? last : range.start) + 1,
                 "a slice must lie inside its input");
      }
      result.shape[axis] = range.count;
    }
    return result;
  }

  TensorType operator()(const Concat& op) {
    if (node_.inputs.empty()) fail("takes at least one input, but got none");
    needs_equal_ranks(1);
    check_axis(op.axis);
    TensorType result = input(0);
    for (size_t i = 1; i < node_.inputs.size(); ++i) {
      needs_type_of_first(i);
      for (int axis = 0; axis < result.rank(); ++axis) {
        Dim& extent = result.shape[axis];
        const Dim& next = input(i).shape[axis];
        extent = axis == op.axis ? extent + next
                                 : equal(extent, next, "the parts must agree on the other axes");
      }
    }
    return result;
  }

  TensorType operator()(const Pad& op) {
    check_enum(op.mode, Pad::Mode::kSymmetric, "the padding mode");
    const bool fills = op.mode == Pad::Mode::kConstant;
    takes(fills ? 2 : 1);
    if (fills) needs_type_of_first(1);
    if (fills && input(1).rank() != 0) fail("the fill must be a scalar, but got {}", inputs_text());
    one_per_axis(op.before.size(), "the padding");
    one_per_axis(op.after.size(), "the padding");
    TensorType result = input(0);
    for (int axis = 0; axis < result.rank(); ++axis) {
      at_least(op.before[axis], 0, "padding must not be negative");
      at_least(op.after[axis], 0, "padding must not be negative");
      const Dim growth = op.before[axis] + op.after[axis];
      if (!fills) at_least(result.shape[axis], min(growth, 1), "an empty axis cannot be repeated");
      result.shape[axis] = result.shape[axis] + growth;
    }
    return result;
  }

  TensorType operator()(const Expand& op) {
    takes(1);
    one_per_axis(op.shape.size(), "the new shape");
    stretch(input(0).shape, op.shape);
    return {input(0).element, checked(op.shape)};
  }

  TensorType operator()(const Gather& op) {
    takes(2);
    needs_integer(1);
    needs_equal_ranks(1);
    check_axis(op.axis);
    Shape shape = input(1).shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis != op.axis) shape[axis] = broadcast(input(0).shape[axis], shape[axis]);
    }
    return {input(0).element, shape};
  }

  TensorType operator()(const Scatter& op) {
    takes(3);
    check_enum(op.combine, Scatter::Combine::kMin, "the way to combine");
    needs_integer(1);
    needs_type_of_first(2);
    needs_equal_ranks(1);
    check_axis(op.axis);
    for (int axis = 0; axis < input(0).rank(); ++axis) {
      if (axis == op.axis) continue;
      equal(input(0).shape[axis], input(2).shape[axis],
            "data and updates must agree on the other axes");
    }
    stretch(input(1).shape, input(2).shape);
    return input(0);
  }

  template <typename T>
    requires std::is_same_v<T, Scan> || std::is_same_v<T, Plugin>
  TensorType operator()(const T& /*op*/) {
    expect(false, "a Scan and a Plugin have their own inference");
    return {};
  }

 private:
  void check_window(const Window& window) const {
    if (input(0).shape.size() != window.size() + 2) {
      fail("a window of {} axes needs an input of {} axes, but got {}", window.size(),
           window.size() + 2, text_of(input(0).shape));
    }
    for (const WindowAxis& axis : window) {
      const auto [least, most] = std::minmax({axis.size, axis.stride, axis.dilation});
      if (least < 1 || most > kMaxWindowParameter) {
        fail("a window has size {}, stride {} and dilation {}, but each must be from 1 to {}",
             axis.size, axis.stride, axis.dilation, kMaxWindowParameter);
      }
    }
    tap_count(window);  // fails on overflow
  }

  void slide(const Window& window, bool ceil_mode, Shape& shape) {
    for (size_t i = 0; i < window.size(); ++i) {
      const WindowAxis& axis = window[i];
      at_least(axis.pad_before, 0, "padding must not be negative");
      at_least(axis.pad_after, 0, "padding must not be negative");
      Dim& extent = shape[i + 1];
      const int64_t least = extent == 0 ? 0 : 1;
      extent = output_extent(axis, extent, ceil_mode);
      at_least(extent, least,
               text("a window of {} must fit its padded input at least once on spatial axis {}",
                    axis.span(), i));
    }
  }

  TensorType pooled(const Window& window, bool ceil_mode) {
    takes(1);
    needs_number(0);
    check_window(window);
    TensorType result = input(0);
    slide(window, ceil_mode, result.shape);
    return result;
  }

  // The input's type, with the filters in place of its channels.
  TensorType convolved(const Window& window, int64_t groups) {
    takes(2);
    needs_float(0);
    needs_type_of_first(1);
    check_window(window);
    needs_equal_ranks(2);
    const Shape& weights = input(1).shape;
    if (!is_static(weights)) {
      fail(ErrorKind::kUnsupported,
           "the weights' shape {} depends on the input's; pin that with --shape", text_of(weights));
    }
    for (size_t i = 0; i < window.size(); ++i) {
      equal(weights[i + 1], window[i].size, "the weights must have the window's size");
    }
    if (groups < 1 || weights[0].value() % groups != 0) {
      fail("{} filters do not divide into {} groups", weights[0].value(), groups);
    }
    TensorType result = input(0);
    const int64_t channels = checked_multiply(weights.back().value(), groups);
    if (result.shape.back().is_constant() && result.shape.back() != channels) {
      fail("the input has {} channels, but the weights expect {}", result.shape.back().value(),
           channels);
    }
    equal(result.shape.back(), channels,
          "the input must have the channels that the weights expect");
    result.shape.back() = weights[0];
    return result;
  }

  void check_norm(const Norm& norm) {
    needs_float(0);
    check_axes(norm.axes);
    if (!std::isfinite(norm.epsilon) || norm.epsilon < 0) {
      fail("epsilon is {}, but must be finite and not negative", norm.epsilon);
    }
    if (norm.group_size < 1 || (!norm.channel_axis && norm.group_size != 1)) {
      fail("the group size is {}, but must be positive, and 1 without channels", norm.group_size);
    }
    if (!norm.channel_axis) return;
    check_axis(*norm.channel_axis);
    if (std::count(norm.axes.begin(), norm.axes.end(), *norm.channel_axis) != 0) {
      fail("axis {} is both the channel axis and one to normalise over", *norm.channel_axis);
    }
    equal(floor_mod(input(0).shape[*norm.channel_axis], norm.group_size), 0,
          "no channels may be left over from whole groups");
  }

  void apply_epilogue(TensorType& result) {
    if (second_output_) fail("an op with two outputs cannot have an epilogue");
    std::vector<DType> types = {result.element};
    for (const ValueId value : node_.epilogue.operands) {
      const TensorType& operand = graph_.type(value);
      if (operand.rank() != result.rank()) {
        fail("the epilogue's operand {} does not broadcast to {}", text_of(operand.shape),
             text_of(result.shape));
      }
      for (int axis = 0; axis < result.rank(); ++axis) {
        if (operand.shape[axis] == 1) continue;
        result.shape[axis] = equal(operand.shape[axis], result.shape[axis],
                                   "an epilogue's operand must broadcast to the result");
      }
      types.push_back(operand.element);
    }
    verify(node_.epilogue.expr, types);
    result.element = node_.epilogue.expr.type();
  }

  std::optional<TensorType> second_output_;
};

}  // namespace

Inferred infer(const Graph& graph, const Node& node) {
  if (node.as<Plugin>() != nullptr) return infer_plugin(graph, node);
  return node.as<Scan>() != nullptr ? infer_scan(graph, node) : Inference(graph, node).run();
}

}  // namespace cuboid
