#include "render.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "console.hpp"

namespace cuboid::cli {
namespace {

using Json = nlohmann::json;
using Row = std::vector<std::string>;

constexpr size_t kWidestColumn = 72;

std::string word(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string joined(const Json& items, const char* separator) {
  std::string result;
  for (const Json& item : items) result += (result.empty() ? "" : separator) + word(item);
  return result;
}

std::string fixed(const Json& value, int decimals, double scale = 1) {
  if (!value.is_number()) return "-";
  std::array<char, 64> digits{};
  std::snprintf(digits.data(), digits.size(), "%.*f", decimals, value.get<double>() * scale);
  return digits.data();
}

std::string milliseconds(const Json& value) { return fixed(value, 3) + " ms"; }

std::string memory(const Json& bytes) {
  return bytes < 1 << 20 ? fixed(bytes, 1, 0x1p-10) + " KiB" : fixed(bytes, 1, 0x1p-20) + " MiB";
}

std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

// The first `numeric_columns` are aligned to the right.
std::string table(const std::vector<Row>& rows, size_t numeric_columns = 0) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell needs no padding, so it may be long without pushing other rows apart.
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::min(std::max(widths[i], row[i].size()), kWidestColumn);
    }
  }
  std::string result;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], row[i].size()), ' ');
      if (i < numeric_columns) result += padding;
      result += row[i];
      if (i + 1 < row.size()) result += (i < numeric_columns ? "" : padding) + "  ";
    }
    result += '\n';
  }
  return result;
}

// A fused layer may stand for dozens of nodes. The JSON report has them all.
std::string node_names(const Json& layer) {
  std::string names = word(layer.at("nodes"));
  if (names.size() <= kWidestColumn) return names;
  size_t end = names.rfind(" + ", kWidestColumn - 6);
  if (end == std::string::npos) end = names.find(" + ");  // the first name always stays whole
  return end == std::string::npos ? names : names.substr(0, end) + " + ...";
}

std::string placement(const Json& report) {
  return word(report.at("device")) + " (" + word(report.at("device_name")) + "), " +
         word(report.at("precision"));
}

void add_ports(std::vector<Row>& rows, const Json& report) {
  for (const std::string role : {"input", "output"}) {
    for (const Json& port : report.at(role + "s")) {
      rows.push_back({role, word(port.at("name")),
                      word(port.at("type")) + "[" + joined(port.at("shape"), ",") + "]"});
    }
  }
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
  std::vector<Row> rows = {{"ms", "%", "TFLOP/s", "GB/s", "nodes", "tactic", "op"}};
  for (const Json& layer : layers) {
    rows.push_back({fixed(layer.at("ms"), 3), fixed(layer.at("ms"), 1, total > 0 ? 100 / total : 0),
                    fixed(layer.at("tflop_per_s"), 3), fixed(layer.at("gb_per_s"), 1),
                    node_names(layer), word(layer.at("tactic")), word(layer.at("op"))});
  }
  rows.push_back({fixed(total, 3), "100.0", "", "", counted(layers.size(), "layer")});
  return table(rows, 4);
}

std::vector<Row> file_rows(const Json& report) {
  std::vector<Row> rows = {{"format", word(report.at("format"))}};
  if (report.contains("plans")) {
    const bool for_gpu = !report.at("plans").empty();
    rows.push_back({"built", "by " + word(report.at("producer")) + " for " +
                                 word(report.at("built_for")) +
                                 (for_gpu ? " in " + word(report.at("precision")) : "")});
    rows.push_back({"graph", report.at("has_graph") == true ? "stored" : "stripped"});
    for (const Json& plan : report.at("plans")) {
      rows.push_back({"plan", word(plan.at("architecture")) + ", " +
                                  counted(plan.at("layers").size(), "layer") + ", " +
                                  memory(plan.at("bytes"))});
    }
  }
  add_ports(rows, report);
  return rows;
}

std::string check_text(const Json& report) {
  std::string result = table(file_rows(report)) + "\n";
  const Json& problems = report.at("problems");
  if (problems.empty()) return result + "Every node is supported.\n";
  for (const Json& problem : problems) {
    result += "node \"" + word(problem.at("node")) + "\" (" + word(problem.at("op")) + ")\n";
    std::vector<Row> rows = {{"  inputs", joined(problem.at("input_types"), ", ")},
                             {"  problem", word(problem.at("reason"))},
                             {"  try", word(problem.at("advice"))}};
    std::erase_if(rows, [](const Row& row) { return row[1].empty(); });
    result += table(rows) + "\n";
  }
  return result + counted(problems.size(), "node") + " cannot be imported.\n";
}

std::string inspect_text(const Json& report) {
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

std::string bench_text(const Json& report) {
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

std::vector<Row> run_rows(const Json& report) {
  std::vector<Row> rows = {{"device", placement(report)}};
  add_ports(rows, report);
  return rows;
}

std::vector<Row> segment_rows(const Json& report) {
  std::vector<Row> rows = {
      {"device", placement(report)},
      {"scan", joined(report.at("size"), "x") + " voxels, in the file's order, " +
                   word(report.at("layout"))}};
  for (const Json& applied : report.at("intensity")) rows.push_back({"intensity", word(applied)});
  rows.push_back({"labels", word(report.at("labelling"))});
  for (const Json& label : report.at("labels")) {
    rows.push_back({"  " + word(label.at("label")), counted(label.at("voxels"), "voxel")});
  }
  return rows;
}

std::string as_text(const Arguments& arguments, const Json& report) {
  const auto written = [&](std::vector<Row> rows) {
    rows.push_back({"wrote", arguments.output});
    return table(rows);
  };
  // clang-format off
  switch (arguments.command) {
    case Command::kCheck: return check_text(report);
    case Command::kInspect: return inspect_text(report);
    case Command::kBench: return bench_text(report);
    case Command::kBuild: return written(file_rows(report));
    case Command::kRun: return written(run_rows(report));
    case Command::kSegment: return written(segment_rows(report));
  }
  // clang-format on
  return "";
}

}  // namespace

Outcome render(const Arguments& arguments, const std::string& report) {
  const Json parsed = Json::parse(report);
  return {.text = arguments.json ? report + "\n" : printable(as_text(arguments, parsed)),
          .status = parsed.value("supported", true) ? kSuccess : kFailure};
}

}  // namespace cuboid::cli
