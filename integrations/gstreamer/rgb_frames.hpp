#pragma once

#include <gst/video/video.h>

#include <cstdint>
#include <functional>
#include <memory>

// Reads frames of one format as packed RGB, by the matrix and the range that their caps state.
class RgbFrames {
 public:
  explicit RgbFrames(const GstVideoInfo& info);

  const GstVideoInfo& info() const { return info_; }
  void read(GstBuffer* buffer,
            const std::function<void(const uint8_t* pixels, int row_bytes)>& take);

 private:
  GstVideoInfo info_;
  GstVideoInfo rgb_info_{};
  // Both are null where the frames are RGB already.
  std::unique_ptr<GstVideoConverter, void (*)(GstVideoConverter*)> converter_;
  std::unique_ptr<GstBuffer, void (*)(GstBuffer*)> converted_;
};
