// The C API's calls that judge and rewrite a model.
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "builder/inspection.hpp"

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_check(const char* path, const cuboid_options* options, char** report) {
  return reporting(report,
                   [&] { return check_model(required(path, "path"), or_defaults(options).build); });
}
