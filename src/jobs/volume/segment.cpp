#include "jobs/volume/segment.hpp"

#include <set>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "builder/builder.hpp"
#include "jobs/volume/case_writer.hpp"
#include "jobs/volume/previous_labels.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/task_files.hpp"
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

// Each network would say again which device it is on.
Reporter without_repeated_notes(Reporter reporter) {
  if (!reporter.on_message) return reporter;
  reporter.on_message = [say = reporter.on_message,
                         said = std::make_shared<std::set<std::string>>()](
                            Reporter::Level level, std::string_view message) {
    if (level != Reporter::Level::kNote || said->emplace(message).second) say(level, message);
  };
  return reporter;
}

}  // namespace

Segmenter::Segmenter(std::string model, SegmentOptions options, BuildOptions build_options)
    : model_(std::move(model)),
      options_(std::move(options)),
      build_options_(std::move(build_options)) {}

void Segmenter::load() {
  if (stage_) return;
  own_memory_.reset();
  workshop_ = std::make_unique<Workshop>(Workshop{options_, build_options_});
  workshop_->build_options.reporter = without_repeated_notes(build_options_.reporter);
  // A GPU's driver takes about as long to start as a model to read. Its faults come again below.
  [[maybe_unused]] const auto started =
      std::async(std::launch::async, [options = build_options_]() mutable {
        options.reporter = {};
        return choose_gpu(options);
      });
  workshop_->model = std::make_shared<Model>(model_, workshop_->build_options);
  RecipeDocument document = gather_recipe(*workshop_->model, options_.recipe);
  mention_postprocessing(*workshop_->model, document, options_.recipe, build_options_.reporter);
  auto stage = std::make_unique<Stage>(*workshop_, std::move(document), true);
  workshop_->device = std::make_unique<VoxelDevice>(build_options_);
  VoxelDevice& device = *workshop_->device;
  device.limit_memory(options_.memory_bytes);
  if (device.is_host()) own_memory_ = device.reserve(kProgramBytes, "the program");
  stage->open();
  stage_ = std::move(stage);
}

WriteCase Segmenter::segment_case(const Case& files, std::future<ScanFiles> reading,
                                  AtomicFile* recipe) {
  const VoxelDevice& device = *workshop_->device;
  Stopwatch stopwatch;
  ScanFiles scan = reading.get();
  scan.warn(build_options_.reporter, !stage_->recipe().orient.empty());
  const Index3 kji = scan.kji();
  const auto writer = std::make_shared<CaseWriter>(files, scan, device.threads());
  Requests requests = {writer.get(), !files.extras.prepared.empty()};
  if (!options_.previous_labels.empty()) {
    requests.previous_labels =
        read_previous_labels(options_.previous_labels, files.output, scan, stage_->recipe().reader);
  }
  const Volume measured = asks_for_any(options_.task) ? scan.volumes[0] : Volume{};
  const double read_ms = stopwatch.lap_ms();
  Prediction prediction = stage_->predict(std::move(scan), requests);
  stopwatch.lap_ms();
  for (AtomicFile& file : write_task_files(options_.task, measured, prediction,
                                           stage_->document().names, device.threads()))
    file.commit();

  if (const std::string& format = workshop_->model->format(); format.starts_with("nnU-Net"))
    prediction.applied.insert(prediction.applied.begin(), {"model", format});
  Json members = stage_->description();
  members.update({{"scans", files.scans},
                  {"output", files.output},
                  {"size", Json::array({kji[2], kji[1], kji[0]})},
                  {"applied", steps_json(prediction.applied)},
                  {"windows", prediction.windows},
                  {"runs", prediction.runs},
                  {"labels", nullptr},
                  {"peak_bytes", device.peak_bytes()},
                  {"read_ms", read_ms},
                  {"prepare_ms", prediction.prepare_ms},
                  {"windows_ms", prediction.windows_ms},
                  {"network_ms", prediction.network_ms},
                  {"write_ms", stopwatch.lap_ms()}});
  return [writer, recipe, members, labels = prediction.labels, space = prediction.space,
          names = stage_->names()] {
    Stopwatch writing;
    Json report = members;
    report["labels"] = writer->finish(labels, names, space, recipe);
    report["write_ms"] = members.at("write_ms").get<double>() + writing.lap_ms();
    return report;
  };
}

Json Segmenter::segment_folder(const std::string& folder, const std::string& output) {
  if (asks_for_any(options_.task))
    fail("TotalSegmentator's files are those of one scan, and \"{}\" holds a batch", folder);
  load();
  const Batch batch =
      batch_in(folder, output, options_.files,
               stage_->takes_one_channel() && stage_->recipe().rule != Rule::kNnUnet);
  Outputs outputs = guard(batch.scans());
  // A limit on the host's memory leaves no room for a second case.
  const bool overlaps = options_.memory_bytes == 0 || !workshop_->device->is_host();
  Json report = run_batch(batch, outputs, overlaps, build_options_.reporter,
                          [&](const Case& files, std::future<ScanFiles> reading) {
                            return segment_case(files, std::move(reading), nullptr);
                          });
  if (const auto recipe = report.at("cases").empty() ? nullptr : recipe_file()) recipe->commit();
  return report;
}

Outputs Segmenter::guard(const std::vector<std::string>& scans) const {
  std::vector<std::string> inputs = files_of_scans(scans);
  const RecipeSources& from = options_.recipe;
  inputs.insert(inputs.end(), {model_, from.plans, from.dataset, from.file, from.labels,
                               options_.previous_labels});
  inputs.insert(inputs.end(), options_.ensemble.begin(), options_.ensemble.end());
  Outputs outputs(inputs);
  if (!options_.saved_recipe.empty()) outputs.claim(options_.saved_recipe, kRecipeOutput);
  return outputs;
}

std::unique_ptr<AtomicFile> Segmenter::recipe_file() const {
  if (options_.saved_recipe.empty()) return nullptr;
  RecipeDocument saved = stage_->document();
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
  Case files = single_case(scans, output, options_.files, outputs);
  files.stores_names = options_.task.stores_names;
  std::future<ScanFiles> reading = start_reading(files);
  load();
  claim_task_files(outputs, options_.task, stage_->document().names);
  const std::unique_ptr<AtomicFile> recipe = recipe_file();
  return segment_case(files, std::move(reading), recipe.get())();
}

}  // namespace cuboid
