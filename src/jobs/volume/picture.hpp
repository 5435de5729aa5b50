#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "scans/label_colours.hpp"

namespace cuboid {

// Starts black. What is drawn outside it is dropped.
class Picture {
 public:
  Picture(int width, int height)
      : width_(width), height_(height), pixels_(size_t{3} * width * height) {}

  void fill(int x, int y, int width, int height, const Colour& colour);
  // White on black, about 8 pixels high times `scale`. The font has only ASCII.
  void write(int x, int y, const std::string& words, int scale = 1);
  std::string png() const;

 private:
  int width_;
  int height_;
  std::vector<uint8_t> pixels_;
};

}  // namespace cuboid
