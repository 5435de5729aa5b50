// libcuboid's calls that build and run engines.
#include <nlohmann/json.hpp>
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "builder/builder.hpp"
#include "builder/inspection.hpp"
#include "jobs/video/classify.hpp"
#include "jobs/volume/recipe_files.hpp"

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_engine_open(const char* path, const cuboid_options* options,
                                 cuboid_engine** engine) {
  return creating(engine, [&] {
    return std::make_unique<cuboid_engine>(
        open_engine(required(path, "path"), or_defaults(options).build));
  });
}

cuboid_status cuboid_inspect(const char* path, const cuboid_options* options, char** report) {
  return reporting(report,
                   [&] { return inspect(required(path, "path"), or_defaults(options).build); });
}

cuboid_status cuboid_build(const char* path, const char* engine_path, const cuboid_options* options,
                           char** report) {
  return reporting(report, [&] {
    cuboid_options all = or_defaults(options);
    RecipeDocument recipe = gather_recipe(required(path, "path"), all.segment.recipe);
    add_clip_settings(recipe, all.classify, path, all.build);
    check_label_count(recipe, path, all.build);
    note_score_kind(recipe, path, all.build);
    all.build.recipe = recipe.to_text();
    return build_engine(path, required(engine_path, "engine_path"), all.build);
  });
}

cuboid_status cuboid_run(const char* path, const char* output_path, const cuboid_options* options,
                         char** report) {
  return reporting(report, [&] {
    const cuboid_options all = or_defaults(options);
    return run_files(required(path, "path"), all.inputs, required(output_path, "output_path"),
                     all.build);
  });
}

cuboid_status cuboid_bench(const char* path, const cuboid_options* options, char** report) {
  return reporting(report, [&] {
    const cuboid_options all = or_defaults(options);
    return bench(required(path, "path"), all.inputs, all.bench, all.build);
  });
}
