#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace cuboid::test {

// The same stride and padding on every axis.
Window window_of(const Extents& sizes, int64_t stride = 1, int64_t pad = 0);

// A tensor for each input: floats in [-1, 1), integers in [0, 4).
std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed = 1,
                                  std::span<const int64_t> symbols = {});

// A graph with shorthands. Its constants are random, and the same in every run.
class GraphBuilder : public Graph {
 public:
  Dim symbol(std::string name) { return Dim::symbol(add_symbol(std::move(name))); }
  ValueId input(Shape shape, DType element = DType::kF32);  // named x0, x1, ...
  void output(ValueId value);                               // named y0, y1, ...

  ValueId random(Extents extents, double low = -1, double high = 1, DType element = DType::kF32);
  ValueId scalar(double value, int rank = 0, DType element = DType::kF32);

  ValueId map(ScalarOp op, std::vector<ValueId> operands);
  ValueId cast(ValueId x, DType element);
  ValueId relu(ValueId x);
  ValueId conv(ValueId x, int64_t filters, Window window, int64_t groups = 1);  // channels-last
  ValueId transpose(ValueId x, std::vector<int> permutation);
  ValueId reshape(ValueId x, Shape shape);
  ValueId channels_last(ValueId x);
  ValueId channels_first(ValueId x);
};

}  // namespace cuboid::test
