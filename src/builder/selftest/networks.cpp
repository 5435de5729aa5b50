#include "builder/selftest/networks.hpp"

#include <cmath>

#include "cuda/compile/trial.hpp"

namespace cuboid::selftest {
namespace {

constexpr int64_t kOuterChannels = 8;
constexpr int64_t kNarrow = 32;
constexpr int64_t kWide = 128;

Window cube(int64_t size, int64_t stride = 1) {
  return Window(3, {.size = size, .stride = stride, .pad_before = size / 2, .pad_after = size / 2});
}

class Sketch {
 public:
  Sketch(int64_t samples, const Extents& volume, int64_t channels)
      : given_(graph_.add_input(
            "x", {DType::kF32, {samples, volume[0], volume[1], volume[2], kOuterChannels}})),
        x_(given_) {
    conv(channels, 1, 1, "stem");
  }

  const Shape& shape() const { return graph_.shape(x_); }

  // Applies `op` to the latest value and `others`.
  Sketch& then(Op op, std::string_view name = kSubject, std::vector<ValueId> others = {}) {
    others.insert(others.begin(), x_);
    x_ = graph_.add(std::move(op), std::move(others), {{std::string(name)}});
    return *this;
  }

  Sketch& conv(int64_t filters, int64_t size, int64_t groups = 1, std::string_view name = kSubject,
               int64_t plane_stride = 1) {
    const Extents extents = {filters, size, size, size, shape().back().value() / groups};
    Tensor weights = cuda::trial_data(DType::kF32, element_count(extents));
    // Keeps the variance of the input.
    const double scale =
        std::sqrt(3.0 * static_cast<double>(filters) / static_cast<double>(weights.count()));
    for (int64_t i = 0; i < weights.count(); ++i) weights.set_real(i, weights.real(i) * scale);
    Window window = cube(size, plane_stride);
    window[0].stride = 1;
    return then(Conv{window, groups}, name, {graph_.add_constant(weights.reshaped(extents))});
  }

  Sketch& relu() {
    Expr expr;
    const int operand = expr.operand(0, DType::kF32);
    expr.apply(ScalarOp::kMax, operand, expr.real(0, DType::kF32));
    return then(Map{expr}, "relu");
  }

  Sketch& norm_and_relu() { return then(Norm{.axes = {1, 2, 3}}, "norm").relu(); }

  Sketch& add_mirror_image() {
    Slice mirror = whole(shape());
    mirror.ranges[2] = {shape()[2] - 1, shape()[2], -1};
    Expr sum;
    const int first = sum.operand(0, DType::kF32);
    sum.apply(ScalarOp::kAdd, first, sum.operand(1, DType::kF32));
    return then(Map{sum}, kSubject, {graph_.add(mirror, {x_})});
  }

  // Among the voxels of each line along the width.
  Sketch& attend() {
    const ValueId x = x_;
    const ValueId keys = graph_.add(Transpose{{0, 1, 2, 4, 3}}, {x});
    return then(MatMul{}, kSubject, {keys}).then(Softmax{4}).then(MatMul{}, kSubject, {x});
  }

  // Along the width, from -8 to 7.
  ValueId indices() {
    const int64_t width = shape()[3].value();
    return graph_.add_constant(cuda::trial_data(DType::kI64, width).reshaped({1, 1, 1, width, 1}));
  }

  ValueId coordinates() {
    Slice first_channels = whole(graph_.shape(given_));
    first_channels.ranges.back().count = 3;
    return graph_.add(first_channels, {given_});
  }

  ValueId value() const { return x_; }

  Network end(std::string name, bool multiplies = false) {
    if (multiplies) conv(kOuterChannels, 1, 1, "head");
    graph_.add_output("y", x_);
    return {std::move(name), std::move(graph_), multiplies};
  }

 private:
  static Slice whole(const Shape& shape) {
    Slice slice;
    for (const Dim& extent : shape) slice.ranges.push_back({0, extent});
    return slice;
  }

  Graph graph_;
  ValueId given_;
  ValueId x_;
};

}  // namespace

std::vector<Network> networks(int64_t samples, const Extents& volume) {
  const auto narrow = [&] { return Sketch(samples, volume, kNarrow); };
  const Extents halved = {volume[0] / 2, volume[1] / 2, volume[2] / 2};
  const int64_t voxels = element_count(volume);
  const Resize doubling{.axes = {{1, halved[0] * 2}, {2, halved[1] * 2}, {3, halved[2] * 2}},
                        .interpolation = Interpolation::kLinear};
  const Shape borders = {0, 1, 1, 1, 0};
  Sketch gather = narrow();
  Sketch scatter = narrow();
  Sketch warp = narrow();
  Network bottleneck = narrow()
                           .conv(2 * kNarrow, 1, 1, "expansion")
                           .relu()
                           .conv(2 * kNarrow, 3, 2 * kNarrow, kSubject, 2)
                           .end("inverted bottleneck", true);
  bottleneck.is_rewritten = true;
  return {
      narrow().norm_and_relu().conv(kNarrow, 3).norm_and_relu().end("narrow convolution", true),
      Sketch(samples, halved, kWide).conv(kWide, 3).end("wide convolution", true),
      narrow().conv(kNarrow, 3, kNarrow).end("depthwise convolution", true),
      bottleneck,
      Sketch(samples, volume, 3).conv(kNarrow, 3).end("thin convolution", true),
      narrow().then(Pool{.window = cube(3, 2)}).end("max pool"),
      // The pool keeps the mean, and the layer norm below, out of the stem's layer.
      narrow()
          .then(Pool{.window = cube(3)}, "pool")
          .then(Reduce{Reduce::Kind::kMean, {1, 2, 3}})
          .end("mean"),
      narrow().add_mirror_image().end("add"),
      narrow().then(Pad{Pad::Mode::kReflect, borders, borders}).end("pad"),
      Sketch(samples, halved, kNarrow).then(doubling).end("resize"),
      warp.then(GridSample{}, kSubject, {warp.coordinates()}).end("grid sample"),
      narrow().then(Softmax{4}).end("softmax"),
      narrow().then(Pool{.window = cube(3)}, "pool").then(Norm{.axes = {4}}).end("layer norm"),
      narrow().attend().end("attention", true),
      narrow().then(Cumulate{.axis = 3}).end("running sum"),
      narrow()
          .then(Reshape{{samples, voxels * kNarrow}}, "flatten")
          .then(TopK{1, 100})
          .end("top 100"),
      gather.then(Gather{3}, kSubject, {gather.indices()}).end("gather"),
      scatter
          .then(Scatter{3, Scatter::Combine::kAdd}, kSubject, {scatter.indices(), scatter.value()})
          .end("scatter-add"),
  };
}

}  // namespace cuboid::selftest
