#include "rgb_frames.hpp"

#include <stdexcept>

namespace {

class MappedFrame {
 public:
  MappedFrame(GstVideoInfo info, GstBuffer* buffer, int access) {
    // A further reference would make the buffer read-only.
    const auto flags = static_cast<GstMapFlags>(access | GST_VIDEO_FRAME_MAP_FLAG_NO_REF);
    if (gst_video_frame_map(&frame_, &info, buffer, flags) == FALSE)
      throw std::runtime_error("a frame cannot be read, or is smaller than its caps say");
  }
  ~MappedFrame() { gst_video_frame_unmap(&frame_); }
  MappedFrame(const MappedFrame&) = delete;
  MappedFrame& operator=(const MappedFrame&) = delete;

  GstVideoFrame* get() { return &frame_; }
  const uint8_t* pixels() const { return static_cast<const uint8_t*>(frame_.data[0]); }
  int row_bytes() const { return frame_.info.stride[0]; }

 private:
  GstVideoFrame frame_;
};

}  // namespace

RgbFrames::RgbFrames(const GstVideoInfo& info)
    : info_(info),
      converter_(nullptr, gst_video_converter_free),
      converted_(nullptr, [](GstBuffer* buffer) { gst_buffer_unref(buffer); }) {
  if (GST_VIDEO_INFO_FORMAT(&info) == GST_VIDEO_FORMAT_RGB) return;
  gst_video_info_set_interlaced_format(&rgb_info_, GST_VIDEO_FORMAT_RGB, info.interlace_mode,
                                       info.width, info.height);
  rgb_info_.fps_n = info.fps_n;
  rgb_info_.fps_d = info.fps_d;
  GstStructure* settings =
      gst_structure_new("GstVideoConverter", GST_VIDEO_CONVERTER_OPT_DITHER_METHOD,
                        GST_TYPE_VIDEO_DITHER_METHOD, GST_VIDEO_DITHER_NONE, nullptr);
  converter_.reset(gst_video_converter_new(&info_, &rgb_info_, settings));
  converted_.reset(gst_buffer_new_allocate(nullptr, rgb_info_.size, nullptr));
  if (!converter_ || !converted_) throw std::runtime_error("these frames cannot be made RGB");
}

void RgbFrames::read(GstBuffer* buffer, const std::function<void(const uint8_t*, int)>& take) {
  MappedFrame source(info_, buffer, GST_MAP_READ);
  if (!converter_) return take(source.pixels(), source.row_bytes());
  MappedFrame target(rgb_info_, converted_.get(), GST_MAP_READWRITE);
  gst_video_converter_frame(converter_.get(), source.get(), target.get());
  take(target.pixels(), target.row_bytes());
}
