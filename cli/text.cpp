#include "text.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "console.hpp"

namespace cuboid::cli {

std::string word(const Json& value) {
  return printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string joined(const Json& items, const char* separator) {
  std::string result;
  for (const Json& item : items) result += (result.empty() ? "" : separator) + word(item);
  return result;
}

std::string fixed(const Json& value, int decimals, double scale) {
  if (!value.is_number()) return "-";
  std::array<char, 64> digits{};
  std::snprintf(digits.data(), digits.size(), "%.*f", decimals, value.get<double>() * scale);
  return digits.data();
}

std::string brief(const Json& value, int digits) {
  if (!value.is_number()) return "infinity";
  std::array<char, 64> result{};
  std::snprintf(result.data(), result.size(), "%.*g", digits, value.get<double>());
  return result.data();
}

std::string milliseconds(const Json& value) { return fixed(value, 3) + " ms"; }

std::string memory(const Json& bytes) {
  return bytes < 1 << 20 ? fixed(bytes, 1, 0x1p-10) + " KiB" : fixed(bytes, 1, 0x1p-20) + " MiB";
}

std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string table(std::vector<Row> rows, size_t numeric_columns) {
  for (Row& row : rows) std::ranges::transform(row, row.begin(), printable);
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

std::string placement(const Json& report) {
  return word(report.at("device")) + " (" + word(report.at("device_name")) + "), " +
         word(report.at("precision"));
}

void add_ports(std::vector<Row>& rows, const Json& report) {
  for (const std::string role : {"input", "output", "state"}) {
    for (const Json& port : report.value(role + "s", Json::array())) {
      std::string form = word(port.at("type")) + "[" + joined(port.at("shape"), ",") + "]";
      if (const size_t delay = port.value("delay", size_t{0}); delay > 0)
        form +=
            ", after " + counted(delay, port.contains("time_axis") ? "early frame" : "early run");
      rows.push_back({role, word(port.at("name")), form});
    }
  }
}

void add_steps(std::vector<Row>& rows, const Json& report) {
  for (const Json& step : report.at("applied"))
    rows.push_back({word(step.at("step")), word(step.at("what"))});
}

std::vector<Row> file_rows(const Json& report) {
  std::vector<Row> rows = {{"format", word(report.at("format"))}};
  if (report.contains("plans")) {
    rows.push_back(
        {"built", "by " + word(report.at("producer")) + " for " + word(report.at("built_for"))});
    rows.push_back({"graph", report.at("has_graph") == true ? "stored" : "stripped"});
    for (const Json& plan : report.at("plans")) {
      rows.push_back({"plan", word(plan.at("architecture")) + " in " + word(plan.at("precision")) +
                                  ", " + counted(plan.at("layers").size(), "layer") + ", " +
                                  memory(plan.at("bytes"))});
    }
    if (report.at("recipe").is_string()) {
      const Json recipe = Json::parse(report.at("recipe").get<std::string>(), nullptr, false);
      for (const Json& settings : {recipe, recipe.contains("clip") ? recipe.at("clip") : Json()}) {
        for (const auto& [key, value] : settings.items()) {
          if (value.is_string()) rows.push_back({"recipe", "--" + key + "=" + word(value)});
          if (key == "steps" || key == "cleanup") {
            if (value.is_array())
              rows.push_back({"recipe", "--" + key + "=" + joined(value, "; ")});
          } else if (key == "previous" || key == "parts") {
            rows.push_back({"recipe", "\"" + key + "\", which --json shows"});
          }
        }
      }
    }
    for (const Json& plugin : report.at("plugins")) {
      rows.push_back({"plugin", word(plugin.at("op")) + " version " + plugin.at("version").dump() +
                                    ", from " + word(plugin.at("library"))});
    }
  }
  add_ports(rows, report);
  return rows;
}

Json layers_of(const Json& report) {
  return (report.contains("loaded") ? report.at("loaded") : report.at("plans").at(0)).at("layers");
}

std::string written(std::vector<Row> rows, const std::string& path) {
  rows.push_back({"wrote", path});
  return table(std::move(rows));
}

}  // namespace cuboid::cli
