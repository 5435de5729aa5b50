// A thread pools a few channels of one bin.
// Layer: X, kColumns, kHalfPixel, kMaximum, kRows, kSamples, kScale, kWidth, boxes, boxes_stride,
// images, images_step, in, x, x_stride.
#include "common/row_items.cuh"

typedef Wide<Layer::X> Real;
static_assert(sizeof(Layer::X) * Layer::kWidth <= sizeof(Unit), "A vector must fit a unit.");

struct Taps {
  int positions[2];
  Real weights[2];
};

// The samples of a bin along one axis. Only those near the image are visited, so that a huge box
// costs no more than one that covers it.
struct Samples {
  Real start, size, count, first;
  int visited, extent;

  // False outside the image, where a sample is 0.
  DEVICE bool find(int i, Taps& taps) const {
    const Real at = start + (first + i + Real(0.5)) * size / count;
    if (!(at >= -1 && at <= extent)) return false;
    const Real inside = smaller<Real>(larger<Real>(at, 0), extent - 1);
    const int low = smaller(int(inside), extent - 1);
    taps = {{low, smaller(low + 1, extent - 1)}, {1 - (inside - low), inside - low}};
    return true;
  }
};

DEVICE Samples samples_of(Real low, Real high, int bins, int bin, int extent) {
  const Real shift = Layer::kHalfPixel ? 0.5 : 0, scale = Real(Layer::kScale);
  const Real corner = rounded_product(low, scale) - shift;
  const Real whole = rounded_product(high, scale) - shift - corner;
  const Real size = (Layer::kHalfPixel ? whole : larger<Real>(whole, 1)) / bins;
  const Real start = corner + rounded_product(Real(bin), size);
  const Real count = Layer::kSamples > 0 ? Real(Layer::kSamples) : size > 0 ? op_ceil(size) : 0;
  // Samples that adapt lie more than half a pixel apart.
  const Real most = larger<Real>(Layer::kSamples, 2 * Real(extent) + 8);
  const Real first = count > most ? larger<Real>(op_floor((-1 - start) * count / size) - 2, 0) : 0;
  const Real rest = count - first;
  return {start, size, count, first, rest > 0 ? int(smaller(rest, most)) : 0, extent};
}

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  Index region = item.row;
  const int column = take(region, int(Layer::kColumns));
  const int row = take(region, int(Layer::kRows));
  const auto box = [&](int i) {
    return Real(widen(layer.boxes()[region * layer.boxes_stride(0) + i * layer.boxes_stride(1)]));
  };
  const Samples down = samples_of(box(1), box(3), Layer::kRows, row, layer.in(1));
  const Samples across = samples_of(box(0), box(2), Layer::kColumns, column, layer.in(2));
  const i64 given = layer.images()[region * layer.images_step()];
  const Index image = Index(smaller<i64>(larger<i64>(given, 0), layer.in(0) - 1));
  const Layer::X* x = layer.x() + image * layer.x_stride(0) + item.channel * layer.x_stride(3);

  Real values[kWidth] = {};
  int inside = 0;
  Taps rows, columns;
  for (int i = 0; i < down.visited; ++i) {
    if (!down.find(i, rows)) continue;
    for (int j = 0; j < across.visited; ++j) {
      if (!across.find(j, columns)) continue;
      UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const auto vector = load_vector<kWidth>(x + rows.positions[corner / 2] * layer.x_stride(1) +
                                                columns.positions[corner % 2] * layer.x_stride(2));
        const Real weight = rows.weights[corner / 2] * columns.weights[corner % 2];
        UNROLL
        for (int c = 0; c < kWidth; ++c) {
          const Real term = weight * vector[c];
          values[c] = !Layer::kMaximum       ? values[c] + term
                      : inside + corner == 0 ? term
                                             : larger(values[c], term);
        }
      }
      ++inside;
    }
  }
  const Real samples = down.count * across.count;
  UNROLL
  for (int c = 0; c < kWidth; ++c) {
    if (!Layer::kMaximum && inside > 0) values[c] /= samples;
    if (Layer::kMaximum && inside < samples) values[c] = larger<Real>(values[c], 0);
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
