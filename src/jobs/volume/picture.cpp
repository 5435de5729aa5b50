#include "jobs/volume/picture.hpp"

#include <algorithm>
#include <new>
#include <span>

#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_easy_font.h>
#include <stb_image_write.h>

namespace cuboid {

void Picture::fill(int x, int y, int width, int height, const Colour& colour) {
  for (int row = std::max(y, 0); row < std::min(y + height, height_); ++row) {
    for (int column = std::max(x, 0); column < std::min(x + width, width_); ++column) {
      for (int part = 0; part < 3; ++part)
        pixels_[(3 * ((row * width_) + column)) + part] = static_cast<uint8_t>(255 * colour[part]);
    }
  }
}

void Picture::write(int x, int y, const std::string& words, int scale) {
  constexpr size_t kMostStrokesOfALetter = 32;
  struct Corner {
    float x, y, z;
    uint32_t colour;
  };
  std::string ascii;
  for (const char c : words) {
    if ((c & 0xc0) != 0x80) ascii += c >= ' ' && c <= '~' ? c : '?';
  }
  std::vector<std::array<Corner, 4>> strokes(kMostStrokesOfALetter * ascii.size());
  strokes.resize(stb_easy_font_print(0, 0, ascii.data(), nullptr, strokes.data(),
                                     static_cast<int>(std::span(strokes).size_bytes())));
  const auto pixels = [&](float length) { return static_cast<int>(length) * scale; };
  for (const int border : {1, 0}) {
    const double grey = 1 - border;
    for (const auto& [first, second, opposite, fourth] : strokes) {
      fill(x + pixels(first.x) - border, y + pixels(first.y) - border,
           pixels(opposite.x - first.x) + (2 * border), pixels(opposite.y - first.y) + (2 * border),
           {grey, grey, grey});
    }
  }
}

std::string Picture::png() const {
  std::string png;
  const auto append = [](void* target, void* data, int size) {
    static_cast<std::string*>(target)->append(static_cast<const char*>(data), size);
  };
  if (stbi_write_png_to_func(append, &png, width_, height_, 3, pixels_.data(), 0) == 0)
    throw std::bad_alloc();
  return png;
}

}  // namespace cuboid
