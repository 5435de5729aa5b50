#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

// A fused layer may stand for dozens of nodes. The JSON report has them all.
std::string node_names(const Json& layer) {
  std::string names = word(layer.at("nodes"));
  if (names.size() <= kWidestColumn) return names;
  size_t end = names.rfind(" + ", kWidestColumn - 6);
  if (end == std::string::npos) end = names.find(" + ");  // the first name always stays whole
  return end == std::string::npos ? names : names.substr(0, end) + " + ...";
}

std::string layer_table(const Json& layers) {
  std::vector<Row> rows = {{"#", "nodes", "tactic", "op"}};
  for (const Json& layer : layers) {
    rows.push_back({std::to_string(rows.size()), node_names(layer), word(layer.at("tactic")),
                    word(layer.at("op"))});
  }
  return table(rows, 1);
}

std::string profile_table(const Json& layers) {
  double total = 0;
  for (const Json& layer : layers) total += layer.at("ms").get<double>();
  std::vector<Row> rows = {{"ms", "%", "TFLOP/s", "GB/s", "floor %", "nodes", "tactic", "op"}};
  for (const Json& layer : layers) {
    rows.push_back({fixed(layer.at("ms"), 3), fixed(layer.at("ms"), 1, total > 0 ? 100 / total : 0),
                    fixed(layer.at("tflop_per_s"), 3), fixed(layer.at("gb_per_s"), 1),
                    fixed(layer.value("floor_share", Json()), 0, 100), node_names(layer),
                    word(layer.at("tactic")), word(layer.at("op"))});
  }
  rows.push_back({fixed(total, 3), "100.0", "", "", "", counted(layers.size(), "layer")});
  return table(rows, 5);
}

std::string inspect_text(const Arguments& /*arguments*/, const Json& report) {
  std::string result = table(file_rows(report));
  for (const Json& plan : report.value("plans", Json::array())) {
    result +=
        "\nLayers for " + word(plan.at("architecture")) + ":\n" + layer_table(plan.at("layers"));
  }
  if (report.contains("loaded")) {
    const Json& loaded = report.at("loaded");
    result += "\nLayers on " + placement(loaded) + ", with " + memory(loaded.at("weight_bytes")) +
              " of weights:\n" + layer_table(loaded.at("layers"));
  }
  return result;
}

std::string bench_text(const Arguments& /*arguments*/, const Json& report) {
  std::vector<Row> rows = {{"device", placement(report)}};
  add_ports(rows, report);
  rows.push_back({"median", milliseconds(report.at("median_ms")) + " of " +
                                counted(report.at("repeats"), "run") + " (least " +
                                milliseconds(report.at("min_ms")) + ", 90% within " +
                                milliseconds(report.at("p90_ms")) + ")"});
  if (report.at("device") != "cpu") {
    rows.push_back({"copies", milliseconds(report.at("upload_ms")) + " to the GPU and " +
                                  milliseconds(report.at("download_ms")) + " back, not included"});
  }
  rows.push_back({"memory", memory(report.at("peak_bytes")) + " (weights " +
                                memory(report.at("weight_bytes")) + ", activations " +
                                memory(report.at("activation_bytes")) + ")"});
  return table(rows) + (report.contains("layers") ? "\n" + profile_table(report.at("layers")) : "");
}

void add_calibration(std::vector<Row>& rows, const Json& report) {
  const size_t integers = report.at("integer_layers").size();
  const std::string ranges = report.at("method") == "cache"
                                 ? "the cache's ranges"
                                 : "ranges by " + word(report.at("method")) + " from " +
                                       counted(report.at("calibrated_samples"), "sample");
  rows.push_back({"int8", std::to_string(integers) + " of " +
                              counted(integers + report.at("kept").size(), "layer") + ", with " +
                              ranges});
  for (const Json& layer : report.at("kept")) {
    rows.push_back({"kept", word(layer.at("layer")) + " in floats; in INT8 it alone errs by " +
                                brief(layer.at("error_alone"), 2)});
  }
  for (const Json& output : report.at("check")) {
    rows.push_back({"check", word(output.at("name")) + " against FP32, on " +
                                 counted(report.at("checked_samples"), "other sample") + ": " +
                                 word(output.at("summary"))});
  }
}

std::string build_text(const Arguments& arguments, const Json& report) {
  std::vector<Row> rows = file_rows(report);
  for (const Json& network : report.value("calibration", Json::array()))
    add_calibration(rows, network);
  return written(rows, arguments.output);
}

std::string run_text(const Arguments& arguments, const Json& report) {
  std::vector<Row> rows = {{"device", placement(report)}};
  add_ports(rows, report);
  return written(rows, arguments.output);
}

}  // namespace

std::vector<Command> engine_commands() {
  const Command build_command{
      .name = "build",
      .about = "Optimise a model into an engine file",
      .declare =
          [](Flags& flags) {
            flags.output("The engine file to write")
                .placement()
                .list("target", "sm_XX", "Build for this GPU architecture; needs no GPU")
                .toggle("--strip", "Leave out the graph: smaller, but tied to its GPUs")
                .group("INT8")
                .list("calibrate", "DATA",
                      "Arrays, scans or videos like those that it will see: a file or a folder")
                .value("calibration", "METHOD",
                       "max, percentile or entropy (default: whichever errs least)")
                .value("percentile", "P",
                       "Of the magnitudes, which a range then holds (default: 99.99)")
                .value("tolerance", "X",
                       "What Dice may lose (default: 0.007), or top classes and values (0.02)");
            declare_recipe(flags);
            declare_clip_recipe(flags);
          },
      .call = [](const Arguments& arguments,
                 Options& options) { return build(arguments.model, arguments.output, options); },
      .text = build_text};
  const Command run_command{
      .name = "run",
      .about = "Run on NumPy arrays",
      .declare =
          [](Flags& flags) {
            flags.inputs().output("The .npz file to write (or .npy, for one output)").placement();
          },
      .call = [](const Arguments& arguments,
                 Options& options) { return run(arguments.model, arguments.output, options); },
      .text = run_text};
  const Command bench_command{
      .name = "bench",
      .about = "Time on random or given inputs",
      .declare =
          [](Flags& flags) {
            flags.inputs()
                .placement()
                .value("repeats", "N", "Timed runs (default: about a second's worth)")
                .toggle("--profile", "Time each layer too");
          },
      .call = [](const Arguments& arguments,
                 Options& options) { return bench(arguments.model, options); },
      .text = bench_text};
  const Command inspect_command{
      .name = "inspect",
      .about = "Show inputs, outputs, plans and layers",
      .declare = [](Flags& flags) { flags.placement(); },
      .call = [](const Arguments& arguments,
                 Options& options) { return inspect(arguments.model, options); },
      .text = inspect_text};
  return {build_command, run_command, bench_command, inspect_command};
}

}  // namespace cuboid::cli
