#include "jobs/calibration/calibration.hpp"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/files.hpp"
#include "builder/calibration/sites.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/calibration/arrays.hpp"
#include "jobs/calibration/clips.hpp"
#include "jobs/volume/calibration_windows.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "recipes/score_kind.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostSamples = 1024;
constexpr OutputKind kCacheOutput = {"a calibration cache", [](const Bytes& content) {
                                       return content.chars().starts_with("TRT-");
                                     }};

bool is_array_file(const fs::path& path) {
  const std::string ending = lower_case(path.extension().string());
  return (ending == ".npy" || ending == ".npz") && !path.filename().string().starts_with('.');
}

// Empty if the data is of another kind.
std::vector<std::string> array_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  const std::string* other = nullptr;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::exists(path, error))
      fail(ErrorKind::kIo, "the calibration data \"{}\" is not there", path);
    const auto before = std::ssize(files);
    for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
      if (is_array_file(entry.path())) files.push_back(entry.path());
    }
    if (!is_folder(path) && is_array_file(path)) files.push_back(path);
    std::sort(files.begin() + before, files.end());
    if (std::ssize(files) == before) other = &path;
  }
  if (!files.empty() && other != nullptr)
    fail("the calibration data \"{}\" is arrays, but \"{}\" is not; give one kind", files[0],
         *other);
  return files;
}

calibration::Data array_data(const std::vector<std::string>& files, const Graph& graph,
                             const Reporter& reporter) {
  std::vector<calibration::Sample> samples;
  for (const std::string& file : calibration::spread_over(files, kMostSamples)) {
    // The first file's notes, such as of a conversion, would be those of all.
    for (calibration::Sample& sample :
         samples_in(file, graph, samples.empty() ? reporter : Reporter{}))
      samples.push_back(std::move(sample));
  }
  if (std::max(files.size(), samples.size()) > kMostSamples)
    reporter.note(text("calibrating on {} of the samples", kMostSamples));
  return {.cases = {calibration::spread_over(samples, kMostSamples)}};
}

std::vector<calibration::Data> gather(Model& model, const Graph& graph, const SegmentOptions& scans,
                                      const ClassifyOptions& videos, BuildOptions options) {
  const std::vector<std::string> paths = std::exchange(options.calibration, {}).data;
  options.precision.reset();
  options.targets.clear();
  options.tune = false;
  const RecipeDocument recipe = gather_recipe(model, scans.recipe);
  const Signature& signature = graph.signature();
  const bool segments =
      !recipe.parts.empty() || signature.outputs[0].type.rank() > 3 ||
      (signature.outputs[0].type.rank() == 3 && signature.inputs[0].type.rank() == 4);
  std::vector<std::string> files = array_files(paths);
  // Under a recipe for scans, an array with no batch axis is a scan, which is yet to be prepared.
  if (!files.empty() && segments && !recipe.scan.empty() && files[0].ends_with(".npy") &&
      read_arrays(files[0])[0].value.rank() < signature.inputs[0].type.rank())
    files.clear();
  if (files.empty() && segments) return calibration_windows(model.path(), paths, scans, options);
  if (model.network_count() > 1)
    fail("\"{}\" holds {} networks, which only scans can calibrate", model.path(),
         model.network_count());
  calibration::Data data = files.empty()
                               ? calibration_clips(model.path(), paths, recipe, videos, options)
                               : array_data(files, graph, options.reporter);
  const auto said = recipe.scan.find("scores");
  data.gives_probabilities = said != recipe.scan.end()
                                 ? said->second == "probabilities"
                                 : score_kind(graph) == ScoreKind::kProbabilities;
  return {std::move(data)};
}

}  // namespace

Json calibrate_for_build(Model& model, const std::string& engine_path, const SegmentOptions& scans,
                         const ClassifyOptions& videos, BuildOptions& options) {
  CalibrationOptions& asked = options.calibration;
  if (asked.data.empty() && asked.cache.empty()) return {};
  if (options.precision != Precision::kInt8)
    fail("calibration is for the precision int8, not {}; drop one of them",
         name_of(options.precision.value_or(Precision::kFp32)));
  // The build says why a model has no graph, or no outputs.
  const std::optional<Graph> graph = model.graph();
  if (!graph || graph->outputs().empty() || graph->inputs().empty()) return {};
  if (calibration::is_quantised(*graph)) {
    options.reporter.warn(
        text("\"{}\" has scales of its own, so it is not calibrated", model.path()));
    return {};
  }
  if (asked.data.empty()) return {};
  if (graph->signature().state_count > 0) {
    fail(ErrorKind::kUnsupported,
         "\"{}\" keeps states, so single samples cannot calibrate it; calibrate it without --state "
         "or --stream, with a --calibration-cache, and give only that cache here",
         model.path());
  }
  if (asked.tolerance && (*asked.tolerance <= 0 || *asked.tolerance > 1))
    fail("the tolerance is {}, but must be above 0 and at most 1, such as 0.01", *asked.tolerance);

  std::vector<std::string> inputs = asked.data;
  inputs.insert(inputs.end(), {model.path(), options.weights});
  Outputs outputs(inputs);
  if (!engine_path.empty()) {
    outputs.claim(engine_path, kEngineOutput);
    check_engine_name(engine_path);
  }
  const bool writes_cache = !asked.cache.empty() && !calibration::has_cache(asked.cache);
  if (writes_cache) outputs.claim(asked.cache, kCacheOutput);

  const calibration::Outcome outcome =
      calibration::calibrate(model, gather(model, *graph, scans, videos, options), options);
  if (writes_cache)
    write_file(asked.cache, calibration::cache_text(outcome.scales, outcome.method));
  // A network in which no layer is left in INT8 gets no scales from elsewhere.
  asked.cache.clear();
  asked.uncalibrated = Uncalibrated::kFp16;
  return outcome.reports;
}

}  // namespace cuboid
