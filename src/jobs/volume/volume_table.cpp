#include "jobs/volume/volume_table.hpp"

#include <filesystem>

#include <nlohmann/json.hpp>
#include "base/files.hpp"
#include "base/parse.hpp"
#include "base/printable.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kHeading = "file,label,name,voxels,ml\n";

// On one line, and never a formula to a spreadsheet.
std::string field(const std::string& value) {
  std::string result = "\"";
  if (trimmed(value).find_first_of("=+-@") == 0) result += '\'';
  for (const char c : printable(value)) result.append(c == '"' ? 2 : 1, c);
  return result + '"';
}

std::string key_of(const std::string& label_map) {
  return field(std::filesystem::path(label_map).filename());
}

std::string_view first_field(std::string_view row) {
  bool is_quoted = false;
  size_t size = 0;
  for (; size < row.size() && (is_quoted || row[size] != ','); ++size)
    is_quoted ^= row[size] == '"';
  return row.substr(0, size);
}

}  // namespace

void VolumeTable::claim(Outputs& outputs, const std::string& path) {
  if (!path.ends_with(".csv")) fail("the table of volumes \"{}\" must end in .csv", path);
  outputs.claim(path, {"a table of volumes that cuboid wrote",
                       [](const Bytes& content) { return content.chars().starts_with(kHeading); }});
}

VolumeTable VolumeTable::read(const std::string& path) {
  VolumeTable table;
  if (file_stamp(path).empty()) return table;
  const Bytes content = map_file(path);
  for (const std::string_view row : split(content.chars(), '\n')) {
    if (row.starts_with('"')) table.rows_[std::string(first_field(row))].append(row) += '\n';
  }
  return table;
}

void VolumeTable::set(const std::string& label_map, const Json& labels) {
  const std::string key = key_of(label_map);
  std::string rows;
  for (const Json& label : labels) {
    const Json& name = label.at("name");
    const Json& ml = label.at("ml");
    rows += text("{},{},{},{},{}\n", key, label.at("label").get<int>(),
                 name.is_string() ? field(name.get<std::string>()) : "",
                 label.at("voxels").get<int64_t>(),
                 ml.is_number() ? text("{:.7g}", ml.get<double>()) : "");
  }
  rows_[key] = rows;
}

bool VolumeTable::copy(const std::string& label_map, const VolumeTable& other) {
  const auto found = other.rows_.find(key_of(label_map));
  if (found != other.rows_.end()) rows_.insert(*found);
  return found != other.rows_.end();
}

std::string VolumeTable::to_text() const {
  std::string content(kHeading);
  for (const auto& [key, rows] : rows_) content += rows;
  return content;
}

}  // namespace cuboid
