#include "jobs/volume/segment.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "jobs/volume/batch.hpp"
#include "jobs/volume/case_writer.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/sliding.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr int64_t kProgramBytes = 48 << 20;  // code, threads and small buffers

constexpr OutputKind kRecipeOutput = {
    "a recipe", [](const Bytes& content) {
      constexpr size_t kMostBytes = 16 << 20;
      const RecipeDocument document =
          parse_recipe(std::string(content.chars().substr(0, kMostBytes)));
      recipe_of(document.scan);
      return content.chars().find("\"format\"") != std::string_view::npos;
    }};

std::string windows_text(const Recipe& recipe, const Index3& window, const SlidingReport& sliding) {
  const int64_t count = element_count(sliding.windows);
  std::string result = text("{} of {}", count, to_text(window));
  if (count > 1) {
    result += text(", by {}'s rule, overlap {:g}, {} weights",
                   recipe.rule == Rule::kMonai ? "MONAI" : "nnU-Net", recipe.overlap_or_default(),
                   recipe.blend_or_default() == Blending::kGaussian ? "Gaussian" : "constant");
  }
  result += recipe.mirrored() == std::array<bool, 3>{} ? ", not mirrored" : ", mirrored";
  if (sliding.runs != count) result += text("; {} runs", sliding.runs);
  if (sliding.tiles > 1) result += text(", in {} tiles to fit the memory", sliding.tiles);
  return result;
}

// As the model would take it whole.
Tensor prepared_tensor(VoxelDevice& device, const Grid& voxels, bool channels_last) {
  const auto [depth, height, width] = voxels.extents;
  const Grid packed = device.allocate(DType::kF32, voxels.channels, voxels.extents, "the dump");
  device.copy(voxels, Grid::dense(packed.memory, DType::kF32, voxels.channels, voxels.extents,
                                  channels_last));
  Extents extents = {1, depth, height, width};
  extents.insert(channels_last ? extents.end() : extents.begin() + 1, voxels.channels);
  return device.download(packed).reshaped(extents);
}

}  // namespace

Segmenter::Segmenter(std::string model, SegmentOptions options, BuildOptions build_options)
    : model_(std::move(model)),
      options_(std::move(options)),
      build_options_(std::move(build_options)) {}

void Segmenter::load() {
  if (!networks_.empty()) return;
  document_ = gather_recipe(model_, options_.recipe);
  std::vector<WindowNetwork> networks;
  // A model that cannot segment is told so before it is asked for a recipe.
  networks.emplace_back(model_, build_options_, recipe_of(document_.scan).window);
  recipe_ = complete_recipe(document_);
  // What the first engine says of its own scores says nothing of the others'.
  if (!options_.ensemble.empty() && !options_.recipe.flags.contains("scores") &&
      options_.recipe.file.empty())
    recipe_.scores = ScoreKind::kUnknown;
  recipe_.mirrored();  // fails before a long build does
  for (const std::string& path : options_.ensemble) {
    check_same_preparation(model_, document_, path, options_.recipe);
    networks.emplace_back(path, build_options_, recipe_.window);
  }
  device_ = std::make_unique<VoxelDevice>(build_options_);
  device_->limit_memory(options_.memory_bytes);
  if (device_->is_host()) own_memory_ = device_->reserve(kProgramBytes, "the program");
  const std::optional<int64_t> channels = networks[0].fixed_channels();
  if (const std::optional<Index3> window = networks[0].fixed_window(); window && channels) {
    bind(networks, *channels, *window);
  }
  networks_ = std::move(networks);
}

void Segmenter::bind(std::span<WindowNetwork> networks, int64_t channels, const Index3& window) {
  for (WindowNetwork& network : networks) {
    network.bind(*device_, channels, window);
    if (network.classes() != networks[0].classes()) {
      fail("\"{}\" gives {} classes and \"{}\" gives {}, so they cannot be averaged", model_,
           networks[0].classes(), network.path(), network.classes());
    }
  }
  labelling_ = labelling_for(networks, recipe_, options_.files.extras.has_scores());
  try {
    names_ = document_.names_may_be_partial ? document_.names
                                            : checked_names(document_.names, labelling_);
  } catch (const Error& error) {
    const RecipeSources& from = options_.recipe;
    const std::array sources = {from.labels, from.file, from.dataset, from.plans, model_};
    fail("the labels of \"{}\" do not fit \"{}\": {}",
         *std::ranges::find_if_not(sources, &std::string::empty), model_, error.what());
  }
}

Json Segmenter::segment_case(const Case& files, std::future<ScanFiles> reading,
                             AtomicFile* recipe) {
  const Reporter& reporter = build_options_.reporter;
  VoxelDevice& device = *device_;
  Stopwatch stopwatch;
  ScanFiles scan = reading.get();
  const double read_ms = stopwatch.lap_ms();
  scan.warn(reporter, !recipe_.orient.empty());
  for (const WindowNetwork& network : networks_) network.check_channels(scan, reporter);
  const Index3 kji = scan.kji();
  CaseWriter writer(files, scan, device.threads());

  Prepared prepared = prepare(device, std::move(scan), recipe_, options_.nan_as, reporter);
  const auto shown_memory =
      device.reserve(device.is_host() ? writer.held_bytes() : 0, "the preview");
  for (const WindowNetwork& network : networks_) network.check_values(device, prepared.voxels);
  const Index3 window = networks_[0].window_for(prepared.voxels.extents);
  bind(networks_, prepared.voxels.channels, window);
  const WindowNetwork& network = networks_[0];
  Labeller labeller(device, prepared, kji, labelling_, writer.scores(labelling_));
  const double prepare_ms = stopwatch.lap_ms();
  const SlidingReport sliding =
      slide(device, prepared.voxels, window, recipe_, networks_, labeller, reporter);
  const Tensor labels = labeller.finish();
  const double windows_ms = stopwatch.lap_ms();

  if (!files.extras.prepared.empty())
    writer.dump(prepared_tensor(device, prepared.voxels, network.channels_last()));
  const Json found = writer.finish(labels, names_, prepared.space, recipe);

  prepared.applied.emplace_back("windows", windows_text(recipe_, window, sliding));
  if (networks_.size() > 1)
    prepared.applied.emplace_back("models", text("{}, averaged", networks_.size()));
  Json members = placement_json(network.engine());
  members.update({{"scans", files.scans},
                  {"output", files.output},
                  {"size", Json::array({kji[2], kji[1], kji[0]})},
                  {"layout", network.channels_last() ? "channels-last" : "channels-first"},
                  {"applied", steps_json(prepared.applied)},
                  {"windows", element_count(sliding.windows)},
                  {"runs", sliding.runs},
                  {"labelling", labelling_.rule},
                  {"labels", found},
                  {"peak_bytes", device.peak_bytes()},
                  {"read_ms", read_ms},
                  {"prepare_ms", prepare_ms},
                  {"windows_ms", windows_ms},
                  {"network_ms", sliding.network_ms},
                  {"write_ms", stopwatch.lap_ms()}});
  return members;
}

Json Segmenter::segment_folder(const std::string& folder, const std::string& output) {
  load();
  const Batch batch = batch_in(folder, output, options_.files,
                               networks_[0].fixed_channels() == 1 && recipe_.rule != Rule::kNnUnet);
  Outputs outputs = guard(batch.scans());
  // Reading ahead holds a second scan, for which a limit on the host's memory leaves no room.
  const bool reads_ahead = options_.memory_bytes == 0 || !device_->is_host();
  Json report = run_batch(batch, outputs, reads_ahead, build_options_.reporter,
                          [&](const Case& files, std::future<ScanFiles> reading) {
                            return segment_case(files, std::move(reading), nullptr);
                          });
  if (const auto recipe = report.at("cases").empty() ? nullptr : recipe_file()) recipe->commit();
  return report;
}

Outputs Segmenter::guard(const std::vector<std::string>& scans) const {
  std::vector<std::string> inputs = files_of_scans(scans);
  const RecipeSources& from = options_.recipe;
  inputs.insert(inputs.end(), {model_, from.plans, from.dataset, from.file, from.labels});
  inputs.insert(inputs.end(), options_.ensemble.begin(), options_.ensemble.end());
  Outputs outputs(inputs);
  if (!options_.saved_recipe.empty()) outputs.claim(options_.saved_recipe, kRecipeOutput);
  return outputs;
}

std::unique_ptr<AtomicFile> Segmenter::recipe_file() const {
  if (options_.saved_recipe.empty()) return nullptr;
  RecipeDocument saved = document_;
  saved.clip.clear();
  const std::string content = saved.to_text();
  auto file = std::make_unique<AtomicFile>(options_.saved_recipe);
  file->write(std::as_bytes(std::span(content)));
  return file;
}

Json Segmenter::segment(const std::vector<std::string>& scans, const std::string& output) {
  if (scans.empty()) fail("no scan is given");
  if (is_batch(scans, output)) return segment_folder(scans[0], output);
  Outputs outputs = guard(scans);
  const Case files = single_case(scans, output, options_.files, outputs);
  std::future<ScanFiles> reading = start_reading(files);
  load();
  return segment_case(files, std::move(reading), recipe_file().get());
}

}  // namespace cuboid
