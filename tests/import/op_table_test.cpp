#include "import/onnx/op_table.hpp"

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "import/docs_table.hpp"

namespace cuboid::importer::onnx {
namespace {

// "Relu", or "com.microsoft.Gelu".
std::set<std::string> names_in_code() {
  std::set<std::string> names;
  for (const OpEntry& entry : op_table()) {
    names.insert(text("{}{}{}", entry.domain, entry.domain.empty() ? "" : ".", entry.name));
  }
  return names;
}

TEST(OpTable, IsWhatTheDocsList) {
  const auto code = names_in_code();
  const auto docs = names_in_table(OPERATORS_PAGE, "Supported operators");
  for (const std::string& name : code) EXPECT_TRUE(docs.contains(name)) << name << " is not listed";
  for (const std::string& name : docs) EXPECT_TRUE(code.contains(name)) << name << " is not there";
}

TEST(OpTable, VersionsOfAnOpFollowEachOther) {
  const auto& table = op_table();
  for (size_t i = 1; i < table.size(); ++i) {
    if (table[i].name != table[i - 1].name || table[i].domain != table[i - 1].domain) continue;
    EXPECT_EQ(table[i].first_opset, table[i - 1].last_opset + 1) << table[i].name;
  }
}

TEST(OpTable, PicksTheEntryOfTheOpset) {
  EXPECT_EQ(find_op("", "Softmax", 12).last_opset, 12);
  EXPECT_EQ(find_op("", "Softmax", 13).first_opset, 13);
  EXPECT_EQ(find_op("", "Resize", 9).first_opset, 10);
  EXPECT_EQ(find_op("", "MaxPool3D", 9).domain, kTensorFlowDomain);
  EXPECT_THROW(find_op("com.example", "Relu", 13), Refusal);
}

}  // namespace
}  // namespace cuboid::importer::onnx
