#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/json.hpp"
#include "jobs/volume/batch.hpp"
#include "jobs/volume/options.hpp"
#include "jobs/volume/results.hpp"
#include "jobs/volume/stage.hpp"

namespace cuboid {

// Turns scans into label maps, and keeps its engines loaded between them.
class Segmenter {
 public:
  Segmenter(std::string model, SegmentOptions options, BuildOptions build_options);

  // `scans` are the channels of one scan, or a single folder, for which `output` is a folder too.
  Json segment(const std::vector<std::string>& scans, const std::string& output);

 private:
  void load();
  Outputs guard(const std::vector<std::string>& scans) const;
  // `recipe` is committed with the results, and may be null.
  WriteCase segment_case(const Case& files, std::future<ScanFiles> reading, AtomicFile* recipe);
  Json segment_folder(const std::string& folder, const std::string& output);
  std::unique_ptr<AtomicFile> recipe_file() const;

  std::string model_;
  SegmentOptions options_;
  BuildOptions build_options_;
  std::unique_ptr<Workshop> workshop_;
  std::shared_ptr<void> own_memory_;
  std::unique_ptr<Stage> stage_;
};

}  // namespace cuboid
