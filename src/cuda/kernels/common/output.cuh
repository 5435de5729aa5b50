#pragma once

// Layer: OutputValue, output_fixed, output_store, output_value, output_varying.
#include "common/threads.cuh"

// A kernel sees its result as rows of channels. The layer gives it these, for N channels at once:
//   output_fixed<N>(row, channel)    the fused operands that are the same in every row
//   output_varying<N>(row, channel)  the others, so that a kernel can fetch them early
//   output_value(x, fixed, varying, lane)
//   output_store<N>(row, channel, values)

template <int N, typename T>
DEVICE void finish(const Layer& layer, Index row, Index channel, const T* values) {
  const auto fixed = layer.output_fixed<N>(row, channel);
  const auto varying = layer.output_varying<N>(row, channel);
  Layer::OutputValue results[N];
  UNROLL
  for (int i = 0; i < N; ++i) results[i] = layer.output_value(values[i], fixed, varying, i);
  layer.output_store<N>(row, channel, results);
}
