#include "clip_result.hpp"

#ifdef CUBOID_GST_ANALYTICS
#include <gst/analytics/analytics.h>
#endif

#include <cmath>
#include <nlohmann/json.hpp>

ClipResult::ClipResult(const char* json, double first_seconds) : json_(json) {
  const auto entry = nlohmann::json::parse(json);
  const auto stamp = [&](const char* key) {
    const double seconds = first_seconds + entry.at(key).get<double>();
    return static_cast<guint64>(std::llround(std::max(seconds, 0.0) * GST_SECOND));
  };
  start_ns_ = stamp("start");
  end_ns_ = stamp("end");
  is_padded_ = entry.at("padded") == true;
  for (const nlohmann::json& each : entry.at("top")) {
    const int label = each.at("label");
    const std::string name = each.at("name").is_string() ? each.at("name") : "";
    const std::string shown = name.empty() ? std::to_string(label) : name;
    top_.push_back({label, name, each.at("score"), g_quark_from_string(shown.c_str())});
  }
  if (top_.empty()) throw std::runtime_error("the clip has no class");
}

GstStructure* ClipResult::new_structure() const {
  const Class& best = top_.front();
  return gst_structure_new("cuboid", "start", G_TYPE_UINT64, start_ns_, "end", G_TYPE_UINT64,
                           end_ns_, "label", G_TYPE_INT, best.label, "name", G_TYPE_STRING,
                           best.name.c_str(), "score", G_TYPE_DOUBLE, best.score, "padded",
                           G_TYPE_BOOLEAN, static_cast<gboolean>(is_padded_), "json", G_TYPE_STRING,
                           json_.c_str(), nullptr);
}

void ClipResult::attach_to(GstBuffer* buffer, const GstVideoInfo& info) const {
  GstVideoRegionOfInterestMeta* region = gst_buffer_add_video_region_of_interest_meta_id(
      buffer, top_.front().quark, 0, 0, info.width, info.height);
  gst_video_region_of_interest_meta_add_param(region, new_structure());
  for (const Class& each : top_) {
    gst_video_region_of_interest_meta_add_param(
        region, gst_structure_new("classification", "label", G_TYPE_STRING,
                                  g_quark_to_string(each.quark), "label_id", G_TYPE_INT, each.label,
                                  "confidence", G_TYPE_DOUBLE, each.score, nullptr));
  }
#ifdef CUBOID_GST_ANALYTICS
  std::vector<gfloat> scores;
  std::vector<GQuark> names;
  for (const Class& each : top_) {
    scores.push_back(static_cast<gfloat>(each.score));
    names.push_back(each.quark);
  }
  GstAnalyticsRelationMeta* all = gst_buffer_get_analytics_relation_meta(buffer);
  if (all == nullptr) all = gst_buffer_add_analytics_relation_meta(buffer);
  GstAnalyticsClsMtd added;
  gst_analytics_relation_meta_add_cls_mtd(all, names.size(), scores.data(), names.data(), &added);
#endif
}
