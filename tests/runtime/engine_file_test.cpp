#include "runtime/engine_file.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "ir/plugin.hpp"
#include "runtime/op_codec.hpp"
#include "support/graphs.hpp"
#include "support/scans.hpp"
#include "support/tensors.hpp"

namespace cuboid {
namespace {

using test::error_of;
using testing::HasSubstr;

// No attribute has its default, so that one that is dropped shows.
std::vector<Op> one_of_every_op() {
  const Dim n = Dim::symbol(0);
  const Window window = {{3, 2, 4, floor_div(n, 2), 1}, {5, 6, 7, 0, n}};
  Expr expr;
  const int x = expr.cast(expr.operand(1, DType::kI32), DType::kF32);
  expr.apply(ScalarOp::kMax, x, expr.real(0.25, DType::kF32));
  return {
      Input{DType::kU8, {n, 3}},
      Constant{test::int64s({2, 1}, {4, -5})},
      DimValues{{2}, {n * n, 7}},
      Iota{n + 1},
      Conv{window, 2},
      ConvTranspose{window, 3},
      Pool{Pool::Kind::kSum, window, true, true},
      PoolIndices{window, true},
      Resize{{{2, n, 1.5, 0.25, 0.75}},
             Interpolation::kCubic,
             Resize::Coordinates::kTfCropAndResize,
             Resize::Rounding::kCeil,
             true,
             true,
             -0.5,
             9},
      GridSample{Interpolation::kCubic, GridSample::Border::kReflection, true},
      RoiAlign{2, 3, 4, 0.25, false, true},
      Suppress{min(n, 5)},
      Map{expr},
      MatMul{},
      Reduce{Reduce::Kind::kProduct, {0, 2}},
      ArgReduce{1, false, true},
      Norm{{1, 2}, 3, 4, 0.125},
      Softmax{2, true},
      Cumulate{Cumulate::Kind::kProduct, 1, true, true},
      TopK{1, min(n, 5), false},
      Quantize{DType::kU8, 0, 15},
      Dequantize{},
      Reshape{{n, 2}},
      Transpose{{1, 0}},
      Slice{{{n - 1, n, -1}}},
      Concat{3},
      Pad{Pad::Mode::kSymmetric, {1, n}, {2, 3}},
      Expand{{4, n}},
      Gather{2},
      Scatter{1, Scatter::Combine::kMin},
      Scan{nullptr, 2, {1, 0}, {3}, true},
      Plugin{std::make_shared<PluginCall>(PluginCall{
          .name = "com.example::Shift",
          .attributes = {{"by", {2}, {2}}, {"gain", {}, {0.5, 1}}, {"mode", {}, {}, {"wrap"}}}})}};
}

TEST(OpCodec, RestoresEveryOp) {
  std::set<size_t> kinds = {Op(NormCoefficients{}).index(), Op(RowNorm{}).index(),
                            Op(Attention{}).index()};
  for (const Op& op : one_of_every_op()) {
    std::vector<Bytes> weights;
    const Op restored = restore_op(flatten_op(op, weights), weights, 1);
    EXPECT_EQ(to_text(restored), to_text(op));
    EXPECT_EQ(flatten_op(op, weights).name, name_of(op));
    kinds.insert(restored.index());
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Op>);
}

TEST(OpCodec, TakesAnAbsentAttributeAsItsDefault) {
  EXPECT_EQ(to_text(restore_op({"Softmax", {{"axis", {2}}}}, {}, 0)), to_text(Softmax{2}));
}

TEST(OpCodec, RefusesWhatItDoesNotKnow) {
  const auto refusal = [](const FlatOp& flat) {
    return error_of([&] { restore_op(flat, {}, 0); });
  };
  EXPECT_THAT(refusal({"Fourier"}), HasSubstr("Fourier"));
  EXPECT_THAT(refusal({"Softmax", {{"temperature", {1}}}}), HasSubstr("temperature"));
  EXPECT_THAT(refusal({"Softmax", {{"axis", {}}}}), HasSubstr("ends early"));
  EXPECT_THAT(refusal({"Softmax", {{"axis", {1, 2}}}}), HasSubstr("too long"));
  EXPECT_THAT(refusal({"Pad", {{"mode", {77}}}}), HasSubstr("77"));
  EXPECT_THAT(refusal({"Reduce", {{"axes", {1000000}}}}), HasSubstr("1000000"));
  EXPECT_THAT(refusal({"Constant", {{"value", {0, 0, 3}}}}), HasSubstr("holds 3"));
}

TEST(StoredGraph, HoldsTheBodiesOfScans) {
  for (const test::ScanExample& example : test::scan_examples()) {
    const Graph restored = restore_graph(store_graph(example.graph), example.graph.signature());
    EXPECT_EQ(to_text(restored), to_text(example.graph));
  }
}

class EngineFileTest : public testing::Test {
 protected:
  void SetUp() override {
    const Dim depth = graph.symbol("depth");
    const ValueId x = graph.input({1, depth, 4, 2});
    const ValueId y = graph.relu(graph.conv(x, 3, test::window_of({3, 2})));
    const ValueId top = graph.add(TopK{3, 2}, {y}, {{"head/top", "head/sort"}, Precision::kFp32});
    graph.output(top + 1);
    graph.output(x);
    write_engine_file(
        {.producer = "a test",
         .device_kind = "cuda",
         .precision = {Precision::kBf16},
         .signature = graph.signature(),
         .tuning_symbols = {12},
         .graph = store_graph(graph),
         .plans = {{"cuda", "sm_90", Bytes::copy_of("steps", 5), Bytes::copy_of("code", 4)}}},
        path);
    content = map_file(path).chars();
  }
  void TearDown() override { unlink(path.c_str()); }

  std::string refusal_of(const std::string& bytes) {
    unlink(path.c_str());  // rewriting in place makes some file systems sync each time
    std::ofstream(path, std::ios::binary) << bytes;
    return error_of([&] { read_engine_file(path); });
  }

  test::GraphBuilder graph;
  std::string path = text("{}cuboid-{}.engine", testing::TempDir(), getpid());
  std::string content;
};

TEST_F(EngineFileTest, HoldsWhatWasWritten) {
  ASSERT_TRUE(is_engine_file(path));
  const EngineFile file = read_engine_file(path);
  EXPECT_EQ(file.producer, "a test");
  EXPECT_EQ(file.device_kind, "cuda");
  EXPECT_EQ(file.precision.named, Precision::kBf16);
  EXPECT_EQ(file.tuning_symbols, Extents{12});
  ASSERT_EQ(file.plans.size(), 1);
  EXPECT_EQ(file.plans[0].architecture, "sm_90");
  EXPECT_EQ(file.plans[0].description.chars(), "steps");
  EXPECT_EQ(file.plans[0].payload.chars(), "code");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.plans[0].payload.data()) % 64, 0);

  const Graph restored = restore_graph(file, path);
  EXPECT_EQ(to_text(restored), to_text(graph));
  EXPECT_EQ(restored.nodes().back().origin.names, graph.nodes().back().origin.names);
  EXPECT_EQ(restored.nodes().back().origin.precision, Precision::kFp32);
  EXPECT_EQ(test::difference(*restored.constant(1), *graph.constant(1), 0), "");
  ASSERT_FALSE(graph.signature().requirements.empty());
  EXPECT_EQ(restored.signature().requirements.size(), graph.signature().requirements.size());
}

TEST_F(EngineFileTest, OutlivesAWriteToItsFile) {
  const EngineFile file = read_engine_file(path);
  std::ofstream(path, std::ios::binary) << "shorter";
  EXPECT_EQ(file.plans.at(0).payload.chars(), "code");
  EXPECT_EQ(test::difference(*restore_graph(file, path).constant(1), *graph.constant(1), 0), "");
}

TEST_F(EngineFileTest, NoticesAFlippedBitAnywhere) {
  for (size_t i = 0; i < content.size(); ++i) {
    std::string damaged = content;
    damaged[i] = static_cast<char>(damaged[i] ^ (1 << (i % 8)));
    ASSERT_THAT(refusal_of(damaged), HasSubstr(path)) << "byte " << i;
  }
}

TEST_F(EngineFileTest, NoticesAWrongLength) {
  for (size_t size = 8; size < content.size(); size += 13) {
    ASSERT_THAT(refusal_of(content.substr(0, size)), HasSubstr("is damaged")) << size << " bytes";
  }
  EXPECT_THAT(refusal_of(content + '\0'), HasSubstr("is damaged"));
}

TEST_F(EngineFileTest, SaysWhenItIsNewer) {
  content[8] = 3;
  EXPECT_THAT(refusal_of(content), HasSubstr("needs a newer cuboid: it has format 3"));
}

}  // namespace
}  // namespace cuboid
