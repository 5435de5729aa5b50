#include "cpu/simd/integer_products.hpp"

#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/os/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/levels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

#if HWY_TARGET <= HWY_AVX2 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
namespace {

// The dot product is an extension of each of these targets, which this Highway lacks.
#if HWY_TARGET == HWY_NEON
bool has_dot_product() { return os::has_arm_dot_product(); }
#else
bool has_dot_product() {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  if (HWY_TARGET == HWY_AVX2)
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_AVX512VNNI) != 0;
}
#endif

HWY_INLINE IntegerVector add_dot_products(IntegerVector sums, IntegerVector levels,
                                          IntegerVector weights) {
  auto raw = sums.raw;
#if HWY_TARGET == HWY_NEON
  asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
      : "+w"(raw)
      : "w"(levels.raw), "w"(weights.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(levels.raw), "x"(weights.raw));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(levels.raw), "v"(weights.raw));
#endif
  return IntegerVector{raw};
}

// Each row takes a general register, and each of its vectors one of those that the weights leave.
constexpr int rows_for(int vectors) {
  return std::min(kTileRows * kTileVectors / vectors, kMostIntegerRows);
}

template <int kVectors, int kRows, bool kIsWhole>
struct Finisher {
  using Values = Vector[kVectors][kRows];

  const IntegerTile& job;
  int64_t lanes = kIsWhole ? kLanes : job.filters;

  HWY_INLINE Vector floats(const float* source) const {
    return kIsWhole ? load(source) : load_first(source, lanes);
  }

  template <typename Change>
  static HWY_INLINE void change_all(Values& values, const Change& change) {
    CUBOID_UNROLLED
    for (int i = 0; i < kVectors * kRows; ++i)
      values[i / kRows][i % kRows] = change(values[i / kRows][i % kRows]);
  }

  // Calls visit(value, its element of the output).
  template <typename Visit>
  HWY_INLINE void visit_all(Values& values, const Visit& visit) const {
    const auto channels = job.channels;
    const int64_t filters = job.filters;
    const int64_t row_count = job.row_count;
    int64_t first = job.first_element;
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v) visit(values[v][r], first + channels[v]);
      first += r + 1 < row_count ? filters : 0;
    }
  }

  HWY_INLINE void scale_and_shift(const TileStep& step, Values& values) const {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const Vector scale =
          step.scales != nullptr ? floats(step.scales + job.channels[v]) : splat(step.a);
      const Vector shift =
          step.shifts != nullptr ? floats(step.shifts + job.channels[v]) : splat(step.b);
      CUBOID_UNROLLED
      for (int r = 0; r < kRows; ++r) values[v][r] = hn::MulAdd(values[v][r], scale, shift);
    }
  }

  HWY_INLINE void apply(const TileStep& step, Values& values) const {
    using enum TileStep::Kind;
    const Vector a = splat(step.a);
    const Vector b = splat(step.b);
    if (step.kind == kAffine) return scale_and_shift(step, values);
    if (step.kind == kClamp) {
      return change_all(values, [&](Vector x) HWY_ATTR {
        return hn::IfThenElse(hn::Gt(x, b), b, hn::IfThenElse(hn::Lt(x, a), a, x));
      });
    }
    if (step.kind == kLeaky) {
      return change_all(values, [&](Vector x) HWY_ATTR {
        return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, a), x);
      });
    }
    if (step.kind == kRequantise) {
      const QuantiserVector quantiser(step.quantiser);
      return change_all(values, [&](Vector x) HWY_ATTR {
        return hn::Mul(hn::Sub(quantiser.rounded(x), splat(kRounder)), quantiser.scale);
      });
    }
    if (step.kind == kAddFloats) {
      const auto* residual = static_cast<const float*>(step.residual);
      return visit_all(
          values, [&](Vector& x, int64_t at) HWY_ATTR { x = hn::Add(x, floats(residual + at)); });
    }
    const auto* residual = static_cast<const uint8_t*>(step.residual);
    const auto add_levels = [&](auto is_signed) HWY_ATTR {
      visit_all(values, [&](Vector& x, int64_t at) HWY_ATTR {
        x = hn::MulAdd(hn::Sub(load_levels(residual + at, is_signed, lanes), a), b, x);
      });
    };
    step.is_signed ? add_levels(std::true_type()) : add_levels(std::false_type());
  }

  HWY_INLINE void finish(Values& values) const {
    for (const TileStep& step : job.steps) {
      if (step.kind != TileStep::Kind::kQuantise) {
        apply(step, values);
        continue;
      }
      const QuantiserVector quantiser(step.quantiser);
      const Vector zero_point = splat(step.quantiser.zero_point);
      auto* output = static_cast<uint8_t*>(job.output);
      return visit_all(values, [&](Vector x, int64_t at) HWY_ATTR {
        store_levels(hn::Add(quantiser.rounded(x), zero_point), output + at, lanes);
      });
    }
    auto* output = static_cast<float*>(job.output);
    visit_all(values, [&](Vector x, int64_t at) HWY_ATTR { store_first(x, output + at, lanes); });
  }
};

template <int kVectors, bool kIsWhole, bool kPairs = false>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const IntegerTile& job) {
  constexpr int kRows = rows_for(kVectors);
  IntegerVector sums[kVectors][kRows];
  const auto start_of = [&](int v) HWY_ATTR {
    return hn::Sub(hn::LoadU(Integers(), job.minuend + (v * kLanes)),
                   hn::LoadU(Integers(), job.subtrahend + (v * kLanes)));
  };
  CUBOID_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    const IntegerVector start = kPairs ? hn::Zero(Integers()) : start_of(v);
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r) sums[v][r] = start;
  }
  const uint8_t* rows[kRows];
  CUBOID_UNROLLED
  for (int r = 0; r < kRows; ++r) rows[r] = job.rows[r];
  const auto* panel = reinterpret_cast<const int32_t*>(job.panel);
  const int64_t* const end = job.offsets + job.quads;
  for (const int64_t* offset = job.offsets; offset != end; ++offset, panel += kVectors * kLanes) {
    IntegerVector weights[kVectors];
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(Integers(), panel + (v * kLanes));
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      int32_t quad = 0;
      std::memcpy(&quad, rows[r] + *offset, sizeof quad);
      const IntegerVector levels =
          kPairs ? splat_pair(Integers(), rows[r] + *offset) : hn::Set(Integers(), quad);
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        sums[v][r] = add_dot_products(sums[v][r], levels, weights[v]);
    }
  }
  constexpr int kResults = kPairs ? 1 : kVectors;
  Vector values[kResults][kRows];
  CUBOID_UNROLLED
  for (int i = 0; i < kResults * kRows; ++i) {
    IntegerVector sum = sums[i / kRows][i % kRows];
    if constexpr (kPairs)
      sum = hn::Add(sums_of_pairs(Integers(), sum, sums[kVectors - 1][i]), start_of(0));
    values[i / kRows][i % kRows] = hn::ConvertTo(Floats(), sum);
  }
  Finisher<kResults, kRows, kIsWhole>{job}.finish(values);
}

template <int kVectors>
HWY_FLATTEN void finish_rows(IntegerTile job, const int32_t* sums) {
  constexpr int kRows = 4;
  const int64_t count = job.row_count;
  for (int64_t row = 0; row < count; row += kRows, job.first_element += kRows * job.filters) {
    job.row_count = std::min<int64_t>(kRows, count - row);
    Vector values[kVectors][kRows];
    CUBOID_UNROLLED
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int64_t own = std::min(row + (i / kVectors), count - 1);
      values[i % kVectors][i / kVectors] = hn::ConvertTo(
          Floats(), hn::LoadU(Integers(), sums + (((own * kVectors) + (i % kVectors)) * kLanes)));
    }
    Finisher<kVectors, kRows, true>{job}.finish(values);
  }
}

template <int kVectors, bool kPairs>
void multiply_one_vector(const IntegerTile& job) {
  job.filters < kLanes ? multiply_tile<kVectors, false, kPairs>(job)
                       : multiply_tile<kVectors, true, kPairs>(job);
}

template <int kVectors>
constexpr IntegerTiles::Shape shape_of() {
  if constexpr (kVectors > kTileVectors) {
    return {};
  } else {
    return {rows_for(kVectors), multiply_tile<kVectors, true>};
  }
}

}  // namespace

const IntegerTiles* integer_tiles_any() {
  static constexpr IntegerTiles kTiles = {
      HWY_TARGET == HWY_NEON,
      {{{},
        {rows_for(1), multiply_one_vector<1, false>},
        shape_of<2>(),
        shape_of<3>(),
        shape_of<4>()}},
      {rows_for(2), multiply_one_vector<2, true>},
      {rows_for(1), multiply_tile<1, false, true>},
      {nullptr, finish_rows<1>, finish_rows<2>, finish_rows<std::min(3, kTileVectors)>,
       finish_rows<kTileVectors>}};
  static const bool is_there = has_dot_product();
  return is_there ? &kTiles : nullptr;
}
#else
const IntegerTiles* integer_tiles_any() { return nullptr; }
#endif

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(integer_tiles_any);

const IntegerTiles* integer_tiles() { return HWY_DYNAMIC_DISPATCH(integer_tiles_any)(); }

}  // namespace cuboid::cpu::simd
#endif
