#include "cpu/simd/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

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
HWY_INLINE bool is_swamped(const Finish& tile, Vector least, Vector largest) {
  const Floats floats;
  if (!hn::AllTrue(floats, hn::Lt(largest, splat(kLargestProduct)))) return true;
  const Vector small = hn::Mul(largest, splat(kSmallShare));
  const Vector tiny = hn::Mul(largest, splat(kTinyShare));
  const size_t half = hn::CountTrue(floats, hn::Gt(largest, splat(0))) / 2;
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

// `read(i)` gives a line's element, and `write(i, value)` takes a result.
template <int kOutputs, typename Read, typename Write>
HWY_INLINE void input_line(int points, const Read& read, const Write& write) {
  if constexpr (kOutputs == 4) {
    const Vector d0 = read(0), d1 = read(1), d2 = read(2), d3 = read(3), d4 = read(4), d5 = read(5);
    const Vector product = splat(kA * kA * kB * kB), sum = splat((kA * kA) + (kB * kB));
    write(0, hn::MulAdd(product, d0, hn::NegMulAdd(sum, d2, d4)));
    const auto pair = [&](float own, float other, int first) HWY_ATTR {
      const Vector even = hn::NegMulAdd(splat(other * other), d2, d4);
      const Vector odd = hn::NegMulAdd(splat(other * other), d1, d3);
      write(first, hn::MulAdd(splat(own), odd, even));
      write(first + 1, hn::NegMulAdd(splat(own), odd, even));
    };
    pair(kA, kB, 1);
    pair(kB, kA, 3);
    write(5, hn::MulAdd(product, d1, hn::NegMulAdd(sum, d3, d5)));
  } else if constexpr (kOutputs == 2) {
    const Vector d0 = read(0), d1 = read(1), d2 = read(2), d3 = read(3);
    write(0, hn::Sub(d0, d2));
    write(1, hn::Add(d1, d2));
    write(2, hn::Sub(d2, d1));
    write(3, hn::Sub(d1, d3));
  } else {
    for (int i = 0; i < points; ++i) write(i, read(i));
  }
}

template <int kOutputs, typename Read, typename Write>
HWY_INLINE void output_line(int points, const Read& read, const Write& write) {
  if constexpr (kOutputs > 2) {
    const Vector m0 = read(0), m1 = read(1), m2 = read(2), m3 = read(3), m4 = read(4), m5 = read(5);
    const Vector near_sum = hn::Add(m1, m2), near_gap = hn::Sub(m1, m2);
    const Vector far_sum = hn::Add(m3, m4), far_gap = hn::Sub(m3, m4);
    write(0, hn::Add(hn::Add(m0, near_sum), far_sum));
    write(1, hn::MulAdd(splat(kA), near_gap, hn::Mul(splat(kB), far_gap)));
    const Vector far_square =
        kOutputs == 3 ? hn::MulAdd(splat(kB * kB), far_sum, m5) : hn::Mul(splat(kB * kB), far_sum);
    write(2, hn::MulAdd(splat(kA * kA), near_sum, far_square));
    if constexpr (kOutputs == 3) return;
    write(3,
          hn::MulAdd(splat(kA * kA * kA), near_gap, hn::MulAdd(splat(kB * kB * kB), far_gap, m5)));
  } else if constexpr (kOutputs == 2) {
    const Vector m0 = read(0), m1 = read(1), m2 = read(2), m3 = read(3);
    write(0, hn::Add(hn::Add(m0, m1), m2));
    write(1, hn::Sub(hn::Sub(m1, m2), m3));
  } else {
    Vector sum = read(0);
    for (int i = 1; i < points; ++i) sum = hn::Add(sum, read(i));
    write(0, sum);
  }
}

// A tile between two passes, with the same strides whatever its form.
constexpr int64_t kRow = kMostPoints * kLanes;
constexpr int64_t kPlane = kMostPoints * kRow;

// The vectors of a line.
struct Strided {
  float* first;
  int64_t step;

  HWY_INLINE Vector operator()(int i) const { return load(first + (i * step)); }
  HWY_INLINE void operator()(int i, Vector value) const { store(value, first + (i * step)); }
};

// A point that is soon to come: where the block is in the L2 cache, a later one of this tile, and
// else this one of the next tile.
HWY_INLINE void fetch_near(const float* point, int64_t point_stride, bool is_cached) {
  is_cached ? __builtin_prefetch(point + (2 * point_stride)) : prefetch(point + kLanes);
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

// Where the points of a row lie, and which of their two voxels are not in a pad.
struct Columns {
  int64_t offsets[kMostPoints] = {};
  bool has_own[kMostPoints] = {};
  bool has_next[kMostPoints] = {};
  bool are_plain = true;  // none is in a pad, and whole vectors may be read

  explicit Columns(const InputTile& tile) {
    for (int x = 0; x < tile.axes[2].points; ++x) {
      has_own[x] = tile.places[2][x] >= 0;
      has_next[x] = tile.neighbours != nullptr && tile.neighbours[x] >= 0;
      are_plain &= has_own[x] && (has_next[x] || tile.neighbours == nullptr);
      if (has_own[x] || has_next[x])
        offsets[x] = (has_own[x] ? tile.places[2][x] : tile.neighbours[x] - 1) * tile.channels;
    }
    if (tile.channels % kLanes == 0) return;
    int64_t last_voxel = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t* places = tile.places[axis].data();
      last_voxel +=
          std::max<int64_t>(*std::max_element(places, places + tile.axes[axis].points), 0);
    }
    are_plain &= (tile.source_voxels - last_voxel - 1) * tile.channels >= kLanes;
  }
};

// The first pass of an input, along its rows, for the channels up to `end`. kPrologue is an
// activation, or -1 for no prologue.
template <int kOutputs, int kPrologue, bool kIsPlain>
HWY_NOINLINE void read_rows(const InputTile& tile, const Columns& given, int64_t channel,
                            int64_t end, Strided target) {
  const Columns columns = given;
  const int points = kOutputs == 1 ? tile.axes[2].points : kOutputs + 2;
  const int depth = tile.axes[0].points, height = tile.axes[1].points;
  const int64_t channels = tile.channels, ahead = tile.ahead;
  for (; channel < end; channel += kLanes, target.first += tile.vector_stride) {
    const int64_t lanes = std::min(kLanes, channels - channel);
    const AffineVector affine(kPrologue < 0 ? Affine{} : *tile.prologue, channel, lanes);
    const float* const source = tile.source + channel;
    for (int z = 0; z < depth; ++z) {
      for (int y = 0; y < height; ++y) {
        const Strided results{target.first + (z * kPlane) + (y * kRow), target.step};
        const int64_t row = tile.places[0][z] + tile.places[1][y];
        if (row < 0) {
          for (int x = 0; x < points; ++x) results(x, splat(0));
          continue;
        }
        const float* line = source + (row * channels);
        const auto read = [&](int x) HWY_ATTR {
          if (!kIsPlain && !columns.has_own[x] && !columns.has_next[x]) return splat(0);
          const float* at = line + columns.offsets[x];
          if (x + kOutputs >= points) prefetch(at + ahead);
          const Vector value = kIsPlain || lanes == kLanes
                                   ? load(at)
                                   : load_between(at, columns.has_own[x] ? 0 : lanes,
                                                  columns.has_next[x] ? 2 * lanes : lanes);
          if constexpr (kPrologue < 0) return value;
          return affine.activated(affine.shifted(value),
                                  static_cast<Affine::Activation>(std::max(kPrologue, 0)));
        };
        input_line<kOutputs>(points, read, results);
      }
    }
  }
}

template <int kOutputs, bool kIsPlain>
auto row_reader(const Affine* prologue) {
  if (prologue == nullptr) return read_rows<kOutputs, -1, kIsPlain>;
  if (prologue->activation == Affine::Activation::kNone) return read_rows<kOutputs, 0, kIsPlain>;
  return prologue->activation == Affine::Activation::kRelu ? read_rows<kOutputs, 1, kIsPlain>
                                                           : read_rows<kOutputs, 2, kIsPlain>;
}

// The first pass of an output, along `axis`, which is the first of several points. It takes `rows`
// by `columns` lines, and returns the size of the largest product.
HWY_INLINE Vector read_products(TileAxis axis, int rows, int columns, const float* source,
                                const OutputTile& tile, Strided target) {
  const int64_t point_stride = tile.point_stride;
  const bool is_cached = tile.is_cached;
  Vector largest = splat(0);
  const int64_t step = int64_t{rows} * columns * point_stride;
  with_outputs(axis, [&](auto outputs) HWY_ATTR {
    for (int y = 0; y < rows; ++y) {
      for (int x = 0; x < columns; ++x, source += point_stride) {
        const auto read = [&](int i) HWY_ATTR {
          fetch_near(source + (i * step), point_stride, is_cached);
          const Vector value = load(source + (i * step));
          largest = larger_size(largest, value);
          return value;
        };
        output_line<outputs>(axis.points, read,
                             Strided{target.first + (y * kRow) + (x * kLanes), target.step});
      }
    }
  });
  return largest;
}

}  // namespace

HWY_FLATTEN void transform_input_any(const InputTile& tile) {
  const TileAxis depth = tile.axes[0], height = tile.axes[1], width = tile.axes[2];
  const int64_t point_stride = tile.point_stride;
  const bool is_cached = tile.is_cached;
  const Columns columns(tile);
  void (*read_first)(const InputTile&, const Columns&, int64_t, int64_t, Strided) = nullptr;
  with_input_form(width, [&](auto outputs) HWY_ATTR {
    read_first = columns.are_plain ? row_reader<outputs, true>(tile.prologue)
                                   : row_reader<outputs, false>(tile.prologue);
  });
  if (height.points == 1)
    return read_first(tile, columns, 0, tile.channels, {tile.target, point_stride});
  HWY_ALIGN float work[kMostPoints * kPlane];
  // The last pass, along the first axis of several points.
  const auto write_points = [&](TileAxis axis, int rows, int64_t from, float* target) HWY_ATTR {
    const int64_t step = int64_t{rows} * width.points * point_stride;
    with_input_form(axis, [&](auto outputs) HWY_ATTR {
      for (int y = 0; y < rows; ++y) {
        for (int x = 0; x < width.points; ++x, target += point_stride) {
          const auto write = [&](int i, Vector value) HWY_ATTR {
            fetch_near(target + (i * step), point_stride, is_cached);
            store(value, target + (i * step));
          };
          input_line<outputs>(axis.points, Strided{work + (y * kRow) + (x * kLanes), from}, write);
        }
      }
    });
  };
  float* target = tile.target;
  for (int64_t channel = 0; channel < tile.channels;
       channel += kLanes, target += tile.vector_stride) {
    read_first(tile, columns, channel, channel + 1, {work, kLanes});
    if (depth.points == 1) {
      write_points(height, 1, kRow, target);
      continue;
    }
    with_input_form(height, [&](auto outputs) HWY_ATTR {
      for (int z = 0; outputs > 1 && z < depth.points; ++z) {
        for (int x = 0; x < width.points; ++x) {
          const Strided line{work + (z * kPlane) + (x * kLanes), kRow};
          input_line<outputs>(0, line, line);
        }
      }
    });
    write_points(depth, height.points, kPlane, target);
  }
}

HWY_FLATTEN int64_t transform_output_any(const OutputTile& tile, Finish finishing) {
  const TileAxis depth = tile.axes[0], height = tile.axes[1], width = tile.axes[2];
  HWY_ALIGN float work[4 * kPlane];
  HWY_ALIGN float results[kLanes * 4 * 4 * 4];
  const int64_t vectors = (finishing.filters + kLanes - 1) / kLanes;
  finishing.sums = results;
  finishing.sums_stride = kLanes;
  finishing.rows = int64_t{depth.outputs} * height.outputs * width.outputs;
  for (; finishing.first_vector < vectors; ++finishing.first_vector) {
    const float* source = tile.source + (finishing.first_vector * tile.vector_stride);
    Vector largest;
    if (height.points == 1) {
      largest = read_products(width, 1, 1, source, tile, {results, kLanes});
    } else if (depth.points == 1) {
      largest = read_products(height, 1, width.points, source, tile, {work, kRow});
    } else {
      largest = read_products(depth, height.points, width.points, source, tile, {work, kPlane});
      with_outputs(height, [&](auto outputs) HWY_ATTR {
        for (int z = 0; z < depth.outputs; ++z) {
          for (int x = 0; x < width.points; ++x) {
            const Strided line{work + (z * kPlane) + (x * kLanes), kRow};
            output_line<outputs>(height.points, line, line);
          }
        }
      });
    }
    Vector least = largest;
    with_outputs(width, [&](auto outputs) HWY_ATTR {
      float* target = results;
      for (int z = 0; z < depth.outputs; ++z) {
        for (int y = 0; y < height.outputs; ++y, target += outputs * kLanes) {
          if (height.points > 1) {
            output_line<outputs>(width.points, Strided{work + (z * kPlane) + (y * kRow), kLanes},
                                 Strided{target, kLanes});
          }
          Vector own = hn::Abs(load(target));
          CUBOID_UNROLLED
          for (int x = 1; x < decltype(outputs)::value; ++x)
            own = hn::Min(own, hn::Abs(load(target + (x * kLanes))));
          least = hn::Min(least, own);
        }
      }
    });
    if (is_swamped(finishing, least, largest)) break;
    finish_vector(finishing, 0);
  }
  return finishing.first_vector;
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(transform_input_any);
HWY_EXPORT(transform_output_any);

void transform_input(const InputTile& tile) { HWY_DYNAMIC_DISPATCH(transform_input_any)(tile); }

int64_t transform_output(const OutputTile& tile, Finish finishing) {
  return HWY_DYNAMIC_DISPATCH(transform_output_any)(tile, finishing);
}

}  // namespace cuboid::cpu::simd
#endif
