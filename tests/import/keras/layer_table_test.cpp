#include "import/keras/layer_table.hpp"

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "base/files.hpp"

namespace cuboid::importer::keras {
namespace {

using Names = std::set<std::string>;

template <typename Entry>
Names names_in_code(const std::vector<Entry>& entries, std::string_view Entry::* column) {
  Names names;
  for (const Entry& entry : entries) {
    for (const std::string_view name : split_text(entry.*column, ' ')) names.emplace(name);
  }
  return names;
}

// The words in backquotes in the table under `heading`. "Conv{1,2}D" stands for two.
Names names_in_docs(const std::string& heading) {
  const std::string page(map_file(KERAS_PAGE).chars());
  const size_t start = page.find("\n|", page.find("# " + heading + "\n"));
  const std::string table = page.substr(start, page.find("\n\n", start) - start);
  const std::vector<std::string_view> pieces = split_text(table, '`');
  Names names;
  for (size_t i = 1; i < pieces.size(); i += 2) {
    const std::string_view name = pieces[i];
    const size_t open = name.find('{');
    const size_t close = name.find('}');
    if (open == std::string_view::npos) {
      names.emplace(name);
      continue;
    }
    for (const std::string_view rank : split_text(name.substr(open + 1, close - open - 1), ',')) {
      names.insert(text("{}{}{}", name.substr(0, open), rank, name.substr(close + 1)));
    }
  }
  return names;
}

void expect_same(const Names& code, const Names& docs) {
  for (const std::string& name : code) EXPECT_TRUE(docs.contains(name)) << name << " is not listed";
  for (const std::string& name : docs) EXPECT_TRUE(code.contains(name)) << name << " is not there";
}

TEST(KerasTables, AreWhatTheDocsList) {
  expect_same(names_in_code(all_layers(), &LayerEntry::classes), names_in_docs("Layers"));
  const std::vector<FunctionEntry> functions = all_functions();
  expect_same(names_in_code(functions, &FunctionEntry::keras), names_in_docs("Keras 3 operations"));
  expect_same(names_in_code(functions, &FunctionEntry::tensorflow), names_in_docs("TFOpLambda"));
  expect_same(names_in_code(functions, &FunctionEntry::graph), names_in_docs("TensorFlowOpLayer"));
}

TEST(KerasNames, AreSnakeCasedAsInKeras) {
  EXPECT_EQ(snake_case("Conv3DTranspose"), "conv3d_transpose");
  EXPECT_EQ(snake_case("ConvLSTM2D"), "conv_lstm2d");
  EXPECT_EQ(snake_case("PReLU"), "p_re_lu");
  EXPECT_EQ(snake_case("RMSNormalization"), "rms_normalization");
}

}  // namespace
}  // namespace cuboid::importer::keras
