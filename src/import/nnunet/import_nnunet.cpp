#include "import/nnunet/import_nnunet.hpp"

#include <filesystem>
#include <future>

#include "base/files.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/ports.hpp"
#include "import/file_kind.hpp"
#include "import/nnunet/plans.hpp"
#include "import/nnunet/results.hpp"
#include "import/nnunet/trainers.hpp"
#include "import/nnunet/unet.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid::importer::nnunet {
namespace {

using nlohmann::json;
using pytorch::Checkpoint;

constexpr const char* kInput = "scan";
constexpr const char* kOutput = "logits";
constexpr size_t kMostNetworks = 32;

json stored(const Checkpoint& checkpoint, std::initializer_list<const char*> keys) {
  const pytorch::Object* object = &checkpoint.root();
  for (const char* key : keys) object = object != nullptr ? object->find(key) : nullptr;
  return object != nullptr ? pytorch::to_json(*object) : json();
}

// What a checkpoint says of how it was trained.
struct Training {
  std::string trainer;
  std::string configuration;
  std::string mirrors;  // as --allowed-mirrors takes them
};

Training training_of(const Checkpoint& checkpoint) {
  const json trainer = stored(checkpoint, {"trainer_name"});
  const json configuration = stored(checkpoint, {"init_args", "configuration"});
  if (!trainer.is_string() || !configuration.is_string() || word(configuration).empty())
    fail("it does not name its trainer and its configuration, so nnU-Net 2 did not write it");
  std::vector<std::string> axes;
  for (const json& axis : stored(checkpoint, {"inference_allowed_mirroring_axes"})) {
    if (!axis.is_number_integer() || axis < 0 || axis > 2)
      fail("it mirrors the axis {}", axis.dump());
    axes.push_back(axis.dump());
  }
  return {word(trainer), word(configuration), axes.empty() ? "false" : join(axes, ",")};
}

// As in nnU-Net, the files beside the folds come first. A checkpoint holds copies of them.
Plans plans_of(const std::string& folder, const Checkpoint& checkpoint,
               const std::string& configuration) {
  const auto document = [&](const char* name, const char* what, const char* key) {
    const std::filesystem::path file = std::filesystem::path(folder) / name;
    if (std::error_code ignored; !folder.empty() && std::filesystem::exists(file, ignored))
      return Document::read(file, what);
    return Document{text("the checkpoint's copy of {}", name),
                    stored(checkpoint, {"init_args", key})};
  };
  return {document("plans.json", "plans", "plans"),
          document("dataset.json", "data set", "dataset_json"), configuration};
}

// One results folder, with all its folds.
class Stage {
 public:
  Stage(const std::string& path, const ImportOptions& options)
      : options_(options), results_(find_results(path, options.nnunet, options.reporter)) {
    for (const Fold& fold : results_.folds) {
      options.reporter.progress("reading", 0, 0);  // a chance to cancel
      const Bytes content = map_file(fold.checkpoint, options.memory_files);
      add_fold(fold, content);
    }
    builder_.set_origin(kOutput, "Mean");
    const auto share = 1 / static_cast<double>(results_.folds.size());
    const Value mean = map(*sum_, [&](Scalar sum) { return sum * share; });
    builder_.graph().add_output(kOutput, to_channels_first(mean).id());
  }

  Graph take_graph() { return without_dead_nodes(builder_.graph()); }

  RecipeDocument recipe() const {
    RecipeDocument document = plans_->recipe();
    document.scan["mirror"] = "true";
    document.scan["allowed-mirrors"] = training_.mirrors;
    return document;
  }

  std::string previous_folder() const {
    const std::string previous = plans_->previous_stage();
    if (previous.empty() || options_.nnunet.skips_previous_stage) return "";
    return previous_stage_folder(results_, training_.configuration, previous);
  }

  std::string to_text() const {
    std::vector<std::string> names;
    for (const Fold& fold : results_.folds) names.push_back(fold.name);
    if (names[0].empty()) return training_.configuration;
    return text("{}, fold{} {}", training_.configuration, names.size() > 1 ? "s" : "",
                join(names, ", "));
  }

 private:
  void add_fold(const Fold& fold, const Bytes& content) {
    const auto in_checkpoint = [&](const auto& work) {
      try {
        work();
      } catch (const Error& error) {
        if (fold.name.empty()) throw;
        fail(error.kind(), "the checkpoint \"{}\": {}", fold.checkpoint, error.what());
      }
    };
    std::optional<Checkpoint> checkpoint;
    Training training;
    in_checkpoint([&] {
      check_is_checkpoint(content);
      training = training_of(checkpoint.emplace(content));
      if (plans_ && training.configuration != training_.configuration) {
        fail("it is of {}, and the first fold of {}; choose with --folds", training.configuration,
             training_.configuration);
      }
    });
    if (!plans_) start(training, *checkpoint);
    in_checkpoint([&] {
      const Value logits = fitted_unet(fold, *checkpoint, training.trainer);
      builder_.set_origin(kOutput, "Mean");
      sum_ = sum_ ? *sum_ + logits : logits;
    });
  }

  static void check_is_checkpoint(const Bytes& content) {
    if (content.chars().starts_with("PK")) return;
    kind_of_file(content.chars());  // which knows pointers to large files, and failed downloads
    fail("it is not a file that torch.save wrote; copy it again");
  }

  // The first fold speaks for all.
  void start(const Training& training, const Checkpoint& checkpoint) {
    training_ = training;
    plans_.emplace(plans_of(results_.folder, checkpoint, training.configuration));
    architecture_ = plans_->architecture();
    std::vector<DeclaredExtent> shape = {{1}, {architecture_.channels}};
    for (const int64_t extent : architecture_.patch) shape.push_back({extent});
    InputShapes shapes(options_);
    shapes.check_names({kInput});
    const Value scan = shapes.add_input(builder_, {kInput, DType::kF32, shape});
    if (scan.rank() != std::ssize(shape) || scan.extent(1) != architecture_.channels) {
      fail("--shape gives {}, but the network takes {} channel(s) and {} axes", scan.to_text(),
           architecture_.channels, architecture_.patch.size());
    }
    builder_.set_origin(kInput, "Transpose");
    scan_ = to_channels_last(scan);
  }

  Value fitted_unet(const Fold& fold, Checkpoint& checkpoint, const std::string& trainer) {
    const std::string prefix = results_.folds.size() > 1 ? text("fold_{}/", fold.name) : "";
    try {
      const Value logits = add_unet(*scan_, architecture_, checkpoint, prefix);
      if (!sum_ && !mirrors_of_trainer(trainer, plans_->is_2d())) {
        options_.reporter.note(
            text("the trainer {} is not one of nnU-Net's own; its weights fit the plans' network "
                 "exactly, "
                 "and that is what runs",
                 trainer));
      }
      return logits;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      fail(error.kind(),
           "{}. Check that plans.json and dataset.json are its own. If the trainer {} builds "
           "another "
           "network, export that with torch.onnx.export, and give the file with --plans",
           error.what(), trainer);
    }
  }

  const ImportOptions& options_;
  Results results_;
  Training training_;
  std::optional<Plans> plans_;
  Architecture architecture_;
  GraphBuilder builder_;
  std::optional<Value> scan_;
  std::optional<Value> sum_;
};

struct Networks {
  std::vector<Graph> graphs;
  std::vector<std::string> names;
};

void check_count(size_t networks) {
  if (networks > kMostNetworks)
    fail("it has more than {} networks, which is the limit", kMostNetworks);
}

// Adds the stage's network, and then those of the stages before it.
RecipeDocument add_stage(const std::string& path, const ImportOptions& options,
                         Networks& networks) {
  check_count(networks.graphs.size() + 1);
  Stage stage(path, options);
  RecipeDocument recipe = stage.recipe();
  networks.graphs.push_back(stage.take_graph());
  networks.names.push_back(stage.to_text());
  const std::string previous = stage.previous_folder();
  if (previous.empty()) return recipe;
  try {
    recipe.previous = {
        add_stage(previous, {.nnunet = options.nnunet, .reporter = options.reporter}, networks)};
  } catch (const Error& error) {
    fail(error.kind(), "its previous stage \"{}\": {}", previous, error.what());
  }
  return recipe;
}

void number_stages(RecipeDocument& recipe, size_t first) {
  if (first > 0) recipe.scan["network"] = std::to_string(first);
  for (RecipeDocument& previous : recipe.previous) number_stages(previous, first + 1);
}

// One of a task's models, which are read side by side.
struct TaskModel {
  RecipeDocument recipe;
  Networks networks;
  std::vector<std::string> files;
  std::vector<std::pair<Reporter::Level, std::string>> messages;
};

TaskModel read_task_model(const std::string& path) {
  TaskModel model;
  const Reporter reporter = {.on_message = [&](Reporter::Level level, std::string_view message) {
    model.messages.emplace_back(level, message);
  }};
  try {
    model.files = files_mapped_by(
        [&] { model.recipe = add_stage(path, {.reporter = reporter}, model.networks); });
  } catch (const Error& error) {
    fail(error.kind(), "its model \"{}\": {}", path, error.what());
  }
  return model;
}

using TaskReadings = std::vector<std::pair<RecipeDocument*, std::future<TaskModel>>>;

void start_reading(RecipeDocument& stage, const std::filesystem::path& folder,
                   TaskReadings& readings) {
  for (auto* inner : {&stage.parts, &stage.previous}) {
    for (RecipeDocument& each : *inner) start_reading(each, folder, readings);
  }
  const auto model = stage.scan.extract("model");
  if (model.empty() == stage.parts.empty() || stage.scan.contains("network"))
    fail("each of its stages must have either a \"model\" or \"parts\", and no \"network\"");
  if (model.empty()) return;
  check_count(readings.size() + 1);
  readings.emplace_back(&stage,
                        std::async(std::launch::async, read_task_model, folder / model.mapped()));
}

ImportResult result_of(const std::string& format, std::vector<Graph> graphs,
                       const RecipeDocument& recipe) {
  // nnU-Net trains and predicts under autocast.
  ImportResult result = {.format = format,
                         .graph = std::move(graphs[0]),
                         .recipe = recipe.to_text(),
                         .precision = Precision::kFp16};
  std::move(graphs.begin() + 1, graphs.end(), std::back_inserter(result.further));
  return result;
}

void add_labels(std::vector<std::string>& labels, const json& value) {
  if (value.is_array()) {
    for (const json& item : value) add_labels(labels, item);
    return;
  }
  if (!value.is_number_integer()) fail("it has {} in place of a label", value.dump());
  labels.push_back(value.dump());
}

// ([function, ...], [arguments, ...])
std::string cleanup_of(const json& root) {
  constexpr const char* kKeepLargest = "remove_all_but_largest_component_from_segmentation";
  if (!root.is_array() || root.size() != 2 || !root[0].is_array() ||
      root[0].size() != root[1].size())
    fail("it is not a list of steps with a list of their arguments");
  std::vector<std::string> steps;
  for (size_t i = 0; i < root[0].size(); ++i) {
    const json& arguments = root[1].at(i);
    if (root[0][i] != kKeepLargest || arguments.value("background_label", json(0)) != 0) {
      fail(ErrorKind::kUnsupported,
           "its step {} is not nnU-Net's own; apply it with nnUNetv2_apply_postprocessing",
           root[0][i].dump());
    }
    std::vector<std::string> labels;
    add_labels(labels, member(arguments, "labels_or_regions"));
    if (!labels.empty()) steps.push_back("keep-largest " + join(labels, ","));
  }
  return steps.empty() ? "none" : join(steps, "; ");
}

}  // namespace

ImportResult import_results(const std::string& path, const ImportOptions& options) {
  if (!options.outputs.empty() && options.outputs != std::vector<std::string>{kOutput})
    fail("its one output is \"{}\"; leave --outputs out", kOutput);
  Networks networks;
  RecipeDocument recipe = add_stage(path, options, networks);
  number_stages(recipe, 0);
  return result_of("nnU-Net, " + join(networks.names, "; after "), std::move(networks.graphs),
                   recipe);
}

ImportResult import_task(const std::string& path, const ImportOptions& options) {
  if (!options.outputs.empty() || !options.shapes.empty())
    fail("its models have their own inputs and outputs; leave --shape and --outputs out");
  RecipeDocument recipe = parse_recipe(read_typed_text(path));
  TaskReadings readings;
  start_reading(recipe, std::filesystem::path(path).parent_path(), readings);
  std::vector<Graph> graphs;
  // Inner stages come first, so none is replaced before its own are.
  for (auto& [stage, reading] : readings) {
    options.reporter.progress("reading", 0, 0);  // a chance to cancel
    TaskModel model = reading.get();
    for (const auto& [level, message] : model.messages) {
      if (options.reporter.on_message) options.reporter.on_message(level, message);
    }
    for (const std::string& file : model.files) map_file(file);  // for this thread's own record
    number_stages(model.recipe, graphs.size());
    model.recipe.lay_over(*stage);
    *stage = std::move(model.recipe);
    std::ranges::move(model.networks.graphs, std::back_inserter(graphs));
    check_count(graphs.size());
  }
  const std::string format = text("nnU-Net, a task of {} model(s)", graphs.size());
  return result_of(format, std::move(graphs), recipe);
}

RecipeDocument recipe_of_plans(const std::string& plans, const std::string& dataset,
                               const std::string& configuration) {
  Document described = Document::read(plans, "plans");
  const std::filesystem::path beside =
      std::filesystem::path(plans).replace_filename("dataset.json");
  if (std::error_code ignored; dataset.empty() && !std::filesystem::exists(beside, ignored)) {
    fail(
        "there is no dataset.json beside \"{}\" to say what the outputs mean; name it with "
        "--dataset",
        plans);
  }
  const ResultsFolder folder = results_folder_of(plans).value_or(ResultsFolder{});
  const Plans chosen(std::move(described),
                     Document::read(dataset.empty() ? beside.string() : dataset, "data set"),
                     configuration.empty() ? folder.configuration : configuration);
  RecipeDocument document = chosen.recipe();
  if (const auto mirrors = mirrors_of_trainer(folder.trainer, chosen.is_2d())) {
    document.scan["mirror"] = "true";
    document.scan["allowed-mirrors"] = *mirrors;
  }
  return document;
}

std::string read_postprocessing(const std::string& path) {
  const Bytes content = map_file(path);
  return Document{text("the postprocessing \"{}\"", path)}.consult([&](const json& /*empty*/) {
    return cleanup_of(pytorch::to_json(pytorch::Pickle(content).root()));
  });
}

}  // namespace cuboid::importer::nnunet
