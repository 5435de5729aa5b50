#include "cpu/simd/integer_winograd.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/levels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

#if HWY_TARGET <= HWY_AVX2
namespace {

using Shorts = hn::Repartition<int16_t, Floats>;
using ShortVector = hn::Vec<Shorts>;
constexpr int64_t kChunk = 2 * kLanes;

template <typename Level>
HWY_INLINE ShortVector load_chunk(const uint8_t* levels) {
  return hn::PromoteTo(
      Shorts(), hn::LoadU(hn::Rebind<Level, Shorts>(), reinterpret_cast<const Level*>(levels)));
}

HWY_INLINE void to_points(ShortVector* line, int64_t step) {
  const ShortVector second = line[step], third = line[2 * step];
  line[0] = hn::Sub(line[0], third);
  line[step] = hn::Add(second, third);
  line[2 * step] = hn::Sub(third, second);
  line[3 * step] = hn::Sub(second, line[3 * step]);
}

// The 16 points that share one along the depth.
template <typename Level, int kPlane>
HWY_INLINE void transform_plane(const LevelTile& tile, int64_t channel, int16_t* target) {
  constexpr int kFirst = kPlane == 3 ? 1 : kPlane, kSecond = kPlane < 2 ? 2 : kPlane == 2 ? 1 : 3;
  ShortVector plane[16];
  CUBOID_UNROLLED
  for (int i = 0; i < 16; ++i) {
    const ShortVector first = load_chunk<Level>(tile.voxels[(16 * kFirst) + i] + channel);
    const ShortVector second = load_chunk<Level>(tile.voxels[(16 * kSecond) + i] + channel);
    plane[i] = kPlane == 1 ? hn::Add(first, second) : hn::Sub(first, second);
  }
  CUBOID_UNROLLED
  for (int line = 0; line < 16; line += 4) to_points(plane + line, 1);
  CUBOID_UNROLLED
  for (int line = 0; line < 4; ++line) to_points(plane + line, 4);
  // Every other point is a difference, in which the zero point cancels.
  if (kPlane == 1)
    plane[5] = hn::Sub(plane[5], hn::Set(Shorts(), static_cast<int16_t>(8 * tile.zero_point)));
  const int64_t stride = tile.point_stride;
  target += stride * 16 * kPlane;
  CUBOID_UNROLLED
  for (int i = 0; i < 16; ++i, target += stride) hn::StoreU(plane[i], Shorts(), target);
}

template <typename Level>
void transform_chunks(const LevelTile& tile) {
  for (int64_t next = 0; next < tile.channels; next += kChunk) {
    const int64_t channel = std::min(next, tile.channels - kChunk);
    int16_t* target = tile.points + (next * kBlockTiles);
    transform_plane<Level, 0>(tile, channel, target);
    transform_plane<Level, 1>(tile, channel, target);
    transform_plane<Level, 2>(tile, channel, target);
    transform_plane<Level, 3>(tile, channel, target);
  }
}

void transform_levels(const LevelTile& tile) {
  tile.are_signed ? transform_chunks<int8_t>(tile) : transform_chunks<uint8_t>(tile);
}

// It wraps, which does no harm while the last result fits.
HWY_INLINE IntegerVector add_pair_products(IntegerVector sums, IntegerVector a, IntegerVector b) {
  auto raw = sums.raw;
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
#else
  asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#endif
  return IntegerVector{raw};
}

template <int kVectors, int kRows>
HWY_INLINE void multiply_rows(const PairProduct& job, int64_t first_row, const char*& coming) {
  IntegerVector sums[kRows][kVectors];
  CUBOID_UNROLLED
  for (int i = 0; i < kRows * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = hn::Zero(Integers());
  const auto* panel = reinterpret_cast<const int32_t*>(job.weights);
  for (int64_t first = 0; first < job.channels; first += kChunk) {
    const int16_t* end = job.points + (first * kBlockTiles) + ((first_row + 1) * kChunk);
    const int16_t* pair = end - std::min(job.channels - first, kChunk);
    for (; pair != end; pair += 2, panel += kVectors * kLanes) {
      // A whole block thus fetches the next point's weights.
      prefetch(coming);
      coming += 4 * kLanes * kVectors * kRows / kBlockTiles;
      IntegerVector weights[kVectors];
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(Integers(), panel + (v * kLanes));
      CUBOID_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        int32_t both = 0;
        std::memcpy(&both, pair + (r * kChunk), sizeof both);
        const IntegerVector points = hn::Set(Integers(), both);
        CUBOID_UNROLLED
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = add_pair_products(sums[r][v], points, weights[v]);
      }
    }
  }
  int32_t* target = job.sums + (first_row * kVectors * kLanes);
  CUBOID_UNROLLED
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::StoreU(sums[i / kVectors][i % kVectors], Integers(), target + (i * kLanes));
}

template <int kVectors>
void multiply(const PairProduct& given) {
  constexpr int kRows = std::min(kTileRows * kTileVectors / kVectors, 12);
  static_assert(kBlockTiles % kRows == 0);
  const PairProduct job = given;
  const auto* coming =
      reinterpret_cast<const char*>(job.weights + (job.channels * kVectors * kLanes));
  int64_t row = 0;
  for (; row + (kRows / 2) < job.tiles; row += kRows)
    multiply_rows<kVectors, kRows>(job, row, coming);
  if (row < job.tiles) multiply_rows<kVectors, kRows / 2>(job, row, coming);
}

HWY_INLINE IntegerVector first_output(const IntegerVector (&line)[4]) {
  return hn::Add(hn::Add(line[0], line[1]), line[2]);
}

HWY_INLINE IntegerVector second_output(const IntegerVector (&line)[4]) {
  return hn::Sub(hn::Sub(line[1], line[2]), line[3]);
}

void transform_sums(const SumTile& given) {
  const SumTile tile = given;
  const int64_t width = tile.vectors * kLanes;
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    const int32_t* source = tile.sums + lane;
    IntegerVector planes[4][4];
    CUBOID_UNROLLED
    for (auto& plane : planes) {
      IntegerVector lines[4][2];
      CUBOID_UNROLLED
      for (auto& line : lines) {
        IntegerVector points[4];
        CUBOID_UNROLLED
        for (IntegerVector& point : points) {
          point = hn::LoadU(Integers(), source);
          source += tile.point_stride;
        }
        line[0] = first_output(points);
        line[1] = second_output(points);
      }
      CUBOID_UNROLLED
      for (int w = 0; w < 2; ++w) {
        const IntegerVector column[4] = {lines[0][w], lines[1][w], lines[2][w], lines[3][w]};
        plane[w] = first_output(column);
        plane[2 + w] = second_output(column);
      }
    }
    CUBOID_UNROLLED
    for (int64_t i = 0; i < 8; ++i) {
      const IntegerVector column[4] = {planes[0][i % 4], planes[1][i % 4], planes[2][i % 4],
                                       planes[3][i % 4]};
      hn::StoreU(hn::ShiftRight<3>(i < 4 ? first_output(column) : second_output(column)),
                 Integers(), tile.results + (((i / 2 * 2 * kBlockTiles) + (i % 2)) * width) + lane);
    }
  }
}

}  // namespace

const IntegerWinograd* integer_winograd_any() {
  static constexpr IntegerWinograd kSteps = {
      transform_levels,
      {nullptr, multiply<1>, multiply<2>, multiply<std::min(3, kTileVectors)>,
       multiply<kTileVectors>},
      transform_sums};
  return &kSteps;
}
#else
const IntegerWinograd* integer_winograd_any() { return nullptr; }
#endif

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(integer_winograd_any);

const IntegerWinograd* integer_winograd() { return HWY_DYNAMIC_DISPATCH(integer_winograd_any)(); }

}  // namespace cuboid::cpu::simd
#endif
