#pragma once

#include <cstdint>

namespace cuboid {

// How levels stand for light. The last two are the HDR of BT.2100, whose colours are BT.2020's.
enum class Transfer : uint8_t { kSdr, kPq, kHlg };

// How a video's pixels are meant to be shown.
struct Look {
  double pixel_aspect = 1;  // a pixel's width over its height
  Transfer transfer = Transfer::kSdr;
};

// Packed RGB that someone else owns.
struct Picture {
  const uint8_t* pixels = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t row_bytes = 0;
  bool is_deep = false;  // each level has 16 bits, the high byte first
  Look look;
};

}  // namespace cuboid
