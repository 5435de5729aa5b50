#include "builder/selftest/selftest.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include <nlohmann/json.hpp>
#include "cuda/rig.hpp"

namespace cuboid::test {
namespace {

// Makes the softmax kernels give logarithms.
class FaultyCompiler final : public cuda::Compiler {
 public:
  std::string identity() const override { return "faulty " + rig().compiler->identity(); }
  int cuda_version() const override { return rig().compiler->cuda_version(); }

  Bytes compile(const std::string& source) const override {
    constexpr std::string_view kRight = "kLogarithm = false";
    std::string changed = source;
    if (const size_t at = changed.find(kRight); at != std::string::npos)
      changed.replace(at, kRight.size(), "kLogarithm = true");
    return rig().compiler->compile(changed);
  }
};

TEST(SelfTest, PassesEachFamilyButAFaultyOne) {
  const FaultyCompiler compiler;
  const Json report = self_test({rig().gpu, compiler, rig().cache_folder, 4, {2, 4, 10}},
                                {.precision = Precision::kFp16});
  EXPECT_EQ(report.at("passed"), false);
  std::set<std::string> families;
  for (const Json& test : report.at("tests")) {
    const bool is_faulty = test.at("layer") == "softmax" || test.at("family") == "stored scores";
    EXPECT_EQ(test.at("is_right"), !is_faulty) << test;
    EXPECT_GT(test.at("ms"), 0) << test;
    families.insert(test.at("family").get<std::string>());
  }
  EXPECT_THAT(families,
              testing::IsSupersetOf({"depthwise", "pool", "max pool", "channel sums", "map", "pad",
                                     "sample", "lines", "sort", "gather", "scatter", "row norm"}));
  if (rig().gpu->spec().features.wgmma) {
    EXPECT_THAT(families, testing::IsSupersetOf({"mma", "wgmma", "marching", "running softmax"}));
  }
}

}  // namespace
}  // namespace cuboid::test
