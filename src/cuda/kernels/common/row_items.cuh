#pragma once

// Layer: kWidth, rows, vectors.
#include "common/output.cuh"

static_assert(Layer::kWidth >= 1 && (Layer::kWidth & (Layer::kWidth - 1)) == 0,
              "A vector's width must be a power of two.");

// For kernels in which a thread makes kWidth channels of one row.
struct RowItem {
  Index row;
  Index channel;
  bool exists;
};

DEVICE RowItem this_item(const Layer& layer) {
  Index row = global_thread();
  const Index channel = take(row, layer.vectors()) * Layer::kWidth;
  return {row, channel, row < layer.rows()};
}
