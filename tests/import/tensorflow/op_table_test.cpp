#include "import/tensorflow/op_table.hpp"

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "base/files.hpp"

namespace cuboid::importer::tensorflow {
namespace {

// The words in backquotes in the second column of the table under "Supported ops".
std::set<std::string> names_in_docs() {
  const std::string page(map_file(TENSORFLOW_PAGE).chars());
  const size_t start = page.find("\n|", page.find("## Supported ops"));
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

TEST(TensorFlowTable, IsWhatTheDocsList) {
  const std::vector<std::string_view> ops = supported_ops();
  EXPECT_EQ(names_in_docs(), std::set<std::string>(ops.begin(), ops.end()));
}

}  // namespace
}  // namespace cuboid::importer::tensorflow
