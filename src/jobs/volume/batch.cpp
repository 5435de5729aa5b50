#include "jobs/volume/batch.hpp"

#include <nlohmann/json.hpp>
#include "base/error.hpp"

namespace cuboid {

std::future<ScanFiles> start_reading(const Case& files) {
  return std::async(std::launch::async, read_scan, files.scans);
}

Case single_case(const std::vector<std::string>& scans, const std::string& output,
                 const FileOptions& options, Outputs& outputs) {
  Case files = {scans, output, options.extras};
  claim_results(outputs, files);
  for (const std::string& scan : scans) map_file(scan);
  return files;
}

Json run_batch(const Batch& batch, Outputs& outputs, bool reads_ahead, const Reporter& reporter,
               const SegmentCase& segment) {
  const std::vector<Case>& cases = batch.cases;
  std::vector<Json> done;
  std::vector<Json> failed;
  const auto skip = [&](const std::vector<std::string>& paths, const std::string& reason) {
    reporter.warn(text("skipping \"{}\": {}", paths[0], reason));
    failed.push_back({{"scans", paths}, {"error", reason}});
  };
  for (const PassedOver& file : batch.passed_over) skip({file.path}, file.reason);
  std::future<ScanFiles> next;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& files = cases[i];
    reporter.note(text("scan {} of {}: {}", i + 1, cases.size(), files.scans[0]));
    std::future<ScanFiles> reading = next.valid() ? std::move(next) : start_reading(files);
    next = reads_ahead && i + 1 < cases.size() ? start_reading(cases[i + 1])
                                               : std::future<ScanFiles>();
    try {
      claim_results(outputs, files);
      done.push_back(segment(files, std::move(reading)));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      skip(files.scans, error.what());
    }
  }
  return {{"cases", done}, {"failures", failed}};
}

}  // namespace cuboid
