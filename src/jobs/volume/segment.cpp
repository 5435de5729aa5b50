#include "jobs/volume/segment.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "cpu/parallel.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/volume/folders.hpp"
#include "jobs/volume/preview.hpp"
#include "jobs/volume/sliding.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr int64_t kProgramBytes = 48 << 20;  // code, threads and small buffers

std::future<ScanFiles> start_reading(const Case& files) {
  return std::async(std::launch::async, read_scan, files.scans);
}

void check_paths(const Case& files, const std::string& model) {
  const auto& [logits, preview, prepared] = files.extras;
  check_volume_name(files.output);
  if (!logits.empty()) check_volume_name(logits);
  if (!preview.empty() && !preview.ends_with(".png"))
    fail("the preview \"{}\" must end in .png", preview);
  if (!prepared.empty() && !prepared.ends_with(".npy"))
    fail("the dump \"{}\" must end in .npy", prepared);
  std::vector<std::string> sources = files.scans;
  sources.push_back(model);
  const std::array results = {files.output, logits, preview, prepared};
  for (const std::string& path : results) {
    if (path.empty()) continue;
    if (std::ranges::count(results, path) > 1)
      fail("\"{}\" is named for two results; rename one", path);
    check_output_path(path, sources);
  }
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

Json labels_json(const Tensor& labels, const LabelNames& names,
                 const std::optional<Geometry>& geometry, int threads) {
  const std::vector<int64_t> counts = labels.type() == DType::kU8
                                          ? counts_of<uint8_t>(labels, threads)
                                          : counts_of<uint16_t>(labels, threads);
  std::vector<Json> items;
  for (int label = 0; label < std::ssize(counts); ++label) {
    if (counts[label] == 0) continue;
    const auto voxels = static_cast<double>(counts[label]);
    items.push_back(
        Json::object({{"label", label},
                      {"name", names.contains(label) ? Json(names.at(label)) : Json()},
                      {"voxels", counts[label]},
                      {"ml", geometry ? Json(geometry->voxel_ml() * voxels) : Json()}}));
  }
  return Json::array(items);
}

std::string windows_text(const Recipe& recipe, const Index3& window, const SlidingReport& sliding) {
  const int64_t count = element_count(sliding.windows);
  std::string result = text("{} of {}", count, to_text(window));
  if (count > 1) {
    result += text(", by {}'s rule, overlap {:g}, {} weights",
                   recipe.rule == Rule::kMonai ? "MONAI" : "nnU-Net", recipe.overlap_or_default(),
                   recipe.blend_or_default() == Blending::kGaussian ? "Gaussian" : "constant");
  }
  result += recipe.mirror == std::array<bool, 3>{} ? ", not mirrored" : ", mirrored";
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
  recipe_ = document_.parsed();
  std::vector<WindowNetwork> networks;
  networks.emplace_back(model_, build_options_, recipe_.window);
  for (const std::string& path : options_.ensemble) {
    check_same_preparation(model_, document_, path, options_.recipe);
    networks.emplace_back(path, build_options_, recipe_.window);
  }
  device_ = std::make_unique<VoxelDevice>(build_options_);
  device_->limit_memory(options_.memory_bytes);
  if (device_->is_host()) own_memory_ = device_->reserve(kProgramBytes, "the program");
  const std::optional<int64_t> channels = networks[0].fixed_channels();
  if (const std::optional<Index3> window = networks[0].fixed_window(); window && channels) {
    for (WindowNetwork& network : networks) network.bind(*device_, *channels, *window);
  }
  networks_ = std::move(networks);
}

void Segmenter::bind(int64_t channels, const Index3& window) {
  for (WindowNetwork& network : networks_) {
    network.bind(*device_, channels, window);
    if (network.classes() != networks_[0].classes()) {
      fail("\"{}\" gives {} classes and \"{}\" gives {}, so they cannot be averaged", model_,
           networks_[0].classes(), network.path(), network.classes());
    }
  }
}

Json::Members Segmenter::segment_case(const Case& files, std::future<ScanFiles> reading) {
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
  bind(prepared.voxels.channels, window);
  const WindowNetwork& network = networks_[0];
  std::optional<VolumeFile> logits;
  if (!files.extras.logits.empty()) {
    logits.emplace(files.extras.logits, Extents{network.classes(), kji[0], kji[1], kji[2]},
                   geometry);
  }
  std::optional<Labeller> labeller;
  const auto slide_over = [&](bool are_labels) {
    labeller.emplace(device, prepared, kji, recipe_, network.classes(), are_labels,
                     logits ? &*logits : nullptr);
    return slide(device, prepared.voxels, window, recipe_, networks_, *labeller, reporter);
  };
  const double prepare_ms = stopwatch.lap_ms();
  SlidingReport sliding = slide_over(network.gives_integers());
  if (sliding.mixed_labels) sliding = slide_over(true);
  const Labels labels = labeller->finish();
  const double windows_ms = stopwatch.lap_ms();

  // The labels come last, so that their file shows that the case is finished.
  if (!files.extras.prepared.empty()) {
    write_npy(files.extras.prepared,
              prepared_tensor(device, prepared.voxels, network.channels_last()));
  }
  if (!files.extras.preview.empty()) write_preview(files.extras.preview, shown, labels.values);
  if (logits) logits->commit(device.threads());
  write_volume(files.output, labels.values, geometry, device.threads());

  prepared.applied.emplace_back("windows", windows_text(recipe_, window, sliding));
  if (networks_.size() > 1)
    prepared.applied.emplace_back("models", text("{}, averaged", networks_.size()));
  Json::Members members = placement_json(network.engine());
  members.insert(
      members.end(),
      {{"scans", Json::array_of(files.scans)},
       {"output", files.output},
       {"size", Json::array({kji[2], kji[1], kji[0]})},
       {"layout", network.channels_last() ? "channels-last" : "channels-first"},
       {"applied", steps_json(prepared.applied)},
       {"windows", element_count(sliding.windows)},
       {"runs", sliding.runs},
       {"labelling", labels.rule},
       {"labels", labels_json(labels.values, document_.names, geometry, device.threads())},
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
  const std::vector<Case> cases =
      cases_in(folder, output, options_.extras, networks_[0].fixed_channels() == 1);
  // Reading ahead holds a second scan, for which a limit on the host's memory leaves no room.
  const bool reads_ahead = options_.memory_bytes == 0 || !device_->is_host();
  std::vector<Json> done;
  std::vector<Json> failed;
  std::future<ScanFiles> next;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& files = cases[i];
    build_options_.reporter.note(text("scan {} of {}: {}", i + 1, cases.size(), files.scans[0]));
    std::future<ScanFiles> reading = next.valid() ? std::move(next) : start_reading(files);
    next = reads_ahead && i + 1 < cases.size() ? start_reading(cases[i + 1])
                                               : std::future<ScanFiles>();
    try {
      check_paths(files, model_);
      done.push_back(Json::object(segment_case(files, std::move(reading))));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      build_options_.reporter.warn(text("skipping \"{}\": {}", files.scans[0], error.what()));
      failed.push_back(
          Json::object({{"scans", Json::array_of(files.scans)}, {"error", error.what()}}));
    }
  }
  return Json::object({{"cases", Json::array(done)}, {"failures", Json::array(failed)}});
}

Json Segmenter::segment(const std::vector<std::string>& scans, const std::string& output) {
  if (scans.empty()) fail("no scan is given");
  if (!options_.saved_recipe.empty()) {
    std::vector<std::string> sources = {model_, options_.recipe.plans, options_.recipe.dataset};
    sources.insert(sources.end(), scans.begin(), scans.end());
    check_output_path(options_.saved_recipe, sources);
  }
  Json report;
  if (scans.size() == 1 && is_folder(scans[0])) {
    report = segment_folder(scans[0], output);
  } else {
    const Case files = {scans, output, options_.extras};
    check_paths(files, model_);
    for (const std::string& scan : scans) map_file(scan);  // fails before a long build does
    std::future<ScanFiles> reading = start_reading(files);
    load();
    report = Json::object(segment_case(files, std::move(reading)));
  }
  if (!options_.saved_recipe.empty()) {
    const std::string recipe = document_.to_text();
    write_file(options_.saved_recipe, recipe.empty() ? "{\"format\": 1}\n" : recipe);
  }
  return report;
}

}  // namespace cuboid
