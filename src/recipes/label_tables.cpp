#include "recipes/label_tables.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/parse.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

constexpr size_t kMostLines = 1'000'000;
constexpr size_t kMostColumns = 64;
constexpr size_t kMostTitleLines = 8;
constexpr std::string_view kSpaces = " \t";

using Lines = std::vector<std::string_view>;
using Cells = std::vector<std::string_view>;

// As a spreadsheet quotes a cell.
std::string unquoted(std::string_view cell) {
  cell = trimmed(cell);
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return std::string(cell);
  std::string name;
  for (size_t i = 1; i + 1 < cell.size(); i += cell.substr(i, 2) == "\"\"" ? 2 : 1) name += cell[i];
  return std::string(trimmed(name));
}

// A space stands for any run of spaces and tabs. Empty cells at the end are dropped.
Cells cells_of(std::string_view line, char separator, size_t most = kMostColumns) {
  const std::string_view separators = separator == ' ' ? kSpaces : std::string_view(&separator, 1);
  Cells cells;
  for (size_t start = 0; start <= line.size();) {
    size_t from = std::min(line.find_first_not_of(' ', start), line.size());
    while (from < line.size() && line[from] == '"')
      from = std::min(line.find('"', from + 1), line.size() - 1) + 1;
    const size_t end = cells.size() + 1 == most
                           ? line.size()
                           : std::min(line.find_first_of(separators, from), line.size());
    const std::string_view cell = line.substr(start, end - start);
    if (separator != ' ' || !trimmed(cell).empty()) cells.push_back(cell);
    start = end + 1;
  }
  while (!cells.empty() && trimmed(cells.back()).empty()) cells.pop_back();
  return cells;
}

// From the first of some neighbouring cells to the last, with what separates them.
std::string_view across(std::span<const std::string_view> cells) {
  return {cells.front().begin(), cells.back().end()};
}

bool is_number(std::string_view cell) { return number<double>(unquoted(cell)).has_value(); }

std::string letters_of(std::string_view heading) {
  std::string letters = lower_case(heading);
  std::erase_if(letters, [](char c) {
    return std::string_view(" _-.:\"#").find(c) != std::string_view::npos;
  });
  return letters;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// How surely a heading stands over names; 0 if it does not.
int as_names(std::string_view heading) {
  const std::string word = letters_of(heading);
  if (is_one_of(word, {"name", "names", "labelname", "labelnames", "classname", "classnames"}))
    return 3;
  if (word.ends_with("name")) return 2;
  return is_one_of(word, {"label", "labels", "class", "classes", "category", "structure", "organ",
                          "action"})
             ? 1
             : 0;
}

// Likewise for the labels' numbers.
int as_numbers(std::string_view heading) {
  const std::string word = letters_of(heading);
  return is_one_of(word, {"id", "index", "idx", "label", "value", "number", "no", "class",
                          "labelid", "labelvalue", "labelindex", "classid", "classindex"})
             ? 1
             : 0;
}

bool is_heading_of_colours(std::string_view heading) {
  return is_one_of(letters_of(heading), {"color", "colour", "rgb", "rgba", "hex", "r", "g", "b",
                                         "a", "red", "green", "blue", "alpha"});
}

// "0 0 0 0  0 0 0 "Clear Label"" in ITK-SNAP; "0 Unknown 0 0 0 0" in FreeSurfer and 3D Slicer.
std::optional<std::string_view> name_among_colours(std::span<const std::string_view> cells) {
  constexpr size_t kItkSnapNumbers = 7;
  const auto numbers = [](auto part) { return std::ranges::all_of(part, is_number); };
  if (cells.size() == kItkSnapNumbers + 1 && cells.back().starts_with('"') &&
      numbers(cells.first(kItkSnapNumbers)))
    return cells.back();
  if (cells.size() >= 5 && numbers(cells.subspan(2))) return cells[1];
  if (cells.size() >= 7 && numbers(cells.last(4)))
    return across(cells.subspan(1, cells.size() - 5));
  return std::nullopt;
}

void add(LabelNames& names, int label, std::string_view name, std::string_view line) {
  if (unquoted(name).empty()) fail("the line \"{}\" lacks a name", line);
  if (!names.emplace(label, unquoted(name)).second) fail("the label {} has two names", label);
}

struct Entry {
  int label;
  std::string_view name;
};

std::string_view before_comment(std::string_view line, std::string_view mark) {
  const size_t quote = line.rfind('"');
  return line.substr(0, line.find(mark, quote == std::string_view::npos ? 0 : quote));
}

std::optional<Entry> coloured(std::string_view line) {
  const Cells cells = cells_of(before_comment(line, " #"), ' ');
  const auto label = cells.empty() ? std::nullopt : label_number(cells[0]);
  const auto name = label ? name_among_colours(cells) : std::nullopt;
  return name ? std::optional(Entry{*label, *name}) : std::nullopt;
}

// "1 liver", "1: liver", "1=liver", "1. liver", "1) liver" or "1 - liver".
std::optional<Entry> numbered(std::string_view line) {
  line = trimmed(line);
  const size_t digits = std::min(line.find_first_not_of("0123456789"), line.size());
  const auto label = number<int>(line.substr(0, digits));
  const std::string_view after = line.substr(digits);
  if (!label) return std::nullopt;
  for (const std::string_view mark : {":", "=", ". ", ") ", "- "}) {
    if (trimmed(after).starts_with(mark) && (mark != "- " || after[0] == ' '))
      return Entry{*label, trimmed(after).substr(mark.size())};
  }
  return trimmed(after) != after ? std::optional(Entry{*label, after}) : std::nullopt;
}

// "liver: 1" or "liver=1".
std::optional<Entry> assigned(std::string_view line) {
  const size_t mark = line.find_last_of(":=");
  const auto label =
      mark == std::string_view::npos ? std::nullopt : label_number(line.substr(mark + 1));
  return label ? std::optional(Entry{*label, line.substr(0, mark)}) : std::nullopt;
}

// The lines from `first` on are a table's rows, and those before them its title and headings.
// Empty unless most lines are rows, since a few names in a list may look like them.
template <typename IsRow>
std::optional<size_t> first_row(const Lines& lines, IsRow is_row) {
  const auto first = static_cast<size_t>(std::ranges::find_if(lines, is_row) - lines.begin());
  const auto rows = static_cast<size_t>(std::ranges::count_if(lines, is_row));
  if (rows == 0 || first > kMostTitleLines || 2 * rows < lines.size() - first) return std::nullopt;
  const auto stray =
      std::find_if_not(lines.begin() + static_cast<int64_t>(first), lines.end(), is_row);
  if (stray != lines.end() && 2 * rows <= lines.size()) return std::nullopt;
  if (stray != lines.end())
    fail("the line \"{}\" lacks the number that the others have; mend it, or put # before it",
         *stray);
  return first <= rows + 1 ? std::optional(first) : std::nullopt;
}

std::optional<LabelNames> from_entries(const Lines& lines,
                                       std::optional<Entry> (*read)(std::string_view)) {
  const auto first =
      first_row(lines, [&](std::string_view line) { return read(line).has_value(); });
  if (!first) return std::nullopt;
  const std::optional<Entry> opening = read(lines[*first]);
  if (*first == 1 && read == numbered && opening && opening->label == 1 &&
      !trimmed(lines[0]).ends_with(':'))
    fail("\"{}\" could be a title, or the name of 0; put # or 0 before it", trimmed(lines[0]));
  LabelNames names;
  for (const std::string_view line : std::span(lines).subspan(*first)) {
    if (const auto entry = read(line)) add(names, entry->label, entry->name, line);
  }
  return names;
}

// Cells between separators, of which a column holds numbers.
class Table {
 public:
  Table(std::span<const std::string_view> lines, Cells headings, char separator)
      : lines_(lines), headings_(std::move(headings)) {
    for (const std::string_view line : lines) rows_.push_back(cells_of(line, separator));
    width_ = std::ranges::min(rows_, {}, &Cells::size).size();
    if (headings_.size() < 2) headings_.clear();
  }

  // Empty if no column is all numbers.
  std::optional<LabelNames> names() const {
    std::vector<size_t> numbers;
    std::vector<size_t> words;
    for (size_t column = 0; column < width_; ++column) {
      if (is_heading_of_colours(heading(column))) continue;
      if (all_in(column, [](auto cell) { return label_number(cell).has_value(); })) {
        numbers.push_back(column);
      } else if (!all_in(column, is_number)) {
        words.push_back(column);
      }
    }
    if (numbers.empty()) return std::nullopt;
    const size_t labels = column_of_labels(numbers);
    if (labels > 0 && !headings_.empty() && as_numbers(heading(labels)) == 0) {
      fail(
          "the column \"{}\" may not hold the labels' numbers; head it \"id\" if it does, and else "
          "delete it",
          trimmed(heading(labels)));
    }
    // The names may be numbers too.
    for (size_t column = 0; words.empty() && column < width_; ++column) {
      const bool is_second = headings_.empty() && width_ == 2 && column == 1;
      if (column != labels && (is_second || as_names(heading(column)) > 0)) words = {column};
    }
    if (words.empty()) fail("no column has a name in every line");
    // Names that hold the separator, without quotes.
    const bool is_rest = labels == 0 && (headings_.empty() ? is_ragged() : headings_.size() == 2);
    const size_t column = is_rest ? 1 : best(words, as_names, "name");
    LabelNames names;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const std::span<const std::string_view> row = rows_[i];
      if (!is_rest && row.size() > std::max(headings_.size(), width_))
        fail("the line \"{}\" has more cells than the others; put its name in quotes", lines_[i]);
      add(names, label_number(row[labels]).value_or(0),
          is_rest ? across(row.subspan(1)) : row[column], lines_[i]);
    }
    return names;
  }

 private:
  template <typename Holds>
  bool all_in(size_t column, Holds holds) const {
    return std::ranges::all_of(rows_, [&](const Cells& row) { return holds(row[column]); });
  }

  bool is_ragged() const {
    return width_ == 2 && std::ranges::max(rows_, {}, &Cells::size).size() > 2;
  }

  std::string_view heading(size_t column) const {
    return column < headings_.size() ? headings_[column] : "";
  }

  size_t column_of_labels(std::vector<size_t> numbers) const {
    if (headings_.empty() && width_ == 2) return numbers[0];
    const auto same_as_first = [&](size_t column) {
      return std::ranges::all_of(rows_, [&](const Cells& row) {
        return label_number(row[column]) == label_number(row[numbers[0]]);
      });
    };
    const bool has_colours = headings_.empty() && numbers.size() >= 4 && numbers[0] == 0;
    return has_colours || std::ranges::all_of(numbers, same_as_first)
               ? numbers[0]
               : best(numbers, as_numbers, "id");
  }

  size_t best(std::vector<size_t> columns, int (*rank)(std::string_view),
              const char* wanted) const {
    const auto rank_of = [&](size_t column) { return rank(heading(column)); };
    const int highest = rank_of(std::ranges::max(columns, {}, rank_of));
    std::erase_if(columns, [&](size_t column) { return rank_of(column) < highest; });
    if (columns.size() > 1) {
      fail("columns {} and {} could both hold the labels' {}s; head the right one alone \"{}\"",
           columns[0] + 1, columns[1] + 1, wanted, wanted);
    }
    return columns[0];
  }

  std::span<const std::string_view> lines_;
  Cells headings_;
  std::vector<Cells> rows_;
  size_t width_ = 0;  // of the shortest row
};

std::optional<LabelNames> from_table(const Lines& lines, std::string_view comment, char separator) {
  const auto first = first_row(lines, [&](std::string_view line) {
    const Cells cells = cells_of(line, separator);
    return std::ranges::count_if(cells, [](auto cell) { return !trimmed(cell).empty(); }) > 1 &&
           std::ranges::any_of(cells, [](auto cell) { return label_number(cell).has_value(); });
  });
  if (!first) return std::nullopt;
  Cells headings = cells_of(*first > 0 ? lines[*first - 1] : comment, separator);
  if (*first == 0 && std::ranges::none_of(headings, as_names)) headings.clear();
  return Table(std::span(lines).subspan(*first), headings, separator).names();
}

// Columns between spaces, under headings of which one is for names and one for numbers.
std::optional<LabelNames> from_spaced_table(const Lines& lines) {
  const Cells headings = cells_of(lines[0], ' ');
  const bool is_table = headings.size() > 1 && lines.size() > 1 &&
                        std::ranges::any_of(headings, as_names) &&
                        std::ranges::any_of(headings, as_numbers);
  return is_table ? Table(std::span(lines).subspan(1), headings, ' ').names() : std::nullopt;
}

// "liver 1" is a name and a number, but "rib 1" beside "rib 2" is a name.
std::optional<LabelNames> from_last_words(const Lines& lines) {
  std::set<std::string_view> stems;
  LabelNames names;
  for (const std::string_view line : lines) {
    const size_t space = trimmed(line).find_last_of(kSpaces);
    if (space == std::string_view::npos) return std::nullopt;
    const auto label = label_number(trimmed(line).substr(space));
    const std::string_view stem = trimmed(trimmed(line).substr(0, space));
    if (!label || !stems.insert(stem).second || !names.emplace(*label, unquoted(stem)).second)
      return std::nullopt;
  }
  return names;
}

LabelNames counted(std::span<const std::string_view> list) {
  LabelNames names;
  for (const std::string_view name : list) add(names, static_cast<int>(names.size()), name, name);
  return names;
}

LabelNames from_list(Lines lines) {
  if (as_numbers(lines[0]) > as_names(lines[0]) && lines.size() > 1 && is_number(lines[1]))
    fail("it has a column of numbers, and none of names");
  for (const char separator : std::string_view(";\t,")) {
    const Cells first = cells_of(lines[0], separator, kMostLines);
    if (first.size() < 2) continue;
    const auto heading = std::ranges::max_element(first, {}, as_names);
    if (lines.size() == 1) {  // as DeepStream's classifiers have it
      if (as_names(*heading) > 0 && as_numbers(first[0]) > 0) fail("it has only headings");
      return counted(first);
    }
    if (as_names(*heading) == 0) continue;
    const auto column = static_cast<size_t>(heading - first.begin());
    for (std::string_view& line : lines) {
      const Cells cells = cells_of(line, separator, std::max(first.size(), kMostColumns));
      if (cells.size() > first.size() || column >= cells.size())
        fail("the line \"{}\" does not fit the headings; mend it, or put its name in quotes", line);
      line = cells[column];
    }
    return counted(std::span(lines).subspan(1));
  }
  return counted(std::span(lines).subspan(as_names(lines[0]) > 0 && lines.size() > 1 ? 1 : 0));
}

}  // namespace

std::optional<int> label_number(std::string_view cell) {
  std::string digits = unquoted(cell);
  if (digits.ends_with(".0")) digits.resize(digits.size() - 2);
  const auto label = number<int>(digits);
  return label >= 0 ? label : std::nullopt;
}

LabelNames names_in_lines(std::string_view content) {
  if (std::cmp_greater(std::ranges::count(content, '\n'), kMostLines))
    fail("it has more than the limit of {} lines", kMostLines);
  Lines lines;
  std::string_view comment;  // the last before the first row, which may hold the headings
  for (const std::string_view line : split(content, '\n')) {
    if (trimmed(line).starts_with('#')) {
      if (lines.empty()) comment = line;
    } else if (!trimmed(line).empty()) {
      lines.push_back(before_comment(line, " # "));
    }
  }
  if (lines.empty()) fail("it is empty");
  Lines rows = lines;
  std::erase_if(rows, [](auto row) { return row.find_first_not_of(",;\t \"") == row.npos; });
  if (rows.empty()) fail("it is empty");
  const auto is_coloured = [](std::string_view row) { return coloured(row).has_value(); };
  if (std::ranges::all_of(rows, is_coloured))
    return from_entries(rows, coloured).value_or(LabelNames{});
  for (const char separator : std::string_view("\t;,|")) {
    if (auto names = from_table(rows, comment, separator)) return *names;
  }
  if (auto names = from_spaced_table(rows)) return *names;
  for (const auto read : {coloured, numbered, assigned}) {
    if (auto names = from_entries(rows, read)) return *names;
  }
  if (auto names = from_last_words(rows)) return *names;
  return from_list(lines);
}

}  // namespace cuboid
