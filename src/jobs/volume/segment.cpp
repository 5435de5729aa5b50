#include "jobs/volume/segment.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "cpu/parallel.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/volume/folders.hpp"
#include "jobs/volume/preview.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/sliding.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr int64_t kProgramBytes = 48 << 20;  // code, threads and small buffers

std::future<ScanFiles> start_reading(const Case& files) {
  return std::async(std::launch::async, read_scan, files.scans);
}

template <typename T>
std::vector<int64_t> counts_of(const Tensor& labels, int threads) {
  constexpr int64_t kChunk = 1 << 20;
  std::vector<std::vector<int64_t>> counts(threads, std::vector<int64_t>(1 << (8 * sizeof(T))));
  cpu::parallel_for(threads, labels.count(), kChunk, [&](int64_t begin, int64_t end, int thread) {
    for (const T label : std::span(labels.data<T>() + begin, end - begin)) ++counts[thread][label];
  });
  for (int thread = 1; thread < threads; ++thread)
    std::ranges::transform(counts[0], counts[thread], counts[0].begin(), std::plus());
  return counts[0];
}

Json labels_json(const Tensor& labels, const LabelNames& names, const std::optional<Space>& space,
                 int threads) {
  const std::vector<int64_t> counts = labels.type() == DType::kU8
                                          ? counts_of<uint8_t>(labels, threads)
                                          : counts_of<uint16_t>(labels, threads);
  std::vector<Json> items;
  for (int label = 0; label < std::ssize(counts); ++label) {
    if (counts[label] == 0) continue;
    const auto voxels = static_cast<double>(counts[label]);
    items.push_back({{"label", label},
                     {"name", names.contains(label) ? Json(names.at(label)) : Json()},
                     {"voxels", counts[label]},
                     {"ml", space ? Json(space->voxel_ml * voxels) : Json()}});
  }
  return items;
}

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
  labelling_ = labelling_for(networks, recipe_, !options_.extras.logits.empty());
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
  for (const std::string& warning : scan.warnings) reporter.warn(warning);
  for (const WindowNetwork& network : networks_) network.check_channels(scan, reporter);
  const Index3 kji = scan.kji();
  const std::optional<Geometry> geometry = scan.geometry();
  const Volume shown = files.extras.preview.empty() ? Volume{} : scan.volumes[0];

  Prepared prepared = prepare(device, std::move(scan), recipe_, options_.nan_as, reporter);
  const auto shown_memory =
      device.reserve(device.is_host() ? std::ssize(shown.voxels.bytes()) : 0, "the preview");
  for (const WindowNetwork& network : networks_) network.check_values(device, prepared.voxels);
  const Index3 window = networks_[0].window_for(prepared.voxels.extents);
  bind(networks_, prepared.voxels.channels, window);
  const WindowNetwork& network = networks_[0];
  std::optional<VolumeFile> logits;
  if (!files.extras.logits.empty()) {
    logits.emplace(files.extras.logits, DType::kF32,
                   Extents{network.classes(), kji[0], kji[1], kji[2]}, geometry, device.threads());
  }
  Labeller labeller(device, prepared, kji, labelling_, logits ? &*logits : nullptr);
  const double prepare_ms = stopwatch.lap_ms();
  const SlidingReport sliding =
      slide(device, prepared.voxels, window, recipe_, networks_, labeller, reporter);
  const Tensor labels = labeller.finish();
  const double windows_ms = stopwatch.lap_ms();

  std::vector<AtomicFile*> results;
  if (recipe != nullptr) results.push_back(recipe);
  std::optional<AtomicFile> dump;
  std::optional<AtomicFile> preview;
  if (!files.extras.prepared.empty()) {
    results.push_back(&dump.emplace(files.extras.prepared));
    write_npy(*dump, prepared_tensor(device, prepared.voxels, network.channels_last()));
  }
  if (!files.extras.preview.empty()) {
    results.push_back(&preview.emplace(files.extras.preview));
    const std::string png = preview_png(shown, labels);
    preview->write(std::as_bytes(std::span(png)));
  }
  if (logits) results.push_back(&logits->finish());
  // The labels come last, so that their file shows that the case is finished.
  VolumeFile output(files.output, labels.type(), labels.extents(), geometry, device.threads());
  results.push_back(&output.finish(labels));
  for (AtomicFile* file : results) file->stage();
  for (AtomicFile* file : results) file->commit();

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
                  {"labels", labels_json(labels, names_, prepared.space, device.threads())},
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
  const auto [cases, passed_over] =
      batch_in(folder, output, options_.extras,
               networks_[0].fixed_channels() == 1 && recipe_.rule != Rule::kNnUnet);
  std::vector<std::string> scans;
  for (const Case& files : cases) scans.insert(scans.end(), files.scans.begin(), files.scans.end());
  Outputs outputs = guard(scans);
  // Reading ahead holds a second scan, for which a limit on the host's memory leaves no room.
  const bool reads_ahead = options_.memory_bytes == 0 || !device_->is_host();
  std::vector<Json> done;
  std::vector<Json> failed;
  const auto skip = [&](const std::vector<std::string>& paths, const std::string& reason) {
    build_options_.reporter.warn(text("skipping \"{}\": {}", paths[0], reason));
    failed.push_back({{"scans", paths}, {"error", reason}});
  };
  for (const PassedOver& file : passed_over) skip({file.path}, file.reason);
  std::future<ScanFiles> next;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& files = cases[i];
    build_options_.reporter.note(text("scan {} of {}: {}", i + 1, cases.size(), files.scans[0]));
    std::future<ScanFiles> reading = next.valid() ? std::move(next) : start_reading(files);
    next = reads_ahead && i + 1 < cases.size() ? start_reading(cases[i + 1])
                                               : std::future<ScanFiles>();
    try {
      claim_results(outputs, files);
      done.push_back(segment_case(files, std::move(reading), nullptr));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      skip(files.scans, error.what());
    }
  }
  if (const auto recipe = done.empty() ? nullptr : recipe_file()) recipe->commit();
  return {{"cases", done}, {"failures", failed}};
}

Outputs Segmenter::guard(std::vector<std::string> scans) const {
  for (size_t i = scans.size(); i-- > 0;) scans.push_back(other_half(scans[i]));
  const RecipeSources& from = options_.recipe;
  scans.insert(scans.end(), {model_, from.plans, from.dataset, from.file, from.labels});
  scans.insert(scans.end(), options_.ensemble.begin(), options_.ensemble.end());
  Outputs outputs(scans);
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
  if (scans.size() == 1 && is_folder(scans[0])) return segment_folder(scans[0], output);
  const Case files = {scans, output, options_.extras};
  Outputs outputs = guard(scans);
  claim_results(outputs, files);
  for (const std::string& scan : scans) map_file(scan);  // fails before a long build does
  std::future<ScanFiles> reading = start_reading(files);
  load();
  return segment_case(files, std::move(reading), recipe_file().get());
}

}  // namespace cuboid
