// The C API's calls for scans.
#include "api/boundary.hpp"
#include "api/options.hpp"

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_segment(const char* path, const char* const* scans, size_t scan_count,
                             const char* output_path, const cuboid_options* options,
                             char** report) {
  return reporting(report, [&] {
    std::vector<std::string> scan_paths;
    for (const char* scan : required(scans, scan_count, "scans")) {
      scan_paths.emplace_back(required(scan, "scans"));
    }
    const cuboid_options all = or_defaults(options);
    return segment(required(path, "path"), scan_paths, required(output_path, "output_path"),
                   all.segment, all.build);
  });
}
