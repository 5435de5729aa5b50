// The C API's calls that examine a model, or write it in another form.
#include <nlohmann/json.hpp>
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "builder/inspection.hpp"
#include "jobs/models/compare.hpp"
#include "jobs/models/export.hpp"

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_check(const char* path, const cuboid_options* options, char** report) {
  return reporting(report, [&] {
    const cuboid_options all = or_defaults(options);
    if (all.model.for_triton)
      fail("check is for a version of TensorRT; Triton serves whatever cuboid runs");
    if (all.model.target == exporter::Target::kStandard)
      return check_model(required(path, "path"), all.build);
    return check_for_tensorrt(required(path, "path"), all.model.target, all.build);
  });
}

cuboid_status cuboid_compare(const char* path, const cuboid_options* options, char** report) {
  return reporting(report, [&] {
    const cuboid_options all = or_defaults(options);
    return compare(required(path, "path"), all.inputs, all.model, all.build);
  });
}

cuboid_status cuboid_export(const char* path, const char* output_path,
                            const cuboid_options* options, char** report) {
  return reporting(report, [&] {
    const cuboid_options all = or_defaults(options);
    required(path, "path");
    required(output_path, "output_path");
    return all.model.for_triton ? export_for_triton(path, output_path, all.build)
                                : export_model(path, all.inputs, output_path, all.model, all.build);
  });
}
