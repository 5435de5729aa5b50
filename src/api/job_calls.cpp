// The C API's calls for scans and videos.
#include <nlohmann/json.hpp>
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "base/files.hpp"
#include "jobs/video/classify.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/segment.hpp"

using namespace cuboid;
using namespace cuboid::api;

namespace {

std::vector<std::string> texts(const char* const* items, size_t count, const char* name) {
  std::vector<std::string> result;
  for (const char* item : required(items, count, name)) result.emplace_back(required(item, name));
  return result;
}

}  // namespace

struct cuboid_job {
  cuboid_job(const char* model, const cuboid_options* given)
      : path(required(model, "path")),
        options(or_defaults(given)),
        segmenter(path, options.segment, options.build) {}

  Json segment(const char* const* scans, size_t scan_count, const char* output_path) {
    return segmenter.segment(texts(scans, scan_count, "scans"),
                             required(output_path, "output_path"));
  }

  Classifier& loaded_classifier() {
    if (classifier) return *classifier;
    Model model(path, options.build);
    return classifier.emplace(model, gather_recipe(model, options.segment.recipe), options.classify,
                              options.build);
  }

  std::string path;
  cuboid_options options;
  Segmenter segmenter;
  std::optional<Classifier> classifier;
  Look look;  // of the frames that are pushed
};

cuboid_status cuboid_segment(const char* path, const char* const* scans, size_t scan_count,
                             const char* output_path, const cuboid_options* options,
                             char** report) {
  return reporting(
      report, [&] { return cuboid_job(path, options).segment(scans, scan_count, output_path); });
}

cuboid_status cuboid_classify(const char* path, const char* video, const cuboid_options* options,
                              char** report) {
  return reporting(report, [&] {
    return cuboid_job(path, options).loaded_classifier().classify(required(video, "video"));
  });
}

cuboid_status cuboid_job_create(const char* path, const cuboid_options* options, cuboid_job** job) {
  return creating(job, [&] {
    const bool is_held = or_defaults(options).build.memory_files.contains(required(path, "path"));
    if (!is_held && !is_folder(path)) map_file(path);
    return std::make_unique<cuboid_job>(path, options);
  });
}

void cuboid_job_destroy(cuboid_job* job) { delete job; }

cuboid_status cuboid_job_segment(cuboid_job* job, const char* const* scans, size_t scan_count,
                                 const char* output_path, char** report) {
  return reporting(report,
                   [&] { return required(job, "job")->segment(scans, scan_count, output_path); });
}

cuboid_status cuboid_job_classify(cuboid_job* job, const char* video, char** report) {
  return reporting(report, [&] {
    return required(job, "job")->loaded_classifier().classify(required(video, "video"));
  });
}

cuboid_status cuboid_job_classify_each(cuboid_job* job, const char* const* videos,
                                       size_t video_count, char** report) {
  return reporting(report, [&] {
    return required(job, "job")
        ->loaded_classifier()
        .classify_each(texts(videos, video_count, "videos"));
  });
}

cuboid_status cuboid_job_describe_frames(cuboid_job* job, double pixel_aspect,
                                         cuboid_transfer transfer) {
  return guarded([&] {
    if (!(pixel_aspect >= 0.01 && pixel_aspect <= 100))
      fail("the pixel aspect is {}, but must be from 0.01 to 100", pixel_aspect);
    if (static_cast<unsigned>(transfer) > CUBOID_TRANSFER_HLG)
      fail("the argument \"transfer\" is no cuboid_transfer");
    required(job, "job")->look = {pixel_aspect, static_cast<Transfer>(transfer)};
  });
}

cuboid_status cuboid_job_push_frame(cuboid_job* job, const uint8_t* rgb, int32_t width,
                                    int32_t height, int64_t row_bytes, double seconds) {
  return guarded([&] {
    Classifier& classifier = required(job, "job")->loaded_classifier();
    classifier.push({required(rgb, "rgb"), height, width, row_bytes, false, job->look}, seconds);
  });
}

cuboid_status cuboid_job_end_stream(cuboid_job* job) {
  return guarded([&] { required(job, "job")->loaded_classifier().end_stream(); });
}
