#pragma once

#include <algorithm>
#include <cstdint>

#include "ir/ops.hpp"

namespace cuboid::reference {

// The position that `position` reads on an axis of `extent` elements, or -1 for the constant.
// Every mode but kConstant needs an extent of at least 1.
inline int64_t padded_source(Pad::Mode mode, int64_t position, int64_t extent) {
  if (position >= 0 && position < extent) return position;
  const auto wrapped = [&](int64_t period) { return ((position % period) + period) % period; };
  switch (mode) {
    case Pad::Mode::kConstant:
      break;
    case Pad::Mode::kEdge:
      return std::clamp<int64_t>(position, 0, extent - 1);
    case Pad::Mode::kWrap:
      return wrapped(extent);
    case Pad::Mode::kReflect: {
      if (extent == 1) return 0;
      const int64_t period = 2 * (extent - 1);
      return std::min(wrapped(period), period - wrapped(period));
    }
    case Pad::Mode::kSymmetric:
      return std::min(wrapped(2 * extent), (2 * extent) - 1 - wrapped(2 * extent));
  }
  return -1;
}

}  // namespace cuboid::reference
