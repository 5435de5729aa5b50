// Highway compiles this once per instruction set, so its guard toggles.
#if defined(CUBOID_CPU_SIMD_FINISH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CUBOID_CPU_SIMD_FINISH_INL
#undef CUBOID_CPU_SIMD_FINISH_INL
#else
#define CUBOID_CPU_SIMD_FINISH_INL
#endif

#include "cpu/simd/affine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

// Sums in float about the first value, which is near enough to the rest.
struct Spread {
  Vector pivot;
  Vector sum;
  Vector squares;
  int count = 0;

  // An implicit constructor would not be compiled for this instruction set.
  HWY_INLINE Spread() : pivot(splat(0)), sum(pivot), squares(pivot) {}

  HWY_INLINE void add(Vector x) {
    if (count++ == 0) pivot = x;
    const Vector distance = hn::Sub(x, pivot);
    sum = hn::Add(sum, distance);
    squares = hn::MulAdd(distance, distance, squares);
  }

  HWY_INLINE void add_to(LaneSums& total) const {
    float parts[3][kLanes];
    store(pivot, parts[0]);
    store(sum, parts[1]);
    store(squares, parts[2]);
    if (total.count == 0) std::copy_n(parts[0], kLanes, total.centre);
    total.count += count;
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      const double gap = parts[0][lane] - total.centre[lane];
      total.sum[lane] += parts[1][lane] + (count * gap);
      total.squares[lane] += parts[2][lane] + (gap * ((2.0 * parts[1][lane]) + (count * gap)));
    }
  }
};

template <bool kMeasures, bool kIsWhole>
HWY_INLINE void finish_lanes(const Finish job, int64_t index) {
  const int64_t lanes = kIsWhole ? kLanes : job.filters;
  const int64_t channel =
      kIsWhole ? std::min((job.first_vector + index) * kLanes, job.filters - kLanes) : 0;
  const AffineVector affine(*job.epilogue, channel, lanes);
  const Affine::Activation activation = job.epilogue->activation;
  const float* residual = job.epilogue->residual;
  const float* source = job.sums + (index * kLanes);
  Spread spread;
  for (int64_t row = 0; row < job.rows; ++row, source += job.sums_stride) {
    const int64_t voxel = job.voxels != nullptr ? job.voxels[row] : job.first_voxel + row;
    if (voxel < 0) continue;
    const int64_t at = (voxel * job.filters) + channel;
    Vector x = affine.shifted(load(source));
    prefetch(job.output + at + job.ahead);
    if (residual != nullptr) {
      prefetch(residual + at + job.ahead);
      x = hn::Add(x, kIsWhole ? load(residual + at) : load_first(residual + at, lanes));
    }
    x = affine.activated(x, activation);
    store_first(x, job.output + at, lanes);
    if constexpr (kMeasures) spread.add(x);
  }
  if constexpr (kMeasures) spread.add_to(job.statistics[job.first_vector + index]);
}

HWY_INLINE void finish_vector(const Finish& job, int64_t index) {
  if (job.filters < kLanes) {
    job.statistics != nullptr ? finish_lanes<true, false>(job, index)
                              : finish_lanes<false, false>(job, index);
  } else {
    job.statistics != nullptr ? finish_lanes<true, true>(job, index)
                              : finish_lanes<false, true>(job, index);
  }
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
