#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include "command.hpp"
#include "console.hpp"
#include "cuboid/cuboid.h"

// CLI11 is slow to compile, so all that needs it is in this file.
namespace cuboid::cli {
namespace {

const std::vector<Command>& all_commands() {
  static const std::vector<Command> kCommands = [] {
    std::vector<Command> all;
    for (const auto group :
         {engine_commands, model_commands, volume_commands, video_commands, selftest_commands}) {
      for (const Command& command : group()) all.push_back(command);
    }
    return all;
  }();
  return kCommands;
}

void declare_commands(CLI::App& app, Arguments& arguments) {
  for (const Command& command : all_commands()) {
    CLI::App& declared = *app.add_subcommand(command.name, command.about);
    declared.callback([&] { arguments.command = &command; });
    Flags flags(declared, arguments, command.takes_model);
    command.declare(flags);
  }
}

std::string usage_error(const CLI::App* app, const CLI::Error& error) {
  const auto chosen = app->get_subcommands();
  const auto unknown = app->remaining();
  if (chosen.empty() && !unknown.empty()) {
    return "error: \"" + printable(unknown.front()) + "\" is not a command; see `cuboid --help`\n";
  }
  const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
  return "error: " + printable(error.what()) + "; see `cuboid " + command + "--help`\n";
}

}  // namespace

Flags::Flags(CLI::App& command, Arguments& arguments, bool takes_model)
    : app_(command), arguments_(arguments) {
  if (takes_model) model();
  app_.add_flag("--json", arguments.json, "Print the report as JSON");
  app_.add_flag("-q,--quiet", arguments.quiet, "Show no notes or progress");
}

void Flags::model() {
  app_.add_option("model", arguments_.model,
                  "An ONNX, Keras or TensorFlow model, nnU-Net's results folder, or an engine")
      ->type_name("FILE")
      ->required();
  list("shape", "NAME=AxBx..", "Pin an input's shape, over what the file declares");
  list("outputs", "A,B", "Tensors to return in place of the model's outputs");
  list("cut", "NAME", "Make an inner tensor of a Keras or TensorFlow model an input");
  list("state", "IN=OUT", "Keep an output from run to run, as the next value of an input");
  list("stream", "NAME=AXIS", "Derive the form that takes an input a few frames at a time");
  value("stream-step", "N", "With --stream: give the latest clip's result every N frames");
  value("signature", "NAME", "The signature of a SavedModel (default: serving_default)");
  value("weights", "FILE", "The weights of a Keras architecture (.json)");
  list("folds", "0,1,..", "Of nnU-Net's results (default: every numbered one)");
  value("checkpoint", "NAME", "In each of those folds (default: checkpoint_final.pth)");
  list("plugin", "FILE", "A shared library that adds operators");
}

Flags& Flags::placement() {
  value("device", "DEVICE", "auto (default), cpu, cuda or cuda:N");
  value("precision", "TYPE",
        "fp32, bf16, int8, or on a GPU tf32 or fp16 (default: the model's types, with TF32)");
  value("calibration-cache", "FILE", "INT8's scales, in TensorRT's format; --calibrate writes it");
  toggle("--no-tf32", "Keep the model's types, with exact FP32 for float32");
  CLI::Option* layers =
      option("layer-precisions", "NODE:TYPE,..",
             "Other precisions for some nodes; * matches any text", ",--layerPrecisions");
  layers->take_all();
  value("threads", "N", "CPU threads to use (default: all)");
  list("tune-shape", "NAME=AxBx..", "Tune for this size, and leave the shape open");
  return toggle("--no-tune", "Choose kernels by rule, not by timing");
}

Flags& Flags::inputs() {
  list("inputs", "FILE", "A .npz file, with the inputs' names as keys");
  return list("input", "NAME=FILE", "A .npy file for one input");
}

Flags& Flags::output(const char* about) {
  app_.add_option("-o,--output", arguments_.output, about)->type_name("FILE")->required();
  return *this;
}

Flags& Flags::files(const char* name, const char* about) {
  app_.add_option(name, arguments_.files, about)->type_name("FILE")->required();
  return *this;
}

Flags& Flags::group(const char* heading) {
  app_.option_defaults()->group(heading);
  return *this;
}

Flags& Flags::value(const std::string& key, const char* form, const char* about) {
  option(key, form, about);
  return *this;
}

Flags& Flags::list(const std::string& key, const char* form, const char* about) {
  option(key, form, about)->take_all();
  return *this;
}

Flags& Flags::toggle(const std::string& flag, const char* about) {
  const bool negates = flag.starts_with("--no-");
  const std::string key = flag.substr(negates ? 5 : 2);
  app_.add_flag(flag)->description(about)->disable_flag_override(negates)->each(
      [&options = arguments_.options, key, negates](const std::string& given) {
        options.emplace_back(key, negates ? "false" : given);
      });
  return *this;
}

CLI::Option* Flags::option(const std::string& key, const char* form, const char* about,
                           const char* aliases) {
  const auto record = [&options = arguments_.options, key](const CLI::results_t& values) {
    for (const std::string& value : values) options.emplace_back(key, value);
    return true;
  };
  return app_.add_option("--" + key + aliases, CLI::callback_t(record), about)->type_name(form);
}

std::variant<Arguments, int> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("cuboid optimises and runs neural networks, 3D ones first.", "cuboid");
  app.set_version_flag("--version", std::string("cuboid ") + cuboid_version());
  app.require_subcommand(1);
  app.failure_message(usage_error);
  declare_commands(app, arguments);
  app.footer(
      "For TensorRT's command lines: cuboid trtexec --help, cuboid onnx2trt -h\n"
      "For nnU-Net's and TotalSegmentator's: cuboid nnUNetv2_predict -h, cuboid totalsegmentator "
      "-h");
  if (count <= 1) {
    std::cerr << app.help();
    return kWrongUsage;
  }
  // CLI11 would take a file named "[a,b]" for a list, unless something follows the bracket.
  std::vector<std::string> reversed;
  for (int i = count - 1; i > 0; --i) {
    std::string& word = reversed.emplace_back(words[i]);
    if (word.starts_with('[') && word.ends_with(']')) word += '\0';
  }
  try {
    app.parse(reversed);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kWrongUsage;
  }
  std::erase(arguments.model, '\0');
  std::erase(arguments.output, '\0');
  for (std::string& file : arguments.files) std::erase(file, '\0');
  for (auto& [key, value] : arguments.options) std::erase(value, '\0');
  return arguments;
}

}  // namespace cuboid::cli
