#include <nlohmann/json.hpp>
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "builder/selftest/selftest.hpp"

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_selftest(const cuboid_options* options, char** report) {
  return reporting(report, [&] { return self_test(or_defaults(options).build); });
}
