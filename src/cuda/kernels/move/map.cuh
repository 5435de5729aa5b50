// A Map, or a copy between any two layouts. Neighbouring threads take run() vectors of a row and
// then move on to the next row, so that a transposing copy still reads and writes whole sectors.
// Layer: OutputFixed, OutputValue, OutputVarying, kItems, kRunsPerRow, kWidth, channels,
// output_fixed, output_store, output_value, output_varying, rows, run.
#include "common/output.cuh"

static_assert(Layer::kWidth >= 1 && (Layer::kWidth & (Layer::kWidth - 1)) == 0,
              "A vector's width must be a power of two.");
static_assert(Layer::kItems >= 1, "A thread must take at least one vector.");

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth, kItems = Layer::kItems;
  await_earlier_kernels();
  Index rows[kItems], channels[kItems];
  bool exists[kItems];
  Layer::OutputFixed<kWidth> fixed[kItems];
  Layer::OutputVarying<kWidth> varying[kItems];
  UNROLL
  for (int i = 0; i < kItems; ++i) {
    Index item = (Index(block_index()) * kItems + i) * Layer::kThreads + thread_index();
    Index vector = take(item, layer.run());
    if (Layer::kRunsPerRow) {
      rows[i] = take(item, layer.rows());
      vector += item * layer.run();
    } else {
      rows[i] = item;
    }
    channels[i] = vector * kWidth;
    exists[i] = rows[i] < layer.rows() && channels[i] < layer.channels();
    if (!exists[i]) continue;
    fixed[i] = layer.output_fixed<kWidth>(rows[i], channels[i]);
    varying[i] = layer.output_varying<kWidth>(rows[i], channels[i]);
  }
  UNROLL
  for (int i = 0; i < kItems; ++i) {
    if (!exists[i]) continue;
    Layer::OutputValue results[kWidth];
    UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      results[lane] = layer.output_value(0, fixed[i], varying[i], lane);
    }
    layer.output_store<kWidth>(rows[i], channels[i], results);
  }
}
