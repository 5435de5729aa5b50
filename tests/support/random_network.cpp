#include "support/random_network.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string>

#include "base/text.hpp"
#include "support/dice.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

// The reference evaluator is slow.
constexpr int64_t kMostElements = 40000;
constexpr int64_t kMostMultiplications = 4000000;

// Values are channels-last, and stay near 1.
class Grower {
 public:
  explicit Grower(uint64_t seed)
      : dice_(seed), rank_(static_cast<int>(dice_.one_of({1, 2, 3, 3, 3}))) {
    const bool may_be_open = dice_.between(0, 2) == 0;
    Shape shape;
    for (int axis = 0; axis <= rank_; ++axis) {
      const int64_t extent =
          axis == 0 ? dice_.between(1, 2) : dice_.between(1, axis == rank_ ? 23 : 9);
      shape.emplace_back(extent);
      if (!may_be_open || dice_.coin()) continue;
      shape.back() = graph_.symbol(text("s{}", axis));
      small_.push_back(extent);
      large_.push_back(extent + dice_.between(1, axis == 0 ? 1 : 3));
    }
    const int64_t channels = dice_.one_of({1, 1, 2, 3, 4, 8, 16});
    const bool is_channels_first = dice_.coin();
    shape.insert(is_channels_first ? shape.begin() + 1 : shape.end(), channels);
    const ValueId input = graph_.input(shape);
    values_ = {is_channels_first ? graph_.channels_last(input) : input};
    values_.push_back(activated(convolved(values_.back())));
    for (int64_t steps = dice_.between(2, 7); steps > 0; --steps) {
      const ValueId next = layer(values_.back());
      if (count(next) <= kMostElements) values_.push_back(next);
    }
    const ValueId result = head(values_.back());
    graph_.output(is_channels_first ? graph_.channels_first(result) : result);
    if (dice_.between(0, 3) == 0) graph_.output(earlier());
  }

  RandomNetwork take() {
    return {std::move(graph_),
            small_.empty() ? std::vector<Extents>(1) : std::vector{small_, large_}};
  }

 private:
  int64_t channels(ValueId x) const { return graph_.shape(x).back().value(); }
  int64_t count(ValueId x) const { return element_count(graph_.shape(x)).evaluate(large_); }
  ValueId earlier() { return values_[dice_.between(0, std::ssize(values_) - 1)]; }
  int64_t some_channels() { return dice_.one_of({1, 3, 5, 8, 12, 16, 16, 24, 32, 32, 45, 64, 72}); }

  template <typename Enum>
  Enum up_to(Enum last) {
    return static_cast<Enum>(dice_.between(0, static_cast<int64_t>(last)));
  }

  std::vector<int> spatial_axes() const {
    std::vector<int> axes(rank_);
    std::iota(axes.begin(), axes.end(), 1);
    return axes;
  }

  ValueId by_channel(ScalarOp op, ValueId x, double low, double high) {
    Extents extents(rank_ + 2, 1);
    extents.back() = channels(x);
    return graph_.map(op, {x, graph_.random(extents, low, high)});
  }

  Window same_window() {
    const int64_t size = dice_.one_of({1, 3, 3, 3});
    Window window = window_of(Extents(rank_, size), 1, size / 2);
    if (dice_.between(0, 3) == 0) window[dice_.between(0, rank_ - 1)] = {};
    return window;
  }

  // Each window of a pool must reach the input, so its pads and dilation are less free.
  Window any_window(ValueId x, bool is_pool) {
    Window window;
    for (int i = 1; i <= rank_; ++i) {
      const int64_t extent = graph_.shape(x)[i].evaluate(small_);
      WindowAxis axis{dice_.one_of({1, 2, 3, 3, 3, 4, 5, 7}), dice_.one_of({1, 1, 1, 2, 2, 3}),
                      dice_.one_of({1, 1, 1, 1, 2, 3})};
      if (is_pool && axis.dilation > extent) axis.dilation = 1;
      const int64_t most = is_pool ? axis.size / 2 : axis.span();
      const int64_t before =
          dice_.coin() ? std::min(axis.span() / 2, most) : dice_.between(0, most);
      const int64_t after = dice_.coin() ? before : dice_.between(0, most);
      axis.pad_before = before;
      axis.pad_after = after;
      window.push_back(extent + before + after >= axis.span() ? axis
                                                              : WindowAxis{.stride = axis.stride});
    }
    return window;
  }

  ValueId convolution(ValueId x, int64_t filters, Window window, int64_t groups = 1) {
    if (count(x) / groups * tap_count(window) * filters > kMostMultiplications)
      window = Window(rank_);
    const ValueId y = graph_.conv(x, filters, std::move(window), groups);
    return dice_.coin() ? by_channel(kAdd, y, -0.5, 0.5) : y;
  }

  ValueId convolved(ValueId x) {
    const Window window = dice_.coin() ? same_window() : any_window(x, false);
    const int64_t kind = dice_.between(0, 5);
    if (kind == 0)
      return convolution(x, channels(x) * dice_.one_of({1, 1, 1, 2}), window, channels(x));
    const int64_t groups = kind == 1 ? std::gcd(channels(x), dice_.one_of({2, 3, 4})) : 1;
    return convolution(x, (some_channels() + groups - 1) / groups * groups, window, groups);
  }

  ValueId transposed(ValueId x) {
    ConvTranspose op{.groups = dice_.between(0, 4) == 0 ? channels(x) : 1};
    Extents weights = {op.groups > 1 ? op.groups : some_channels()};
    for (int i = 0; i < rank_; ++i) {
      WindowAxis axis{dice_.between(1, 4), dice_.one_of({1, 2, 2, 3}), dice_.one_of({1, 1, 1, 2})};
      axis.pad_before = dice_.between(0, (axis.span() - 1) / 2);
      axis.pad_after = dice_.between(1 - axis.stride, (axis.span() - 1) / 2);
      op.window.push_back(axis);
      weights.push_back(axis.size);
    }
    weights.push_back(channels(x) / op.groups);
    if (count(x) * tap_count(op.window) * weights[0] > kMostMultiplications) return x;
    const double bound =
        std::sqrt(6.0 / static_cast<double>(tap_count(op.window) * weights.back()));
    return graph_.add(op, {x, graph_.random(weights, -bound, bound)});
  }

  ValueId activated(ValueId x) {
    const int64_t kind = dice_.between(0, 5);
    if (kind < 2) return graph_.relu(x);
    if (kind == 2) return graph_.map(kMul, {x, graph_.map(kSigmoid, {x})});
    if (kind == 3) return x;
    Expr leaky;
    const int value = leaky.operand(0, DType::kF32);
    const int is_negative = leaky.apply(kLess, value, leaky.real(0, DType::kF32));
    leaky.apply(kSelect, is_negative, leaky.apply(kMul, value, leaky.real(0.125, DType::kF32)),
                value);
    return graph_.add(Map{leaky}, {x});
  }

  // The large epsilon keeps a nearly constant channel from being nothing but rounding errors.
  ValueId normalised(ValueId x) {
    const Norm norm{spatial_axes(), rank_ + 1, std::gcd(channels(x), dice_.one_of({1, 1, 4, 6})),
                    0.25};
    return by_channel(kAdd, by_channel(kMul, graph_.add(norm, {x}), 0.5, 1.5), -0.5, 0.5);
  }

  ValueId resized_as(ValueId x, ValueId model) {
    if (std::equal(graph_.shape(x).begin(), graph_.shape(x).end() - 1, graph_.shape(model).begin()))
      return x;
    Resize op{.interpolation = up_to(Interpolation::kLinear),
              .coordinates = up_to(Resize::Coordinates::kAsymmetric),
              .rounding = up_to(Resize::Rounding::kCeil)};
    for (const int axis : spatial_axes()) op.axes.push_back({axis, graph_.shape(model)[axis]});
    return graph_.add(op, {x});
  }

  ValueId padded(ValueId x) {
    Pad pad{dice_.coin() ? Pad::Mode::kConstant : Pad::Mode::kEdge, Shape(rank_ + 2),
            Shape(rank_ + 2)};
    for (const int axis : spatial_axes()) {
      pad.before[axis] = dice_.between(0, 2);
      pad.after[axis] = dice_.between(0, 2);
    }
    return pad.mode == Pad::Mode::kEdge ? graph_.add(pad, {x})
                                        : graph_.add(pad, {x, graph_.scalar(0)});
  }

  ValueId layer(ValueId x) {
    switch (dice_.between(0, 11)) {
      case 0:
      case 1: {
        const Window window = dice_.between(0, 2) == 0 ? same_window() : any_window(x, true);
        return graph_.add(Pool{up_to(Pool::Kind::kMean), window, dice_.coin(), dice_.coin()}, {x});
      }
      case 2:
        return activated(transposed(x));
      case 3:
        return activated(graph_.map(kAdd, {convolution(x, channels(x), same_window()), x}));
      case 4:
      case 5: {
        const ValueId skip = earlier();
        const ValueId joined = graph_.add(Concat{rank_ + 1}, {resized_as(x, skip), skip});
        return count(joined) <= kMostElements ? activated(convolved(joined)) : x;
      }
      case 6: {
        const ValueId means = graph_.add(Reduce{Reduce::Kind::kMean, spatial_axes()}, {x});
        return graph_.map(
            kMul, {x, graph_.map(kSigmoid, {convolution(means, channels(x), Window(rank_))})});
      }
      case 7:
        return convolved(padded(x));
      case 8:
      case 9:
        return activated(normalised(convolved(x)));
      case 10:
        return convolution(activated(normalised(x)), some_channels(), same_window());
      default:
        return activated(by_channel(kMul, convolved(x), 0.5, 1.5));
    }
  }

  // The offset gives the errors something to be measured against.
  ValueId head(ValueId x) {
    const int64_t kind = dice_.between(0, 5);
    if (kind == 0) return graph_.add(Softmax{rank_ + 1}, {x});
    if (kind == 1)
      x = graph_.add(
          Reduce{dice_.coin() ? Reduce::Kind::kMean : Reduce::Kind::kMax, spatial_axes()}, {x});
    return by_channel(kAdd, x, 0.25, 0.5);
  }

  Dice dice_;
  int rank_;
  GraphBuilder graph_;
  Extents small_;
  Extents large_;
  std::vector<ValueId> values_;
};

}  // namespace

RandomNetwork random_network(uint64_t seed) { return Grower(seed).take(); }

std::vector<uint64_t> test_seeds(uint64_t usual_count) {
  const char* const given = std::getenv("CUBOID_TEST_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  const std::string range = given != nullptr ? given : text("0:{}", usual_count);
  const uint64_t first = std::stoull(range);
  std::vector<uint64_t> seeds(std::stoull(range.substr(range.find(':') + 1)) - first);
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

}  // namespace cuboid::test
