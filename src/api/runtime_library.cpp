// What libcuboid_runtime has in place of full_library.cpp.
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "builder/loader.hpp"

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_engine_open(const char* path, const cuboid_options* options,
                                 cuboid_engine** engine) {
  return creating(engine, [&] {
    return std::make_unique<cuboid_engine>(
        load_engine(required(path, "path"), or_defaults(options).build));
  });
}
