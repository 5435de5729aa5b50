#include "ir/graph.hpp"

#include <gmock/gmock.h>

#include <array>

#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid {
namespace {

using test::error_of;
using test::GraphBuilder;
using test::window_of;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr DType kF32 = DType::kF32;
constexpr DType kI64 = DType::kI64;

TensorType f32(Shape shape) { return {kF32, std::move(shape)}; }
TensorType i64(Shape shape) { return {kI64, std::move(shape)}; }

// The type of the op's first result, or the error.
std::string inferred(const Op& op, const std::vector<TensorType>& types) {
  GraphBuilder graph;
  std::vector<ValueId> inputs;
  for (const TensorType& type : types) inputs.push_back(graph.input(type.shape, type.element));
  ValueId result = -1;
  std::string error = error_of([&] { result = graph.add(op, inputs); });
  EXPECT_EQ(graph.nodes().size(), types.size() + (result < 0 ? 0 : 1));
  if (result < 0) return error;
  return std::string(name_of(graph.type(result).element)) + to_text(graph.shape(result));
}

Map sum_map() {
  Expr expr;
  const int first = expr.operand(0, kF32);
  expr.apply(ScalarOp::kAdd, first, expr.operand(1, kF32));
  return {expr};
}

TEST(Expr, SimplifiesAndNamesWhatIsShared) {
  Expr expr;
  const int x = expr.operand(0, kF32);
  expr.apply(ScalarOp::kExp, x);
  const int first = expr.apply(ScalarOp::kAdd, expr.cast(x, kF32), expr.real(0.1, kF32));
  const int second = expr.apply(ScalarOp::kAdd, x, expr.real(0.1, kF32));
  const int gate = expr.apply(ScalarOp::kSigmoid, second);
  const Expr simple = expr.simplified(expr.apply(ScalarOp::kMul, first, gate));
  EXPECT_EQ(simple.to_text(), "t0 = add($0, 0.1); mul(t0, sigmoid(t0))");
  EXPECT_EQ(simple.code.size(), 5);
}

TEST(Expr, KeepsNegativeZeroApartAndConvertsConstants) {
  Expr expr;
  const int zero = expr.real(0, kF32);
  EXPECT_EQ(expr.simplified(expr.apply(ScalarOp::kMin, zero, expr.real(-0.0, kF32))).to_text(),
            "min(0, -0)");
  EXPECT_EQ(expr.simplified(expr.real(300.7, DType::kU8)).to_text(), "255");
  EXPECT_EQ(expr.simplified(expr.integer(2049, DType::kF16)).to_text(), "2048");
}

TEST(Expr, RefusesWrongTypesAndDamagedCode) {
  Expr expr;
  const int real = expr.operand(0, kF32);
  const int whole = expr.operand(1, kI64);
  EXPECT_THAT(error_of([&] { expr.apply(ScalarOp::kAdd, real, whole); }), HasSubstr("one type"));
  EXPECT_THAT(error_of([&] { expr.apply(ScalarOp::kExp, whole); }), HasSubstr("floating-point"));
  EXPECT_THAT(error_of([&] { expr.apply(ScalarOp::kSelect, real, real, real); }),
              HasSubstr("bool"));

  const auto error = [](const Instruction& instruction) {
    return error_of([&] { verify({{instruction}}, std::array{kF32}); });
  };
  EXPECT_THAT(error({.op = ScalarOp::kNeg}), HasSubstr("not an earlier one"));
  EXPECT_THAT(error({.op = ScalarOp::kOperand, .integer = -1}), HasSubstr("operand -1"));
  EXPECT_THAT(error({.op = ScalarOp::kOperand, .type = kI64}), HasSubstr("marked int64"));
  EXPECT_THAT(error({.op = static_cast<ScalarOp>(200)}), HasSubstr("unknown"));
  EXPECT_THAT(error({.type = DType::kBool, .integer = 2}), HasSubstr("cannot hold"));
}

TEST(Inference, GivesEachOpsType) {
  const TensorType x = f32({2, 7, 9, 4});
  const Window window = window_of({3, 2}, 2, 1);
  EXPECT_EQ(inferred(Conv{window, 2}, {x, f32({6, 3, 2, 2})}), "float32[2,4,5,6]");
  EXPECT_EQ(inferred(ConvTranspose{window}, {x, f32({6, 3, 2, 4})}), "float32[2,13,16,6]");
  EXPECT_EQ(inferred(Pool{.window = window}, {x}), "float32[2,4,5,4]");
  EXPECT_EQ(inferred(PoolIndices{window_of({2, 2}, 2), true}, {x}), "int64[2,4,5,4]");
  EXPECT_EQ(inferred(Resize{.axes = {{2, 18}}}, {x}), "float32[2,7,18,4]");
  EXPECT_EQ(inferred(GridSample{}, {x, f32({2, 3, 5, 2})}), "float32[2,3,5,4]");
  EXPECT_EQ(inferred(sum_map(), {f32({1, 0}), f32({3, 1})}), "float32[3,0]");
  EXPECT_EQ(inferred(MatMul{}, {x, f32({1, 7, 4, 5})}), "float32[2,7,9,5]");
  EXPECT_EQ(inferred(Reduce{.axes = {1, 3}}, {x}), "float32[2,1,9,1]");
  EXPECT_EQ(inferred(ArgReduce{2}, {x}), "int64[2,7,1,4]");
  EXPECT_EQ(inferred(NormCoefficients{{{1, 2}, 3, 2}}, {x, f32({4}), f32({4})}),
            "float32[2,1,1,4]");
  EXPECT_EQ(inferred(TopK{1, 3}, {x}), "float32[2,3,9,4]");
  EXPECT_EQ(inferred(Quantize{}, {f32({3}), f32({1}), {DType::kI8, {1}}}), "int8[3]");
  EXPECT_EQ(inferred(Dequantize{}, {i64({3}), {DType::kF16, {1}}, i64({1})}), "float16[3]");
  EXPECT_EQ(inferred(Transpose{{0, 3, 1, 2}}, {x}), "float32[2,4,7,9]");
  EXPECT_EQ(inferred(Slice{{{4, 3, -2}, {9, 0}}}, {f32({5, 2})}), "float32[3,0]");
  EXPECT_EQ(inferred(Concat{1}, {x, x}), "float32[2,14,9,4]");
  EXPECT_EQ(inferred(Pad{.before = {1}, .after = {2}}, {f32({0}), f32({})}), "float32[3]");
  EXPECT_EQ(inferred(Expand{{5, 2}}, {f32({1, 2})}), "float32[5,2]");
  EXPECT_EQ(inferred(Gather{1}, {x, i64({1, 3, 1, 1})}), "float32[2,3,9,4]");
  EXPECT_EQ(inferred(Scatter{0}, {f32({5, 2}), i64({3, 1}), f32({3, 2})}), "float32[5,2]");
}

TEST(Inference, RefusesWhatCannotRun) {
  const TensorType x = f32({2, 7, 4});
  const int64_t huge = int64_t{1} << 40;
  struct Case {
    Op op;
    std::vector<TensorType> inputs;
    const char* error;
  };
  const std::vector<Case> cases = {
      {Input{}, {}, "only with its name"},
      {DimValues{{2}, {1}}, {}, "do not fill"},
      {Iota{-1}, {}, "must not be negative"},
      {Conv{window_of({3})}, {x}, "takes 2 inputs"},
      {Conv{window_of({3})}, {x, f32({6, 3, 3})}, "has 4 channels, but the weights expect 3"},
      {Conv{window_of({3})}, {x, f32({6, 2, 4})}, "the window's size"},
      {Conv{window_of({3}), 0}, {x, f32({6, 3, 4})}, "0 groups"},
      {Conv{window_of({3}), 4}, {x, f32({6, 3, 1})}, "6 filters"},
      {Conv{window_of({3}, 0)}, {x, f32({6, 3, 4})}, "stride 0"},
      {Conv{window_of({3}, 1, -1)}, {x, f32({6, 3, 4})}, "padding must not be negative"},
      {ConvTranspose{window_of({3}, 1, 5)}, {x, f32({6, 3, 4})}, "leave some output"},
      {Pool{.window = window_of({8})}, {x}, "a window of 8 must fit"},
      {Pool{.window = window_of({2, 2})}, {x}, "an input of 4 axes"},
      {Pool{.window = {{.size = huge, .dilation = huge}}}, {x}, "must be from 1 to"},
      {Pool{Pool::Kind::kMean, window_of({2})}, {i64({1, 4, 1})}, "floating-point"},
      {Pool{static_cast<Pool::Kind>(9), window_of({2})}, {x}, "unknown"},
      {Resize{.axes = {{1, 4, -2}}}, {x}, "must be positive"},
      {Resize{.axes = {{0, 4}}}, {f32({0})}, "empty axis"},
      {GridSample{}, {x, f32({2, 5, 2})}, "a coordinate per spatial axis"},
      {sum_map(), {x, f32({2, 7, 3})}, "must broadcast"},
      {sum_map(), {x, f32({4})}, "equal ranks"},
      {sum_map(), {x}, "operand 1"},
      {MatMul{}, {x, x}, "a column per row"},
      {Reduce{.axes = {2, 1}}, {x}, "must ascend"},
      {ArgReduce{0}, {f32({0})}, "must not be empty"},
      {Softmax{3}, {x}, "no axis 3"},
      {Cumulate{.axis = -1}, {x}, "no axis -1"},
      {Norm{{1}, 2, 3}, {x}, "whole groups"},
      {Norm{{1}, 1}, {x}, "both the channel axis"},
      {TopK{1, 8}, {x}, "at least k"},
      {Quantize{.highest = 255}, {f32({3}), f32({1}), i64({1})}, "cannot quantise"},
      {Reshape{{5, 11}}, {x}, "as many elements"},
      {Reshape{Shape(13, 1)}, {f32({})}, "at most 12"},
      {Transpose{{0, 1, 1}}, {x}, "twice"},
      {Transpose{{0, 1}}, {x}, "one per axis"},
      {Slice{{{0, 1, 0}}}, {f32({5})}, "step on axis 0 is 0"},
      {Slice{{{1, 3, 2}}}, {f32({5})}, "inside its input"},
      {Slice{{{1, 3, -1}}}, {f32({5})}, "inside its input"},
      {Concat{1}, {x, f32({2, 7, 1})}, "agree on the other axes"},
      {Pad{Pad::Mode::kEdge, {1}, {0}}, {f32({0})}, "empty axis"},
      {Pad{.before = {1}, .after = {0}}, {f32({2}), f32({1})}, "a scalar"},
      {Expand{{huge, huge, 0}}, {f32({1, 1, 1})}, "overflows"},
      {Expand{{4}}, {f32({2})}, "only an extent of 1"},
      {Gather{0}, {x, x}, "integers"},
      {Scatter{0}, {f32({5, 2}), i64({3, 1}), f32({3, 1})}, "agree on the other axes"},
  };
  for (const Case& each : cases) EXPECT_THAT(inferred(each.op, each.inputs), HasSubstr(each.error));
}

TEST(Graph, PrintsANodeALineAndDropsDeadOnes) {
  GraphBuilder graph;
  const ValueId x = graph.input({1, graph.symbol("depth"), 2});
  graph.relu(x);
  const ValueId weights = graph.random({4, 3, 2});
  const ValueId bias = graph.add_constant(test::floats({1, 1, 4}, {1, 2, 3, 0.5}));
  graph.output(graph.add(Conv{window_of({3}, 2)}, {x, weights},
                         {{"stem", "bias"}, Precision::kFp16}, {sum_map().expr, {bias}}));
  EXPECT_EQ(to_text(without_dead_nodes(graph)),
            "%0 = Input : float32[1,depth,2]  # x0\n"
            "%1 = Constant : float32[4,3,2]\n"
            "%2 = Constant{1 2 3 0.5} : float32[1,1,4]\n"
            "%3 = Conv{size=[3] stride=[2]}(%0, %1) then {add($0, $1)}(%2)"
            " : float32[1,floor((depth+1)/2)-1,4] in fp16  # stem + bias\n"
            "output y0 = %3\n"
            "require floor((depth+1)/2)-1 >= 1\n");
  EXPECT_THAT(graph.readers()[x], ElementsAre(1, 4));
}

TEST(Graph, AFailedNodeLeavesNoRequirement) {
  GraphBuilder graph;
  const ValueId x = graph.input({graph.symbol("n"), 2});
  const ValueId y = graph.input({5, 3});
  EXPECT_THAT(error_of([&] { graph.add(sum_map(), {x, y}); }), HasSubstr("must broadcast"));
  EXPECT_THAT(error_of([&] { graph.add(sum_map(), {x, 7}); }), HasSubstr("value 7"));
  EXPECT_THAT(error_of([&] { graph.input({Dim::symbol(0) * 2}); }), HasSubstr("one symbol"));
  EXPECT_TRUE(graph.signature().requirements.empty());
}

// Halves, doubles, and adds to the input, as a U-Net does.
GraphBuilder skip_connection(int64_t factor) {
  GraphBuilder graph;
  const Dim batch = graph.symbol("batch");
  const ValueId x = graph.input({batch, graph.symbol("depth"), 3});
  const ValueId down = graph.add(Pool{.window = window_of({factor}, factor)}, {x});
  const ValueId up = graph.add(Resize{.axes = {{1, graph.shape(down)[1] * factor}}}, {down});
  graph.output(graph.add(sum_map(), {up, x}, {{"skip"}}));
  graph.output(graph.add(sum_map(), {x, up}));
  return graph;
}

TEST(Signature, EqualDimsAreRequiredOnceAndThePlainerIsKept) {
  const GraphBuilder graph = skip_connection(2);
  const Signature& signature = graph.signature();
  EXPECT_EQ(to_text(signature.outputs[0].type.shape, signature.symbols), "[batch,depth,3]");
  const auto is_equality = testing::Field(&Requirement::relation, Requirement::Relation::kEqual);
  EXPECT_THAT(signature.requirements, testing::Contains(is_equality).Times(1));

  const auto bind = [&](Extents extents) { return bind_symbols(signature, {&extents, 1}); };
  EXPECT_THAT(bind({2, 6, 3}), ElementsAre(2, 6));
  EXPECT_THAT(error_of([&] { bind({2, 7, 3}); }), HasSubstr("at node \"skip\""));
  EXPECT_THAT(error_of([&] { bind({2, 1, 3}); }), HasSubstr("a window of 2 must fit"));
  EXPECT_THAT(error_of([&] { bind({2, 6, 4}); }), HasSubstr("input \"x0\" has shape [2,6,4]"));
  EXPECT_THAT(error_of([&] { bind({2, 6}); }), HasSubstr("3 axes"));
  EXPECT_THAT(error_of([&] { bind({0, 6, 3}); }), HasSubstr("batch must be at least 1"));
}

TEST(Signature, ASymbolHasOneValue) {
  GraphBuilder graph;
  const Dim n = graph.symbol("n");
  graph.input({n, n});
  EXPECT_THAT(error_of([&] { bind_symbols(graph.signature(), std::array{Extents{2, 3}}); }),
              HasSubstr("n is 3 on axis 1, and 2 before it"));
}

TEST(Signature, TypicalSymbolsMeetTheRequirements) {
  EXPECT_THAT(typical_symbols(skip_connection(2).signature()), ElementsAre(1, 64));
  GraphBuilder graph = skip_connection(5);
  EXPECT_THAT(typical_symbols(graph.signature()), ElementsAre(1, 65));
  graph.require({.left = Dim::symbol(0), .right = 3});
  EXPECT_THAT(typical_symbols(graph.signature()), ElementsAre(3, 65));
  graph.require({.left = Dim::symbol(0), .right = 4});
  EXPECT_THAT(error_of([&] { typical_symbols(graph.signature()); }), HasSubstr("--shape"));
}

}  // namespace
}  // namespace cuboid
