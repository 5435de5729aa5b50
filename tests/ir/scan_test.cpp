#include "ir/scan.hpp"

#include <gmock/gmock.h>

#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid {
namespace {

using test::error_of;
using test::GraphBuilder;
using testing::HasSubstr;

class ScanInference : public testing::Test {
 protected:
  // Adds each item to a state of that shape, and stacks the sums.
  Scan running_sum(const Shape& shape) {
    GraphBuilder body{g.new_body()};
    const ValueId state = add_body_input(body, {DType::kF32, shape});
    const ValueId sum =
        body.map(ScalarOp::kAdd, {state, add_body_input(body, {DType::kF32, shape})});
    add_body_output(body, sum);
    add_body_output(body, sum);
    return {std::make_shared<Graph>(body), 1, {0}, {1}};
  }
  std::string refusal(const Scan& scan, const std::vector<Shape>& shapes) {
    std::vector<ValueId> inputs;
    for (const Shape& shape : shapes) inputs.push_back(g.input(shape));
    return error_of([&] { g.add(scan, inputs); });
  }

  GraphBuilder g;
  Dim t = g.symbol("t");
  Dim c = g.symbol("c");
};

TEST_F(ScanInference, PrintsWithItsBody) {
  const ValueId state = g.input({3});
  g.output(g.add(running_sum({3}), {state, g.input({t, c})}) + 1);
  EXPECT_EQ(to_text(g), R"(%0 = Input : float32[3]  # x0
%1 = Input : float32[t,c]  # x1
%2, %3 = Scan{states=1 sequence_axes=[0] output_axes=[1]}(%0, %1) : float32[3]
  %0 = Input : float32[3]  # in0
  %1 = Input : float32[3]  # in1
  %2 = Map{add($0, $1)}(%0, %1) : float32[3]
  output out0 = %2
  output out1 = %2
output y0 = %3
require c == 3
)");
  EXPECT_EQ(g.shape(3), (Shape{3, t}));
}

TEST_F(ScanInference, TakesOverTheRequirementsOfItsBody) {
  GraphBuilder body{g.new_body()};
  add_body_output(body, body.add(TopK{0, 5}, {add_body_input(body, {DType::kF32, {c}})}));
  g.add(Scan{std::make_shared<Graph>(body), 0, {0}, {0}}, {g.input({t, c})});
  const std::vector<Extents> too_few = {{2, 4}};
  EXPECT_THAT(error_of([&] { bind_symbols(g.signature(), too_few); }), HasSubstr("at least k"));
}

TEST_F(ScanInference, RefusesOperandsThatDoNotSuitTheBody) {
  const Scan sum = running_sum({3});
  EXPECT_THAT(refusal(sum, {{3}}), HasSubstr("takes 2 inputs"));
  EXPECT_THAT(refusal(sum, {{4}, {t, 3}}), HasSubstr("4 is not 3"));
  EXPECT_THAT(refusal(sum, {{3}, {t, 3, 1}}), HasSubstr("but gets float32[3,1]"));
  EXPECT_THAT(refusal(sum, {{3}, {0, 3}}), HasSubstr("at least one step"));
  EXPECT_THAT(refusal({sum.body, 0, {0, 0}, {0, 0}}, {{2, 3}, {4, 3}}), HasSubstr("one length"));
}

TEST_F(ScanInference, RefusesAttributesThatDoNotSuitTheBody) {
  const auto body = running_sum({3}).body;
  const std::vector<Shape> shapes = {{3}, {t, 3}};
  EXPECT_THAT(refusal({nullptr, 1, {0}, {0}}, shapes), HasSubstr("no body"));
  EXPECT_THAT(refusal({body, 2, {}, {}}, shapes), HasSubstr("needs a sequence"));
  EXPECT_THAT(refusal({body, -1, {0}, {0}}, shapes), HasSubstr("-1 states"));
  EXPECT_THAT(refusal({body, 1, {0}, {}}, shapes), HasSubstr("its body has 2 outputs"));
  EXPECT_THAT(refusal({body, 1, {2}, {0}}, shapes), HasSubstr("no axis 2"));
  EXPECT_THAT(refusal({body, 1, {0}, {2}}, shapes), HasSubstr("along axis 2"));
}

TEST_F(ScanInference, RefusesAStateThatChangesItsShape) {
  GraphBuilder body{g.new_body()};
  const ValueId state = add_body_input(body, {DType::kF32, {3}});
  add_body_output(body, body.add(Concat{0}, {state, add_body_input(body, {DType::kF32, {1}})}));
  EXPECT_THAT(refusal({std::make_shared<Graph>(body), 1, {0}}, {{3}, {t, 1}}),
              HasSubstr("4 is not 3"));
}

TEST_F(ScanInference, LimitsNesting) {
  const auto nest = [&](int depth) {
    std::shared_ptr<Graph> inner;
    for (int rank = 0; rank <= depth; ++rank) {
      Graph body = g.new_body();
      const ValueId x = add_body_input(body, {DType::kF32, Shape(rank, 2)});
      add_body_output(body, inner ? body.add(Scan{inner, 0, {0}, {0}}, {x}) : x);
      inner = std::make_shared<Graph>(body);
    }
  };
  EXPECT_EQ(error_of([&] { nest(kMaxScanDepth); }), "no error");
  EXPECT_THAT(error_of([&] { nest(kMaxScanDepth + 1); }), HasSubstr("nest more than"));
}

}  // namespace
}  // namespace cuboid
