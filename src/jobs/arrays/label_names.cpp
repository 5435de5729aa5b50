#include "jobs/arrays/label_names.hpp"

#include <algorithm>
#include <cctype>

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

using Cells = std::vector<std::string_view>;

// Empty cells at the end of a line are dropped.
Cells cells_of(std::string_view line, char separator) {
  Cells cells;
  bool is_quoted = false;
  for (size_t start = 0, i = 0; i <= line.size(); ++i) {
    if (i == line.size() || (line[i] == separator && !is_quoted)) {
      cells.push_back(line.substr(start, i - start));
      start = i + 1;
    } else if (line[i] == '"') {
      is_quoted = !is_quoted;
    }
  }
  while (cells.size() > 2 && trimmed(cells.back()).empty()) cells.pop_back();
  return cells;
}

std::optional<int> label_in(const Cells& cells, size_t column) {
  if (cells.size() < 2 || column >= cells.size()) return std::nullopt;
  std::string digits = unquoted(cells[column]);
  if (digits.ends_with(".0")) digits.resize(digits.size() - 2);  // a column of floats
  const auto label = number<int>(digits);
  return label && *label >= 0 ? label : std::nullopt;
}

struct Table {
  std::vector<Cells> rows;
  size_t numbers = 0;  // the column
};

// Names may hold commas, spaces and numbers too. So only a first column before a separator counts
// when some lines lack its number; any other must have one in each line below the heading.
std::optional<Table> table_of(const std::vector<std::string_view>& lines) {
  constexpr size_t kMostColumns = 8;
  for (size_t column = 0; column < kMostColumns; ++column) {
    for (const char separator : std::string_view(column == 0 ? "\t,;: " : "\t,;:")) {
      Table table{.numbers = column};
      for (const std::string_view line : lines) table.rows.push_back(cells_of(line, separator));
      const auto has_number = [&](const Cells& row) { return label_in(row, column).has_value(); };
      const auto count = std::ranges::count_if(table.rows, has_number);
      const bool has_heading = separator != ' ' && !lines.empty() && table.rows[0].size() > 1 &&
                               !has_number(table.rows[0]);
      const bool is_lenient = column == 0 && separator != ' ';
      if (count > 0 &&
          (is_lenient ? 2 * count : count + (has_heading ? 1 : 0)) >= std::ssize(lines))
        return table;
    }
  }
  return std::nullopt;
}

// Empty if the name is all that follows the number, separators included.
std::optional<size_t> column_of_names(const Table& table) {
  const Cells& first = table.rows[0];
  if (!label_in(first, table.numbers) && first.size() > 2) {
    for (size_t column = 0; column < first.size(); ++column) {
      std::string heading = unquoted(first[column]);
      std::ranges::transform(heading, heading.begin(), [](uint8_t c) { return std::tolower(c); });
      if (column != table.numbers && heading.ends_with("name")) return column;
    }
    if (table.numbers == 0) return 1;
  }
  return table.numbers == 0 ? std::nullopt : std::optional<size_t>(0);
}

LabelNames from_table(const Table& table, const std::vector<std::string_view>& lines) {
  const std::optional<size_t> column = column_of_names(table);
  LabelNames names;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Cells& row = table.rows[i];
    const std::optional<int> label = label_in(row, table.numbers);
    if (!label && i == 0) continue;
    if (!label) fail("\"{}\" lacks the number that the other lines start with", lines[i]);
    if (column >= row.size()) fail("\"{}\" lacks a name", lines[i]);
    const std::string_view name =
        column ? row[*column] : std::string_view(row[1].begin(), row.back().end());
    if (!names.emplace(*label, unquoted(name)).second) fail("the label {} has two names", *label);
  }
  return names;
}

LabelNames from_lines(std::string_view content) {
  std::vector<std::string_view> lines;
  for (const std::string_view line : split(content, '\n')) {
    if (!trimmed(line).empty()) lines.push_back(trimmed(line));
  }
  if (lines.empty()) fail("it is empty");
  std::vector<std::string_view> rows = lines;
  std::erase_if(rows, [](auto row) { return row.find_first_not_of(",;") == row.npos; });
  if (const std::optional<Table> table = table_of(rows)) return from_table(*table, rows);
  LabelNames names;
  for (size_t i = 0; i < lines.size(); ++i) names[static_cast<int>(i)] = unquoted(lines[i]);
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
