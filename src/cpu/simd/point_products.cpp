#include "cpu/simd/point_products.hpp"

#include "cpu/simd/products.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/point_products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/lookahead-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kLeastLeadFloats = 2048;  // of the weights that are fetched, to cover the latency

constexpr int rows_for(int vectors) { return kTileRows * kTileVectors / std::max(vectors, 2); }

// From one group of tiles to the next.
struct Progress {
  const char* weights;
  int64_t step_bytes;  // for each term
  Fetcher fetcher;     // has a turn for each vector of inputs
  const float* inputs;
  float* outputs;
};

// With kPairs, the two vectors of sums stand for one: each filter has a lane for its even terms and
// one for its odd terms. So each load of an input feeds two multiply-adds, as loads are scarcer.
template <int kRows, int kVectors, bool kPairs>
HWY_NOINLINE void multiply_rows(const PointProduct& job, Progress& progress) {
  Vector sums[kVectors][kRows];
  CUBOID_UNROLLED
  for (int i = 0; i < kVectors * kRows; ++i) sums[i / kRows][i % kRows] = splat(0);
  const int64_t stride = job.group_tiles * kLanes;
  const int64_t step_bytes = progress.step_bytes;
  const float* panel = job.panel;
  const float* inputs = progress.inputs;
  const char* coming = progress.weights;
  for (const int terms : job.terms) {
    progress.fetcher.take_turn();
    for (const float *x = inputs, *end = x + terms; x != end;
         x += kPairs ? 2 : 1, panel += kVectors * kLanes) {
      if constexpr (kVectors > 1 && !kPairs) {
        prefetch(coming);
        coming += step_bytes;
      }
      Vector weights[kVectors];
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + (v * kLanes));
      CUBOID_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const Vector input = kPairs ? splat_pair(Floats(), x + (r * kLanes)) : splat(x[r * kLanes]);
        CUBOID_UNROLLED
        for (int v = 0; v < kVectors; ++v) sums[v][r] = hn::MulAdd(input, weights[v], sums[v][r]);
      }
    }
    inputs += stride;
  }
  float* outputs = progress.outputs;
  CUBOID_UNROLLED
  for (int v = 0; v < (kPairs ? 1 : kVectors); ++v, outputs += stride) {
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r)
      store(kPairs ? sums_of_pairs(Floats(), sums[0][r], sums[kVectors - 1][r]) : sums[v][r],
            outputs + (r * kLanes));
  }
  progress.weights = coming;
  progress.inputs = inputs;
  progress.outputs += job.output_group_floats;
}

template <int kRows, int kVectors, bool kPairs>
HWY_INLINE void multiply_some_rows(const PointProduct& job, Progress& progress, int rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_some_rows<kRows - 1, kVectors, kPairs>(job, progress, rows);
  }
  multiply_rows<kRows, kVectors, kPairs>(job, progress);
}

template <int kVectors, bool kPairs = false>
void multiply_panel(const PointProduct& job) {
  if constexpr (kVectors > 1 && !kPairs) {
    if (job.vectors < kVectors) return multiply_panel<kVectors - 1>(job);
  }
  constexpr int kRows = rows_for(kVectors);
  constexpr int kWidth = kVectors * kLanes;
  const auto tiles = static_cast<int>(job.tiles);
  const int groups = (tiles + job.group_tiles - 1) / job.group_tiles;
  Progress progress = {
      reinterpret_cast<const char*>(job.panel + std::max(job.depth * kWidth, kLeastLeadFloats)),
      ((4 * kWidth) + groups - 1) / groups, Fetcher(job.lookaheads, groups * std::ssize(job.terms)),
      job.inputs, job.outputs};
  for (int left = tiles; left > 0; left -= job.group_tiles)
    multiply_some_rows<kRows, kVectors, kPairs>(job, progress, std::min(left, job.group_tiles));
}

}  // namespace

int group_tiles_any(int vectors) { return rows_for(vectors); }

void multiply_point_any(const PointProduct& job) {
  job.takes_pairs ? multiply_panel<2, true>(job) : multiply_panel<kTileVectors>(job);
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(group_tiles_any);
HWY_EXPORT(multiply_point_any);

int group_tiles(int vectors) { return HWY_DYNAMIC_DISPATCH(group_tiles_any)(vectors); }
void multiply_point(const PointProduct& job) { HWY_DYNAMIC_DISPATCH(multiply_point_any)(job); }

}  // namespace cuboid::cpu::simd
#endif
