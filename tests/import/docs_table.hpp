#pragma once

#include <set>
#include <string>

#include "base/files.hpp"

namespace cuboid::importer {

// The words in backquotes in the second column of the table under `heading`.
inline std::set<std::string> names_in_table(const std::string& path, const std::string& heading) {
  const std::string page(map_file(path).chars());
  const size_t start = page.find("\n|", page.find("## " + heading));
  const size_t end = page.find("\n\n", start);
  std::set<std::string> names;
  int column = 0;
  for (size_t i = start; i < end; ++i) {
    if (page[i] == '\n') column = 0;
    if (page[i] == '|') ++column;
    if (page[i] != '`' || column != 2) continue;
    const size_t close = page.find('`', i + 1);
    names.insert(page.substr(i + 1, close - i - 1));
    i = close;
  }
  return names;
}

}  // namespace cuboid::importer
