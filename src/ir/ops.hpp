#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.hpp"
#include "ir/dim.hpp"
#include "ir/expr.hpp"
#include "ir/window.hpp"

// An op is its attributes; its comment gives inputs -> outputs. Axes count from 0 and lists of
// axes ascend. "Broadcast" inputs have equal ranks, and stretch only where an extent is the
// constant 1. Engine files store the enums' numbers: append only.
namespace cuboid {

class Graph;
struct PluginCall;

constexpr int kMaxRank = 12;
constexpr int kMaxScanDepth = 4;

// ---- Sources ----

struct Input {
  DType type = DType::kF32;
  Shape shape;
};

struct Constant {
  Tensor value;
};

// An int64 tensor whose elements depend on the input's shape.
struct DimValues {
  Extents extents;
  std::vector<Dim> values;
};

// -> int64 [length]: 0, 1, 2, ...
struct Iota {
  Dim length;
};

// ---- Windows: channels-last, floats (max pooling also takes integers) ----

// x [N, spatial..., C], weights [filters, taps..., C / groups] -> [N, spatial..., filters].
// The weights' shape is static; pads are zeros, and not negative. A bias is a Map after it.
struct Conv {
  Window window;
  int64_t groups = 1;
};

// Operands as in Conv. Input i adds, for tap t, to output i * stride + t * dilation - pad_before.
// A negative pad grows the output, which is how output padding is spelled.
struct ConvTranspose {
  Window window;
  int64_t groups = 1;
};

// x -> pooled. What a ceil_mode window overhangs beyond the pads never counts.
struct Pool {
  enum class Kind : uint8_t { kMax, kMean, kSum };  // kMax lets NaN win
  Kind kind = Kind::kMax;
  Window window;
  bool ceil_mode = false;
  bool pads_are_zeros = false;  // else they are skipped: a max ignores them, a mean counts fewer
};

// x -> int64, shaped as a max Pool's result: the row-major position, among the spatial axes alone,
// of the first maximum of each window.
struct PoolIndices {
  Window window;
  bool ceil_mode = false;
};

// ---- Sampling ----

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };

// x -> resized, in any layout, by the rules of ONNX's Resize. Integers take only kNearest.
struct Resize {
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixelForNearest,  // (o + 0.5) / scale
    kTfCropAndResize,
  };
  enum class Rounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };
  struct Axis {
    int axis = 0;
    Dim extent;
    double scale = 0;  // 0 stands for exactly extent / the input's extent
    double roi_start = 0;
    double roi_end = 1;
  };
  std::vector<Axis> axes;
  Interpolation interpolation = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kHalfPixel;
  Rounding rounding = Rounding::kHalfDown;
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = -0.75;
  double extrapolation_value = 0;
};

// x [N, spatial..., C], grid [N, out..., spatial rank] -> [N, out..., C], as ONNX's GridSample:
// the grid's first coordinate runs along the last spatial axis.
struct GridSample {
  enum class Border : uint8_t { kZeros, kEdge, kReflection };
  Interpolation interpolation = Interpolation::kLinear;
  Border border = Border::kZeros;
  bool align_corners = false;
};

// ---- Detection ----

// x [N, H, W, C], boxes [R, 4] as x1 y1 x2 y2, int64 images [R] -> [R, height, width, C], by the
// rules of ONNX's RoiAlign. An image's number is clamped to the batch.
struct RoiAlign {
  int height = 1;
  int width = 1;
  int samples = 0;  // along each axis of a bin; 0 for one to each pixel that it spans
  double scale = 1;
  bool half_pixel = true;  // else a box is not shifted, and spans at least one pixel
  bool maximum = false;    // of the weighted corners of all samples; else the samples' mean
};

// float32 boxes [L, N, 2 * axes], int32 groups [L, N], a rank-0 float32 threshold -> int32 [L,
// most]: the positions of the boxes that are kept, and then -1. Each line's boxes are taken in
// order, and one is kept unless its intersection over union with a kept box of its group exceeds
// the threshold. A box is its low corner and then its high one. Those of a negative group come
// last, and are never kept.
struct Suppress {
  Dim most;
};

// ---- Arithmetic ----

// Broadcast inputs, at least one -> expr of each element. Operand i is input i.
struct Map {
  Expr expr;
};

// a [batch..., M, K], b [batch..., K, N] -> [batch..., M, N], with broadcast batch axes.
struct MatMul {};

// x -> x's type, with extent 1 on `axes`. An empty reduction gives the identity (NaN for a float
// mean); kMax and kMin let NaN win, and take bool.
struct Reduce {
  enum class Kind : uint8_t { kSum, kMean, kMax, kMin, kProduct };
  Kind kind = Kind::kSum;
  std::vector<int> axes;
};

// x -> int64, with extent 1 on `axis`. NaN is the most extreme value.
struct ArgReduce {
  int axis = 0;
  bool largest = true;
  bool last_of_ties = false;
};

// x -> (x - mean) / sqrt(variance + epsilon), with the statistics taken over `axes`, and over each
// run of `group_size` neighbours along `channel_axis`, which is not in `axes`. Scale and bias are
// a Map after it.
struct Norm {
  std::vector<int> axes;
  std::optional<int> channel_axis;
  int64_t group_size = 1;
  double epsilon = 1e-5;
};

// x, or with a channel axis x, gamma [C], beta [C] -> scale, shift: extent 1 on the norm's axes,
// and x * scale + shift == Norm(x) * gamma + beta. Made by the passes, and never stored.
struct NormCoefficients {
  Norm norm;
};

// x -> (x - mean) / max(sqrt(variance + epsilon), least_divisor), along the last axis, in one pass.
// Unless it is centred, the mean counts as 0. Made by the passes.
struct RowNorm {
  bool centred = true;
  double epsilon = 0;
  double least_divisor = 0;
};

struct Softmax {
  int axis = 0;
  bool logarithm = false;
};

// queries [batch..., M, D], keys [batch..., N, D], values [batch..., N, E], terms... ->
// [batch..., M, E]: the values, weighed by the softmax of each query's N scores, which are never
// stored. Batch axes broadcast, which is how heads share keys. Terms, such as a bias, a mask or the
// positions that make one, broadcast to [batch..., M, N]. Made by the passes.
struct Attention {
  Expr score;               // operand 0 is a query times a key, and operand i is input i + 2
  bool zeroes_nan = false;  // a weight that is NaN, as where every key is masked, counts as 0
  bool has_factor = false;  // the last term multiplies the weights, after the softmax
};

// x -> running sums or products.
struct Cumulate {
  enum class Kind : uint8_t { kSum, kProduct };
  Kind kind = Kind::kSum;
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;
};

// x -> values, int64 indices: sorted, the lower index first among ties. NaN is the largest value.
struct TopK {
  int axis = 0;
  Dim k;
  bool largest = true;
};

// x, scale, zero_point, broadcast -> saturate(round(x / scale) + zero_point), in `type` limited to
// [lowest, highest]. It and Dequantize stay ops so that a stored graph keeps its scales. The
// passes keep the integers that a back end can multiply (quantised.hpp), and make Maps of the rest.
struct Quantize {
  DType type = DType::kI8;
  int64_t lowest = -128;
  int64_t highest = 127;
};

// x, scale, zero_point, broadcast -> (x - zero_point) * scale, in scale's type.
struct Dequantize {};

// ---- Data movement ----

struct Reshape {
  Shape shape;
};

// Output axis i is input axis permutation[i].
struct Transpose {
  std::vector<int> permutation;
};

// One range per axis: output i is input start + i * step. Steps may be negative.
struct Slice {
  struct Range {
    Dim start;
    Dim count;
    int64_t step = 1;
  };
  std::vector<Range> ranges;
};

struct Concat {
  int axis = 0;
};

// x, and for kConstant a rank-0 value -> x grown on every axis. Amounts are not negative.
struct Pad {
  enum class Mode : uint8_t { kConstant, kReflect, kEdge, kWrap, kSymmetric };
  Mode mode = Mode::kConstant;
  std::vector<Dim> before;
  std::vector<Dim> after;
};

// x, broadcast against `shape` -> that shape.
struct Expand {
  Shape shape;
};

// data, integer indices -> NumPy's take_along_axis: the two broadcast on every other axis. A
// negative index counts from the end; one out of range fails the run.
struct Gather {
  int axis = 0;
};

// data, indices, updates -> data with updates written at indices along `axis`, in order. Updates
// have data's extents on every other axis; indices broadcast against them, and act as in Gather.
struct Scatter {
  enum class Combine : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };
  int axis = 0;
  Combine combine = Combine::kReplace;
};

// ---- Recurrence ----

// states, sequences, invariants -> the last states, stacked outputs. Runs `body` once for each item
// of the sequences, which have one length, at least 1. The body takes the states, an item of each
// sequence and the invariants; it gives the next states and an item of each stacked output. An item
// lacks its sequence's axis. The body reads nothing else, and shares the graph's symbols.
struct Scan {
  std::shared_ptr<const Graph> body;
  int states = 0;
  std::vector<int> sequence_axes;  // one for each sequence, so at least one
  std::vector<int> output_axes;    // one for each stacked output
  bool reverse = false;            // from the last item; an output still lies where its item does
};

// ---- The user's own ----

// inputs -> outputs, as a shared library described them: see plugin.hpp.
struct Plugin {
  std::shared_ptr<const PluginCall> call;
};

using Op =
    std::variant<Input, Constant, DimValues, Iota, Conv, ConvTranspose, Pool, PoolIndices, Resize,
                 GridSample, Map, MatMul, Reduce, ArgReduce, Norm, NormCoefficients, Softmax,
                 Cumulate, TopK, Quantize, Dequantize, Reshape, Transpose, Slice, Concat, Pad,
                 Expand, Gather, Scatter, Scan, Plugin, RowNorm, Attention, RoiAlign, Suppress>;

std::string_view name_of(const Op& op);

}  // namespace cuboid
