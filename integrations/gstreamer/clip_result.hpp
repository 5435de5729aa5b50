#pragma once

#include <gst/video/video.h>

#include <string>
#include <vector>

// One entry of a timeline, in GStreamer's terms.
class ClipResult {
 public:
  // The entry's times count from `first_seconds`.
  ClipResult(const char* json, double first_seconds);

  GstStructure* new_structure() const;
  void attach_to(GstBuffer* buffer, const GstVideoInfo& info) const;  // which is writable

 private:
  struct Class {
    int label = 0;
    std::string name;  // may be empty
    double score = 0;
    GQuark quark = 0;  // of its name, or else of its label
  };

  std::string json_;
  std::vector<Class> top_;
  guint64 start_ns_ = 0;
  guint64 end_ns_ = 0;
  bool is_padded_ = false;
};
