#include "import/tensorflow/op_table.hpp"

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "import/docs_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

TEST(TensorFlowTable, IsWhatTheDocsList) {
  const std::vector<std::string_view> ops = supported_ops();
  EXPECT_EQ(names_in_table(TENSORFLOW_PAGE, "Supported ops"),
            std::set<std::string>(ops.begin(), ops.end()));
}

}  // namespace
}  // namespace cuboid::importer::tensorflow
