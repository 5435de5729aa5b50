// Highway compiles this once per instruction set, so its guard toggles.
#if defined(CUBOID_CPU_SIMD_LOOKAHEAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CUBOID_CPU_SIMD_LOOKAHEAD_INL
#undef CUBOID_CPU_SIMD_LOOKAHEAD_INL
#else
#define CUBOID_CPU_SIMD_LOOKAHEAD_INL
#endif

#include <array>

#include "cpu/simd/lookahead.hpp"
#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

// Spreads the fetches evenly, since a burst of them would stall the kernel's own loads.
class Fetcher {
 public:
  HWY_INLINE Fetcher(const std::array<Lookahead, 2>& runs, int64_t turns) : pieces_(runs) {
    for (Lookahead& piece : pieces_) {
      if (piece.bytes > 0) piece.bytes = (piece.bytes + turns - 1) / turns;
    }
  }

  HWY_INLINE void take_turn() {
    constexpr int64_t kLineBytes = 64;
    for (Lookahead& piece : pieces_) {
      const auto* first = static_cast<const char*>(piece.next);
      for (int64_t at = 0; at < piece.bytes; at += kLineBytes) prefetch(first + at);
      piece.next = first + piece.bytes;
    }
  }

 private:
  std::array<Lookahead, 2> pieces_;
};

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
