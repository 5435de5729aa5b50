// libcuboid's calls that build and run engines.
#include <nlohmann/json.hpp>
#include "api/boundary.hpp"
#include "api/options.hpp"
#include "builder/builder.hpp"
#include "builder/inspection.hpp"
#include "jobs/calibration/calibration.hpp"
#include "jobs/video/classify.hpp"
#include "jobs/volume/recipe_files.hpp"

using namespace cuboid;
using namespace cuboid::api;

namespace {

void add_recipe(cuboid_options& all, Model& model) {
  RecipeDocument recipe = gather_recipe(model, all.segment.recipe);
  mention_postprocessing(model, recipe, all.segment.recipe, all.build.reporter);
  add_clip_settings(recipe, all.classify, model);
  check_label_count(recipe, model);
  if (all.build.strip) note_score_kinds(recipe, model);
  all.build.recipe = recipe.to_text();
}

Json with_calibration(Json report, const Json& calibration) {
  if (!calibration.is_null()) report["calibration"] = calibration;
  return report;
}

}  // namespace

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
    Model model(required(path, "path"), all.build);
    add_recipe(all, model);
    const Json calibration = calibrate_for_build(model, required(engine_path, "engine_path"),
                                                 all.segment, all.classify, all.build);
    return with_calibration(build_engine(model, engine_path, all.build), calibration);
  });
}

cuboid_status cuboid_build_to_memory(const char* path, const cuboid_options* options, char** data,
                                     size_t* size, char** report) {
  std::unique_ptr<char, void (*)(char*)> memory(nullptr, cuboid_free);
  size_t written = 0;
  const cuboid_status status = reporting(report, [&] {
    *required(data, "data") = nullptr;
    *required(size, "size") = 0;
    cuboid_options all = or_defaults(options);
    Model model(required(path, "path"), all.build);
    add_recipe(all, model);
    const Json calibration = calibrate_for_build(model, "", all.segment, all.classify, all.build);
    const EngineFile file = build_engine(model, all.build);
    write_engine_file(
        file, [&](size_t bytes) { memory.reset(allocated_for_caller(bytes)); },
        [&](std::span<const std::byte> bytes) {
          std::ranges::copy(bytes, reinterpret_cast<std::byte*>(memory.get()) + written);
          written += bytes.size();
        });
    return with_calibration(engine_file_json(file), calibration);
  });
  if (status == CUBOID_OK) {
    *data = memory.release();
    *size = written;
  }
  return status;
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
    cuboid_options all = or_defaults(options);
    if (Uncalibrated& choice = all.build.calibration.uncalibrated; choice == Uncalibrated::kRefuse)
      choice = Uncalibrated::kTiming;
    return bench(required(path, "path"), all.inputs, all.bench, all.build);
  });
}
