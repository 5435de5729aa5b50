// The C API's calls for scans and videos.
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "base/files.hpp"
#include "jobs/video/classify.hpp"
#include "jobs/volume/segment.hpp"

using namespace cuboid;
using namespace cuboid::api;

struct cuboid_job {
  cuboid_job(const char* model, const cuboid_options* given)
      : path(required(model, "path")),
        options(or_defaults(given)),
        segmenter(path, options.segment, options.build) {}

  Json segment(const char* const* scans, size_t scan_count, const char* output_path) {
    std::vector<std::string> paths;
    for (const char* scan : required(scans, scan_count, "scans"))
      paths.emplace_back(required(scan, "scans"));
    return segmenter.segment(paths, required(output_path, "output_path"));
  }

  Classifier& loaded_classifier() {
    return classifier ? *classifier : classifier.emplace(path, options.classify, options.build);
  }

  std::string path;
  cuboid_options options;
  Segmenter segmenter;
  std::optional<Classifier> classifier;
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
    if (!is_folder(required(path, "path"))) map_file(path);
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

cuboid_status cuboid_job_push_frame(cuboid_job* job, const uint8_t* rgb, int32_t width,
                                    int32_t height, int64_t row_bytes, double seconds) {
  return guarded([&] {
    required(job, "job")
        ->loaded_classifier()
        .push({required(rgb, "rgb"), height, width, row_bytes}, seconds);
  });
}

cuboid_status cuboid_job_end_stream(cuboid_job* job) {
  return guarded([&] { required(job, "job")->loaded_classifier().end_stream(); });
}
