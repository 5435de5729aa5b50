#pragma once

#include <vector>

#include "passes/pipeline.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {

inline int64_t lowest_of(DType type) { return type == DType::kI8 ? -128 : 0; }

class QuantisedGraph : public GraphBuilder {
 public:
  ValueId levels(const Extents& extents, DType element) {
    const auto lowest = static_cast<double>(lowest_of(element));
    data.push_back(random_tensor(element, extents, data.size(), lowest, lowest + 256));
    return input(to_shape(extents), element);
  }
  ValueId dequantize(ValueId x, double scale, double zero) {
    const TensorType given = type(x);
    return add(Dequantize{},
               {x, scalar(scale, given.rank()), scalar(zero, given.rank(), given.element)});
  }
  ValueId quantize(ValueId x, double scale, double zero, DType element) {
    const int rank = type(x).rank();
    return add(Quantize{element, lowest_of(element), lowest_of(element) + 255},
               {x, scalar(scale, rank), scalar(zero, rank, element)});
  }
  // With a scale for each filter, and a bias.
  ValueId layer(ValueId x, int64_t filters, const Window& window, double least_weight = -128) {
    Extents extents = {filters};
    for (const WindowAxis& axis : window) extents.push_back(axis.size);
    extents.push_back(shape(x).back().value());
    Extents each(extents.size(), 1);
    each.front() = filters;
    Tensor scales(DType::kF32, each);
    for (int64_t i = 0; i < filters; ++i) scales.set_real(i, 0x1p-12 * (1 << (i % 3)));
    const ValueId weights =
        add(Dequantize{}, {random(extents, least_weight, 128, DType::kI8), add_constant(scales),
                           scalar(0, type(x).rank(), DType::kI8)});
    std::swap(each.front(), each.back());
    return map(ScalarOp::kAdd, {add(Conv{window}, {x, weights}), random(each)});
  }

  Graph optimised(int64_t fewest_channels = 16) const {
    return passes::optimise(*this, {.fewest_integer_channels = fewest_channels});
  }

  std::vector<Tensor> data;
};

}  // namespace cuboid::test
