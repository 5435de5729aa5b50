// Rules that are each right can still meet badly, so random graphs put them together.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/error.hpp"
#include "passes/layout.hpp"
#include "passes/optimised.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    Shape shape;
    for (int axis = 0, rank = 3 + pick(2); axis < rank; ++axis) {
      const int64_t extent = 1 + pick(6);
      const bool dynamic = axis != 1 && pick(5) == 0;
      if (dynamic) symbols.push_back(extent);
      shape.push_back(dynamic ? graph.symbol(text("s{}", axis)) : extent);
    }
    values_ = {graph.input(shape), graph.input(shape)};
    for (int step = 0; step < 14; ++step) grow();
    graph.output(values_.back());
    if (pick(2) == 0) graph.output(values_[pick(values_.size())]);
  }

  GraphBuilder graph;
  Extents symbols;

 private:
  int pick(size_t count) { return static_cast<int>(random_() % count); }
  int64_t extent(ValueId x, int axis) const { return graph.shape(x)[axis].evaluate(symbols); }

  void grow() {
    const ValueId x = pick(5) == 0 ? values_[pick(values_.size())] : values_.back();
    const int axis = pick(graph.shape(x).size());
    const int kind = pick(3);
    const ValueId y = kind == 0 ? moved(x, axis) : (kind == 1 ? mapped(x, axis) : layer(x, axis));
    if (element_count(graph.shape(y)).evaluate(symbols) < 4000) values_.push_back(y);
  }

  // An earlier value that broadcasts to x.
  ValueId partner(ValueId x) {
    std::vector<ValueId> fitting;
    for (const ValueId value : values_) {
      const Shape& shape = graph.shape(value);
      if (std::equal(shape.begin(), shape.end(), graph.shape(x).begin(), graph.shape(x).end(),
                     [](const Dim& own, const Dim& other) { return own == 1 || own == other; })) {
        fitting.push_back(value);
      }
    }
    return fitting[pick(fitting.size())];
  }

  ValueId mapped(ValueId x, int axis) {
    switch (pick(6)) {
      case 0:
        return graph.relu(x);
      case 1:
        return graph.map(kMul, {x, graph.map(kSigmoid, {partner(x)})});
      case 2:
        return graph.map(kAdd, {partner(x), x});
      case 3:
        return graph.map(kMul, {x, graph.scalar(0.75, graph.type(x).rank())});
      default:
        if (!graph.shape(x)[axis].is_constant()) return x;
        return per_channel(graph, pick(2) == 0 ? kAdd : kDiv, x, axis);
    }
  }

  ValueId reshaped(ValueId x, int axis) {
    Shape shape = graph.shape(x);
    const int kind = pick(3);
    if (kind == 0 && axis > 0 && shape.size() > 2) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (shape.size() < 6) {
      const int64_t factor = kind == 1 && shape[axis].is_multiple_of(2) ? 2 : 1;
      shape[axis] = floor_div(shape[axis], factor);
      shape.insert(shape.begin() + axis + pick(2), factor);
    }
    return graph.reshape(x, shape);
  }

  ValueId moved(ValueId x, int axis) {
    Shape shape = graph.shape(x);
    switch (pick(7)) {
      case 0: {
        passes::Permutation order = passes::identity(shape.size());
        std::swap(order[axis], order[pick(shape.size())]);
        return graph.transpose(x, order);
      }
      case 1:
        return graph.add(Concat{axis}, {x, graph.relu(x)});
      case 2: {
        Slice slice;
        for (const Dim& dim : shape) slice.ranges.push_back({0, dim});
        slice.ranges[axis] = {shape[axis] - 1, ceil_div(shape[axis], 2), -2};
        return graph.add(slice, {x});
      }
      case 3: {
        Pad pad{.before = Shape(shape.size()), .after = Shape(shape.size())};
        pad.before[axis] = pick(2);
        pad.after[axis] = pick(3);
        return graph.add(pad, {x, graph.scalar(pick(4) == 0 ? 1 : 0)});
      }
      case 4:
        if (shape[axis] == 1) shape[axis] = 3;
        return graph.add(Expand{shape}, {x});
      default:
        return reshaped(x, axis);
    }
  }

  ValueId pooled(ValueId x) {
    const ValueId last = graph.channels_last(x);
    Pool pool{.kind = static_cast<Pool::Kind>(pick(3))};
    pool.ceil_mode = pick(2) == 0;
    pool.pads_are_zeros = pick(2) == 0;
    for (int axis = 1; axis + 1 < graph.type(last).rank(); ++axis) {
      WindowAxis window{.size = 1 + pick(std::min<int64_t>(extent(last, axis), 3))};
      window.stride = 1 + pick(2);
      window.pad_before = window.size > 1 && pick(3) == 0 ? 1 : 0;
      pool.window.push_back(window);
    }
    return graph.channels_first(graph.add(pool, {last}));
  }

  ValueId layer(ValueId x, int axis) {
    const Shape shape = graph.shape(x);
    switch (pick(7)) {
      case 0:
        return pooled(x);
      case 1:
        return graph.add(Reduce{Reduce::Kind::kMean, {axis}}, {x});
      // The epsilon and the offset keep results from being nothing but rounding errors.
      case 2:
        return graph.map(kAdd, {graph.add(Norm{.axes = {axis}, .epsilon = 0.5}, {x}),
                                graph.scalar(0.5, graph.type(x).rank())});
      case 3: {
        if (!shape.back().is_constant()) return x;
        Extents matrix(shape.size() - 2, 1);
        matrix.insert(matrix.end(), {shape.back().value(), 1 + pick(4)});
        return graph.add(MatMul{}, {x, graph.random(matrix)});
      }
      default: {
        const int pad = pick(2);
        return shape[1].is_constant() ? torch_conv(graph, x, 1 + pick(4), 1 + (2 * pad), pad) : x;
      }
    }
  }

  std::mt19937 random_;
  std::vector<ValueId> values_;
};

TEST(RandomGraphs, KeepTheirResults) {
  for (unsigned seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph sample(seed);
    checked_optimise(sample.graph, sample.symbols, 1e-3);
  }
}

}  // namespace
}  // namespace cuboid::test
