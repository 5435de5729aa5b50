#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string check_text(const Arguments& /*arguments*/, const Json& report) {
  std::string result = table(file_rows(report)) + "\n";
  const Json& problems = report.at("problems");
  const std::string parser =
      report.contains("for") ? "the parser of " + word(report.at("for")) : "";
  if (problems.empty())
    return result + (parser.empty() ? "Every node is supported.\n"
                                    : "No rule of " + parser + " refuses a node.\n");
  for (const Json& problem : problems) {
    result += "node \"" + word(problem.at("node")) + "\" (" + word(problem.at("op")) + ")\n";
    std::vector<Row> rows = {{"  inputs", joined(problem.at("input_types"), ", ")},
                             {"  problem", word(problem.at("reason"))},
                             {"  try", word(problem.at("advice"))}};
    std::erase_if(rows, [](const Row& row) { return row[1].empty(); });
    result += table(rows) + "\n";
  }
  return result + counted(problems.size(), "node") +
         (parser.empty() ? " cannot be imported.\n" : " will not pass " + parser + ".\n");
}

std::string export_text(const Arguments& arguments, const Json& report) {
  std::vector<Row> rows = file_rows(report);
  if (report.contains("model")) {
    rows.push_back(
        {"model", word(report.at("model")) +
                      (report.at("max_batch_size") > 0 ? ", with dynamic batching" : "")});
  } else {
    rows.push_back({"for", word(report.at("for"))});
    rows.push_back({"compared", "it differs from the model by " + brief(report.at("error"))});
  }
  return written(rows, arguments.output);
}

std::string departure_text(const Json& found) {
  if (found.at("overflows") == true)
    return "overflows: not finite, where FP32 reaches " + brief(found.at("largest"));
  return "off by " + brief(found.at("error"));
}

void add_outputs(std::vector<Row>& rows, const char* heading, const Json& outputs) {
  for (const Json& output : outputs)
    rows.push_back({heading, word(output.at("name")) + ": " + departure_text(output)});
}

std::string shell_word(const std::string& value) {
  std::string result = "'";
  for (const char c : value) result += c == '\'' ? "'\\''" : std::string(1, c);
  return result + "'";
}

std::string compare_text(const Arguments& /*arguments*/, const Json& report) {
  std::vector<Row> rows = {
      {"device",
       placement(report) + (report.at("simulated") == true ? ", rounding as a GPU would" : "")},
      {"data", word(report.at("data"))},
      {"against", "the CPU in fp32, over " + counted(report.at("layers").size(), "layer")}};
  add_outputs(rows, "output", report.at("outputs"));
  add_outputs(rows, "expected", report.value("expected", Json::array()));
  const std::string ask_for_data =
      "Real data may be larger, and overflow: give some with --inputs FILE.npz or --input "
      "FILE.npy.\n";
  if (report.at("agrees").is_null())
    return table(rows) + "\nNo verdict, since only random data was tried.\n" + ask_for_data;
  if (report.at("agrees") == true)
    return table(rows) + "\nThey agree, within " + brief(report.at("tolerance")) + ".\n";
  if (const Json& first = report.at("first"); !first.is_null()) {
    rows.push_back({"first layer", word(first.at("nodes")) + " (" + word(first.at("op")) +
                                       "): " + departure_text(first)});
  }
  const Json& remedy = report.at("remedy");
  if (remedy.is_null())
    return table(rows) +
           "\nThey differ, and keeping some layers in FP32 was not found to mend it.\n";
  add_outputs(rows, "with the flag", remedy.at("outputs"));
  const std::string opening =
      report.at("data") == "random"
          ? ask_for_data + "On random data, this flag mends it"
          : "This flag mends it, for cuboid's commands and for `cuboid trtexec`";
  return table(rows) + "\n" + opening +
         ":\n\n  --layerPrecisions=" + shell_word(word(remedy.at("layer_precisions"))) + "\n";
}

}  // namespace

std::vector<Command> model_commands() {
  const Command check_command{
      .name = "check",
      .about = "List every node that cuboid, or a version of TensorRT, cannot take",
      .declare =
          [](Flags& flags) {
            flags.value("for", "TARGET", "tensorrt-5.1, -7.0, -7.2, -8.2, -8.6 or -10");
          },
      .call = [](const Arguments& arguments,
                 Options& options) { return check(arguments.model, options); },
      .text = check_text,
      .failed = [](const Json& report) { return !report.value("supported", true); }};
  const Command compare_command{
      .name = "compare",
      .about = "Find the first layer where a device or precision departs from FP32",
      .declare =
          [](Flags& flags) {
            flags.inputs()
                .placement()
                .value("expected", "FILE", "Also hold the outputs to this .npz or .npy")
                .value("tolerance", "X", "Of the relative error (default: by the precision)");
          },
      .call = [](const Arguments& arguments,
                 Options& options) { return compare(arguments.model, options); },
      .text = compare_text,
      .failed = [](const Json& report) { return report.at("agrees") != true; }};
  const Command export_command{
      .name = "export",
      .about = "Write standard ONNX, or a model repository for Triton",
      .declare =
          [](Flags& flags) {
            flags.output("The .onnx file, or the repository, to write")
                .value("for", "TARGET", "tensorrt-5.1, -7.0, -7.2, -8.2, -8.6 or -10; or triton")
                .inputs()
                .value("tolerance", "X", "How far the ONNX file's results may be from the model's")
                .placement();
          },
      .call =
          [](const Arguments& arguments, Options& options) {
            return export_model(arguments.model, arguments.output, options);
          },
      .text = export_text};
  return {check_command, compare_command, export_command};
}

}  // namespace cuboid::cli
