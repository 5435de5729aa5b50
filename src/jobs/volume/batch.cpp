#include "jobs/volume/batch.hpp"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "jobs/volume/volume_table.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

// Of a file, or of the newest thing in a folder. The earliest of times if it is not there.
fs::file_time_type time_of(const std::string& path) {
  std::error_code error;
  fs::file_time_type newest = fs::last_write_time(path, error);
  for (fs::recursive_directory_iterator entry(path, error), end; entry != end;
       entry.increment(error))
    newest = std::max(newest, entry->last_write_time(error));
  return newest;
}

// All that is asked for is there, and is not older than the scan.
bool is_finished(const Case& files) {
  const auto& [logits, probabilities, preview, prepared, masks] = files.extras;
  fs::file_time_type scanned = fs::file_time_type::min();
  for (const std::string& path : files_of_scans(files.scans))
    scanned = std::max(scanned, time_of(path));
  const auto is_there = [&](const std::string& path) {
    std::error_code error;
    return path.empty() || (!fs::is_empty(path, error) && !error && time_of(path) >= scanned);
  };
  try {
    return std::ranges::all_of(
               std::array{files.output, logits, probabilities, preview, prepared, masks},
               is_there) &&
           label_ending(files.output).format->is_label_map(map_file(files.output));
  } catch (const Error&) {
    return false;
  }
}

class Run {
 public:
  Run(const Batch& batch, Outputs& outputs, const Reporter& reporter)
      : batch_(batch), outputs_(outputs), reporter_(reporter) {
    if (!batch.volumes.empty()) VolumeTable::claim(outputs, batch.volumes);
    for (const PassedOver& file : batch.passed_over) skip({file.path}, file.reason);
  }

  // Keeps the others.
  std::vector<Case> unfinished_cases() {
    if (!batch_.resume) return batch_.cases;
    const VolumeTable older = VolumeTable::read(batch_.volumes);
    const auto has_rows = [&](const Case& files) {
      return batch_.volumes.empty() ||
             (time_of(batch_.volumes) >= time_of(files.output) && table_.copy(files.output, older));
    };
    std::vector<Case> cases;
    for (const Case& files : batch_.cases) {
      if (is_finished(files) && has_rows(files)) {
        attempt(files, [&] {
          claim_results(outputs_, files);
          kept_.push_back({{"scans", files.scans}, {"output", files.output}});
        });
      } else {
        cases.push_back(files);
      }
    }
    return cases;
  }

  void segment(const Case& files, const std::function<WriteCase()>& work, std::launch writing) {
    WriteCase write;
    attempt(files, [&] {
      claim_results(outputs_, files);
      write = work();
    });
    finish_writing();
    if (!write) return;
    written_ = &files;
    write_ = std::move(write);
    writing_ = std::async(writing, std::cref(write_));
  }

  void finish_writing() {
    if (!writing_.valid()) return;
    const size_t before = done_.size();
    attempt(*written_, [&] { done_.push_back(writing_.get()); });
    write_ = nullptr;
    if (batch_.volumes.empty() || done_.size() == before) return;
    // After each case, so that a run that is stopped leaves the rows of those that it finished.
    table_.set(written_->output, done_.back().at("labels"));
    write_file(batch_.volumes, table_.to_text());
  }

  Json report() const { return {{"cases", done_}, {"kept", kept_}, {"failures", failed_}}; }

 private:
  void skip(const std::vector<std::string>& paths, const std::string& reason) {
    reporter_.warn(text("skipping \"{}\": {}", paths[0], reason));
    failed_.push_back({{"scans", paths}, {"error", reason}});
  }

  void attempt(const Case& files, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      finish_writing();  // of an earlier case
      if (error.kind() == ErrorKind::kCancelled) throw;
      skip(files.scans, error.what());
    }
  }

  const Batch& batch_;
  Outputs& outputs_;
  const Reporter& reporter_;
  VolumeTable table_;
  std::vector<Json> done_;
  std::vector<Json> kept_;
  std::vector<Json> failed_;
  const Case* written_ = nullptr;
  WriteCase write_;  // dropped on this thread, since the voxels' device counts what it holds
  std::future<Json> writing_;
};

}  // namespace

std::future<ScanFiles> start_reading(const Case& files) {
  return std::async(std::launch::async, read_scan, files.scans, files.series, files.threads);
}

Case single_case(const std::vector<std::string>& scans, const std::string& output,
                 const FileOptions& options, Outputs& outputs) {
  const BatchOptions& batch = options.batch;
  if (batch.resume || batch.parts > 1 || !batch.labels_ending.empty() ||
      !batch.scores_ending.empty())
    fail(
        "--resume, --part, --output-ending and --scores-ending are for a folder of scans; drop "
        "them");
  Case files = {scans, output, options.extras, options.volumes, options.series, options.threads};
  claim_results(outputs, files);
  for (const std::string& scan : scans) {
    if (!is_folder(scan)) map_file(scan);
  }
  return files;
}

Json run_batch(const Batch& batch, Outputs& outputs, bool overlaps, const Reporter& reporter,
               const SegmentCase& segment) {
  Run run(batch, outputs, reporter);
  const std::vector<Case> cases = run.unfinished_cases();
  std::future<ScanFiles> next;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& files = cases[i];
    reporter.note(text("scan {} of {}: {}", i + 1, cases.size(), files.scans[0]));
    std::future<ScanFiles> reading = next.valid() ? std::move(next) : start_reading(files);
    next =
        overlaps && i + 1 < cases.size() ? start_reading(cases[i + 1]) : std::future<ScanFiles>();
    run.segment(
        files, [&] { return segment(files, std::move(reading)); },
        overlaps ? std::launch::async : std::launch::deferred);
    if (!overlaps) run.finish_writing();
  }
  run.finish_writing();
  return run.report();
}

}  // namespace cuboid
