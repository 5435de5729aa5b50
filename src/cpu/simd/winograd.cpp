#include "cpu/simd/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/affine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kMostTilePoints = kMostPoints * kMostPoints * kMostPoints;
constexpr auto kA = static_cast<float>(kNearPoint);
constexpr auto kB = static_cast<float>(kFarPoint);

// A result's rounding error is a share of the tile's largest product, whether or not its window
// covers the input that made that large. Ordinary results are about a tenth of that product.
constexpr float kSmallShare = 0x1p-10F;
constexpr float kTinyShare = 0x1p-16F;
constexpr size_t kMostTinyResults = 2;    // that chance explains
constexpr float kLargestProduct = 1e34F;  // the output's transform cannot overflow below it

// Compared as integers, among which NaN is the largest.
HWY_INLINE Vector larger_size(Vector size, Vector value) {
  const hn::RebindToSigned<Floats> bits;
  return hn::BitCast(Floats(), hn::Max(hn::BitCast(bits, size), hn::BitCast(bits, hn::Abs(value))));
}

// One small result is chance. A voxel that is small in most filters, or a few tiny ones, are not.
HWY_INLINE bool is_swamped(const Finish& tile, Vector largest) {
  const Floats floats;
  if (!hn::AllTrue(floats, hn::Lt(largest, splat(kLargestProduct)))) return true;
  const Vector small = hn::Mul(largest, splat(kSmallShare));
  const Vector tiny = hn::Mul(largest, splat(kTinyShare));
  const size_t half = hn::CountTrue(floats, hn::Gt(largest, splat(0))) / 2;
  Vector least = largest;
  for (int64_t row = 0; row < tile.rows; ++row) {
    if (tile.voxels[row] >= 0) least = hn::Min(least, hn::Abs(load(tile.sums + (row * kLanes))));
  }
  if (hn::CountTrue(floats, hn::Lt(least, small)) <= half &&
      hn::AllFalse(floats, hn::Lt(least, tiny)))
    return false;
  size_t tiny_results = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    if (tile.voxels[row] < 0) continue;
    const Vector size = hn::Abs(load(tile.sums + (row * kLanes)));
    if (hn::CountTrue(floats, hn::Lt(size, small)) > half) return true;
    tiny_results += hn::CountTrue(floats, hn::Lt(size, tiny));
  }
  return tiny_results > kMostTinyResults;
}

// `read(i)` gives a line's element, and results go to target + i * step.
template <int kOutputs, typename Read>
HWY_INLINE void input_line(int points, const Read& read, float* target, int64_t step) {
  if constexpr (kOutputs == 4) {
    const Vector d0 = read(0), d1 = read(1), d2 = read(2), d3 = read(3), d4 = read(4), d5 = read(5);
    const Vector product = splat(kA * kA * kB * kB), sum = splat((kA * kA) + (kB * kB));
    store(hn::MulAdd(product, d0, hn::NegMulAdd(sum, d2, d4)), target);
    store(hn::MulAdd(product, d1, hn::NegMulAdd(sum, d3, d5)), target + (5 * step));
    const auto pair = [&](float own, float other, float* first) HWY_ATTR {
      const Vector even = hn::NegMulAdd(splat(other * other), d2, d4);
      const Vector odd = hn::NegMulAdd(splat(other * other), d1, d3);
      store(hn::MulAdd(splat(own), odd, even), first);
      store(hn::NegMulAdd(splat(own), odd, even), first + step);
    };
    pair(kA, kB, target + step);
    pair(kB, kA, target + (3 * step));
  } else if constexpr (kOutputs == 2) {
    const Vector d0 = read(0), d1 = read(1), d2 = read(2), d3 = read(3);
    store(hn::Sub(d0, d2), target);
    store(hn::Add(d1, d2), target + step);
    store(hn::Sub(d2, d1), target + (2 * step));
    store(hn::Sub(d1, d3), target + (3 * step));
  } else {
    for (int i = 0; i < points; ++i) store(read(i), target + (i * step));
  }
}

// Returns the size of the largest value that it read.
template <int kOutputs>
HWY_INLINE Vector output_line(int points, const float* source, int64_t from, float* target,
                              int64_t to) {
  Vector largest = splat(0);
  const auto read = [&](int i) HWY_ATTR {
    const Vector value = load(source + (i * from));
    largest = larger_size(largest, value);
    return value;
  };
  if constexpr (kOutputs > 2) {
    const Vector m0 = read(0), m1 = read(1), m2 = read(2), m3 = read(3), m4 = read(4), m5 = read(5);
    const Vector near_sum = hn::Add(m1, m2), near_gap = hn::Sub(m1, m2);
    const Vector far_sum = hn::Add(m3, m4), far_gap = hn::Sub(m3, m4);
    store(hn::Add(hn::Add(m0, near_sum), far_sum), target);
    store(hn::MulAdd(splat(kA), near_gap, hn::Mul(splat(kB), far_gap)), target + to);
    const Vector far_square =
        kOutputs == 3 ? hn::MulAdd(splat(kB * kB), far_sum, m5) : hn::Mul(splat(kB * kB), far_sum);
    store(hn::MulAdd(splat(kA * kA), near_sum, far_square), target + (2 * to));
    if constexpr (kOutputs == 3) return largest;
    store(hn::MulAdd(splat(kA * kA * kA), near_gap, hn::MulAdd(splat(kB * kB * kB), far_gap, m5)),
          target + (3 * to));
  } else if constexpr (kOutputs == 2) {
    const Vector m0 = read(0), m1 = read(1), m2 = read(2), m3 = read(3);
    store(hn::Add(hn::Add(m0, m1), m2), target);
    store(hn::Sub(hn::Sub(m1, m2), m3), target + to);
  } else {
    Vector sum = read(0);
    for (int i = 1; i < points; ++i) sum = hn::Add(sum, read(i));
    store(sum, target);
  }
  return largest;
}

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// The input's transform depends only on the points, so 3 outputs share that of 4.
template <typename Work>
HWY_INLINE void with_input_form(TileAxis axis, const Work& work) {
  if (axis.outputs > 2) return work(Constant<4>());
  if (axis.outputs == 2) return work(Constant<2>());
  work(Constant<1>());
}

template <typename Work>
HWY_INLINE void with_outputs(TileAxis axis, const Work& work) {
  if (axis.outputs == 3) return work(Constant<3>());
  with_input_form(axis, work);
}

// The first pass of an input, along its rows. kPrologue is an activation, or -1 for no prologue.
template <int kOutputs, int kPrologue, bool kIsPlain>
HWY_NOINLINE void read_rows(const InputTile& given, int64_t channel, float* target) {
  const InputTile tile = given;
  const int points = kOutputs == 1 ? tile.axes[2].points : kOutputs + 2;
  const int64_t lanes = kIsPlain ? kLanes : std::min(kLanes, tile.channels);
  const AffineVector affine(kPrologue < 0 ? Affine{} : *tile.prologue, channel, lanes);
  int64_t columns[kMostPoints] = {};
  for (int x = 0; x < points; ++x) columns[x] = tile.columns[x] * tile.voxel_floats;
  for (int row = 0, rows = tile.axes[0].points * tile.axes[1].points; row < rows;
       ++row, target += points * kLanes) {
    if (tile.rows[row] < 0) {
      for (int x = 0; x < points; ++x) store(splat(0), target + (x * kLanes));
      continue;
    }
    const float* line = tile.source + (tile.rows[row] * tile.voxel_floats) + channel;
    const auto read = [&](int x) HWY_ATTR {
      if (!kIsPlain && columns[x] < 0) return splat(0);
      const Vector value =
          lanes == kLanes ? load(line + columns[x]) : load_first(line + columns[x], lanes);
      if constexpr (kPrologue < 0) return value;
      return affine.activated(affine.shifted(value),
                              static_cast<Affine::Activation>(std::max(kPrologue, 0)));
    };
    input_line<kOutputs>(points, read, target, kLanes);
  }
}

template <int kOutputs, bool kIsPlain>
auto row_reader(const Affine* prologue) {
  if (prologue == nullptr) return read_rows<kOutputs, -1, kIsPlain>;
  if (prologue->activation == Affine::Activation::kNone) return read_rows<kOutputs, 0, kIsPlain>;
  return prologue->activation == Affine::Activation::kRelu ? read_rows<kOutputs, 1, kIsPlain>
                                                           : read_rows<kOutputs, 2, kIsPlain>;
}

}  // namespace

void transform_input_any(const InputTile& tile) {
  const TileAxis depth = tile.axes[0], height = tile.axes[1], width = tile.axes[2];
  const int64_t row = width.points * kLanes, plane = height.points * row,
                point_stride = tile.point_stride;
  const bool is_plain =
      tile.channels >= kLanes && *std::min_element(tile.columns, tile.columns + width.points) >= 0;
  void (*read_first)(const InputTile&, int64_t, float*) = nullptr;
  with_input_form(width, [&](auto outputs) HWY_ATTR {
    read_first = is_plain ? row_reader<outputs, true>(tile.prologue)
                          : row_reader<outputs, false>(tile.prologue);
  });
  HWY_ALIGN float work[kMostTilePoints * kLanes];
  for (int64_t next = 0; next < tile.channels; next += kLanes) {
    const int64_t channel = std::max<int64_t>(std::min(next, tile.channels - kLanes), 0);
    read_first(tile, channel, work);
    with_input_form(height, [&](auto outputs) HWY_ATTR {
      for (int z = 0; outputs > 1 && z < depth.points; ++z) {
        for (float *line = work + (z * plane), *end = line + row; line != end; line += kLanes) {
          input_line<outputs>(0, [&](int y) HWY_ATTR { return load(line + (y * row)); }, line, row);
        }
      }
    });
    with_input_form(depth, [&](auto outputs) HWY_ATTR {
      float* target = tile.target + channel;
      const int64_t step = plane / kLanes * point_stride;
      for (const float* line = work; line != work + plane; line += kLanes, target += point_stride) {
        input_line<outputs>(
            depth.points, [&](int z) HWY_ATTR { return load(line + (z * plane)); }, target, step);
      }
    });
  }
}

int64_t transform_output_any(const TileAxis* axes, const float* source, int64_t point_stride,
                             Finish finishing) {
  const TileAxis depth = axes[0], height = axes[1], width = axes[2];
  const int64_t row = width.points * kLanes, plane = height.points * row;
  HWY_ALIGN float work[kMostTilePoints * kLanes];
  HWY_ALIGN float results[kLanes * 4 * 4 * 4];
  const int64_t vectors = (finishing.filters + kLanes - 1) / kLanes;
  finishing.sums = results;
  finishing.sums_stride = kLanes;
  finishing.rows = int64_t{depth.outputs} * height.outputs * width.outputs;
  finishing.vectors = 1;
  for (int64_t vector = finishing.first_vector; vector < vectors; ++vector) {
    Vector largest = splat(0);
    with_outputs(depth, [&](auto outputs) HWY_ATTR {
      const float* from = source + (vector * kLanes);
      const int64_t step = plane / kLanes * point_stride;
      for (float* line = work; line != work + plane; line += kLanes, from += point_stride) {
        largest = larger_size(largest, output_line<outputs>(depth.points, from, step, line, plane));
      }
    });
    with_outputs(height, [&](auto outputs) HWY_ATTR {
      for (int z = 0; z < depth.outputs; ++z) {
        for (float *line = work + (z * plane), *end = line + row; line != end; line += kLanes) {
          output_line<outputs>(height.points, line, row, line, row);
        }
      }
    });
    with_outputs(width, [&](auto outputs) HWY_ATTR {
      float* target = results;
      for (int z = 0; z < depth.outputs; ++z) {
        for (int y = 0; y < height.outputs; ++y, target += outputs * kLanes) {
          output_line<outputs>(width.points, work + (z * plane) + (y * row), kLanes, target,
                               kLanes);
        }
      }
    });
    if (is_swamped(finishing, largest)) return vector;
    finishing.first_vector = vector;
    simd::finish(finishing);
  }
  return vectors;
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(transform_input_any);
HWY_EXPORT(transform_output_any);

void transform_input(const InputTile& tile) { HWY_DYNAMIC_DISPATCH(transform_input_any)(tile); }

int64_t transform_output(const TileAxis* axes, const float* source, int64_t point_stride,
                         Finish finishing) {
  return HWY_DYNAMIC_DISPATCH(transform_output_any)(axes, source, point_stride, finishing);
}

}  // namespace cuboid::cpu::simd
#endif
