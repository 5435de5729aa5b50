#pragma once

#include <functional>
#include <future>

#include "base/json.hpp"
#include "jobs/volume/folders.hpp"
#include "scans/scan.hpp"

namespace cuboid {

// Writes a case's results, and gives its report. It may run on another thread, during the next
// case.
using WriteCase = std::function<Json()>;
using SegmentCase = std::function<WriteCase(const Case& files, std::future<ScanFiles> reading)>;

std::future<ScanFiles> start_reading(const Case& files);

// Claims the results of one scan. Fails now, before a long build, on what can be seen already.
Case single_case(const std::vector<std::string>& scans, const std::string& output,
                 const FileOptions& options, Outputs& outputs);

// A bad scan does not stop the others. The report has "cases", "kept" and "failures". If it
// `overlaps`, the next scan is read and the last one's results are written while one is segmented.
Json run_batch(const Batch& batch, Outputs& outputs, bool overlaps, const Reporter& reporter,
               const SegmentCase& segment);

}  // namespace cuboid
