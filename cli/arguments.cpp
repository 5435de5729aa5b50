#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include "cuboid/cuboid.h"

namespace cuboid::cli {
namespace {

// Declares the flags of one command. The library checks their values.
class Flags {
 public:
  Flags(CLI::App& app, Arguments& arguments, Command command, const char* name, const char* about)
      : app_(*app.add_subcommand(name, about)), arguments_(arguments) {
    app_.callback([&arguments, command] { arguments.command = command; });
    app_.add_option("model", arguments.model, "An ONNX, Keras or TensorFlow model, or an engine")
        ->type_name("FILE")
        ->required();
    list("shape", "NAME=AxBx..", "Pin an input's shape, over what the file declares");
    list("outputs", "A,B", "Tensors to return in place of the model's outputs");
    list("cut", "NAME", "Make an inner tensor of a Keras or TensorFlow model an input");
    value("signature", "NAME", "The signature of a SavedModel (default: serving_default)");
    value("weights", "FILE", "The weights of a Keras architecture (.json)");
    app_.add_flag("--json", arguments.json, "Print the report as JSON");
    app_.add_flag("-q,--quiet", arguments.quiet, "Show no notes or progress");
  }

  Flags& placement() {
    value("device", "DEVICE", "auto (default), cpu, cuda or cuda:N");
    value("precision", "TYPE", "fp32 (default), tf32, fp16 or bf16, on a GPU");
    value("threads", "N", "CPU threads to use (default: all)");
    list("tune-shape", "NAME=AxBx..", "Tune for this size, and leave the shape open");
    return toggle("--no-tune", "tune", "false", "Choose GPU kernels by rule, not by timing");
  }

  Flags& inputs() {
    list("inputs", "FILE", "A .npz file, with the inputs' names as keys");
    return list("input", "NAME=FILE", "A .npy file for one input");
  }

  Flags& output(const char* about) {
    app_.add_option("-o,--output", arguments_.output, about)->type_name("FILE")->required();
    return *this;
  }

  Flags& scans() {
    app_.add_option("scans", arguments_.scans, "A NIfTI scan, or one for each channel")
        ->type_name("FILE")
        ->required();
    return *this;
  }

  Flags& value(const std::string& key, const char* form, const char* about) {
    option(key, form, about);
    return *this;
  }

  // A flag that may be repeated.
  Flags& list(const std::string& key, const char* form, const char* about) {
    option(key, form, about)->take_all();
    return *this;
  }

  Flags& toggle(const char* flag, const char* key, const char* value, const char* about) {
    app_.add_flag_callback(
        flag, [&options = arguments_.options, key, value] { options.emplace_back(key, value); },
        about);
    return *this;
  }

 private:
  CLI::Option* option(const std::string& key, const char* form, const char* about) {
    const auto record = [&options = arguments_.options, key](const CLI::results_t& values) {
      for (const std::string& value : values) options.emplace_back(key, value);
      return true;
    };
    return app_.add_option("--" + key, CLI::callback_t(record), about)->type_name(form);
  }

  CLI::App& app_;
  Arguments& arguments_;
};

void declare_commands(CLI::App& app, Arguments& arguments) {
  Flags(app, arguments, Command::kBuild, "build", "Optimise a model into an engine file")
      .output("The engine file to write")
      .placement()
      .list("target", "sm_XX", "Build for this GPU architecture; needs no GPU")
      .toggle("--strip", "strip", "true", "Leave out the graph: smaller, but tied to its GPUs");
  Flags(app, arguments, Command::kRun, "run", "Run on NumPy arrays")
      .inputs()
      .output("The .npz file to write (or .npy, for one output)")
      .placement();
  Flags(app, arguments, Command::kBench, "bench", "Time on random or given inputs")
      .inputs()
      .placement()
      .value("repeats", "N", "Timed runs (default: about a second's worth)")
      .toggle("--profile", "profile", "true", "Time each layer too");
  Flags(app, arguments, Command::kInspect, "inspect", "Show inputs, outputs, plans and layers")
      .placement();
  [[maybe_unused]] const Flags check(app, arguments, Command::kCheck, "check",
                                     "List every node that cuboid cannot run");
  Flags(app, arguments, Command::kSegment, "segment", "Turn a NIfTI scan into a label map")
      .scans()
      .output("The .nii or .nii.gz file to write")
      .value("intensity", "RULE", "Normalise the scan: none (default), minmax or zscore")
      .value("threshold", "X", "Label the voxels above X, for a one-channel output")
      .placement();
}

std::string usage_error(const CLI::App* app, const CLI::Error& error) {
  const auto chosen = app->get_subcommands();
  const auto unknown = app->remaining();
  if (chosen.empty() && !unknown.empty()) {
    return "error: \"" + unknown.front() + "\" is not a command; see `cuboid --help`\n";
  }
  const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
  return "error: " + std::string(error.what()) + "; see `cuboid " + command + "--help`\n";
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("cuboid optimises and runs neural networks, 3D ones first.", "cuboid");
  app.set_version_flag("--version", std::string("cuboid ") + cuboid_version());
  app.require_subcommand(1);
  app.failure_message(usage_error);
  declare_commands(app, arguments);
  if (count <= 1) {
    std::cerr << app.help();
    return kWrongUsage;
  }
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kWrongUsage;
  }
  return arguments;
}

}  // namespace cuboid::cli
