#include "jobs/arrays/label_names.hpp"

#include "base/parse.hpp"
#include "jobs/arrays/typed_json.hpp"

namespace cuboid {
namespace {

// As a spreadsheet quotes a cell.
std::string unquoted(std::string_view cell) {
  cell = trimmed(cell);
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return std::string(cell);
  std::string name;
  for (size_t i = 1; i + 1 < cell.size(); i += cell.substr(i, 2) == "\"\"" ? 2 : 1) name += cell[i];
  return std::string(trimmed(name));
}

std::optional<std::pair<int, std::string>> numbered(std::string_view line) {
  const size_t separator = line.find_first_of(",;:\t");
  if (separator == std::string_view::npos) return std::nullopt;
  const auto label = number<int>(unquoted(line.substr(0, separator)));
  if (!label || *label < 0) return std::nullopt;
  return std::pair(*label, unquoted(line.substr(separator + 1)));
}

LabelNames from_lines(std::string_view content) {
  std::vector<std::string_view> lines;
  for (const std::string_view line : split(content, '\n')) {
    if (!trimmed(line).empty()) lines.push_back(trimmed(line));
  }
  if (lines.empty()) fail("it is empty");
  LabelNames names;
  const auto is_numbered = [](std::string_view line) { return numbered(line).has_value(); };
  const bool has_numbers = std::ranges::count_if(lines, is_numbered) * 2 >= std::ssize(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!has_numbers) {
      names[static_cast<int>(i)] = unquoted(lines[i]);
    } else if (const auto entry = numbered(lines[i])) {
      if (!names.insert(*entry).second) fail("the label {} has two names", entry->first);
    } else if (i > 0) {
      fail("\"{}\" lacks the number that the other lines start with", lines[i]);
    }
  }
  return names;
}

}  // namespace

LabelNames read_label_names(const std::string& path) {
  const std::string content = read_typed_text(path);
  try {
    const std::string_view start = trimmed(content);
    return start.starts_with('{') || (start.starts_with('[') && start.ends_with(']'))
               ? label_names_of(parse_typed_json(content))
               : from_lines(content);
  } catch (const Error& error) {
    fail("cannot read the labels \"{}\": {}", path, error.what());
  }
}

}  // namespace cuboid
