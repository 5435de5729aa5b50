#include "support/scans.hpp"

#include <memory>

#include "ir/scan.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

std::shared_ptr<const Graph> finished(GraphBuilder& body, const std::vector<ValueId>& outputs) {
  for (const ValueId output : outputs) add_body_output(body, output);
  return std::make_shared<Graph>(body);
}

ValueId input_of(GraphBuilder& body, Shape shape, DType element = DType::kF32) {
  return add_body_input(body, {element, std::move(shape)});
}

ValueId zeros(GraphBuilder& g, const Shape& shape, DType element = DType::kF32) {
  return g.add(Expand{shape}, {g.scalar(0, static_cast<int>(shape.size()), element)});
}

}  // namespace

GraphBuilder lstm_graph(DType type) {
  constexpr int64_t kUnits = 8;
  GraphBuilder g;
  const Dim n = g.symbol("n");
  const ValueId x = g.input({n, g.symbol("t"), 5}, type);
  const ValueId projected = g.add(MatMul{}, {x, g.random({1, 5, 4 * kUnits}, -1, 1, type)});

  GraphBuilder body{g.new_body()};
  const ValueId hidden = input_of(body, {n, kUnits}, type);
  const ValueId memory = input_of(body, {n, kUnits}, type);
  const ValueId item = input_of(body, {n, 4 * kUnits}, type);
  const ValueId weights = input_of(body, {kUnits, 4 * kUnits}, type);
  const ValueId all = body.map(kAdd, {body.add(MatMul{}, {hidden, weights}), item});
  const auto gate = [&](int64_t i, ScalarOp activation) {
    return body.map(activation, {body.add(Slice{{{0, n}, {i * kUnits, kUnits}}}, {all})});
  };
  const ValueId kept = body.map(kMul, {gate(0, kSigmoid), memory});
  const ValueId next = body.map(kAdd, {kept, body.map(kMul, {gate(1, kSigmoid), gate(2, kTanh)})});
  const ValueId output = body.map(kMul, {gate(3, kSigmoid), body.map(kTanh, {next})});

  const ValueId start = zeros(g, {n, kUnits}, type);
  const ValueId first =
      g.add(Scan{finished(body, {output, next, output}), 2, {1}, {1}},
            {start, start, projected, g.random({kUnits, 4 * kUnits}, -0.5, 0.5, type)});
  for (const int i : {2, 0, 1}) g.output(first + i);
  return g;
}

ScanExample lstm_example() { return {"lstm", lstm_graph(), {{2, 5}, {1, 4}, {3, 1}}}; }

ScanExample conv_recurrence_example() {
  GraphBuilder g;
  const Dim n = g.symbol("n");
  const Dim t = g.symbol("t");
  const ValueId frames = g.conv(g.input({n, t, g.symbol("h"), 9, 3}), 16,
                                {{.size = 1}, {3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}});
  Shape shape = g.shape(frames);
  shape.erase(shape.begin() + 1);

  GraphBuilder body{g.new_body()};
  const ValueId state = input_of(body, shape);
  const ValueId item = input_of(body, shape);
  const ValueId next =
      body.map(kTanh, {body.map(kAdd, {body.conv(state, 16, window_of({3, 3}, 1, 1)), item})});

  const ValueId first =
      g.add(Scan{finished(body, {next, next}), 1, {1}, {1}, true}, {zeros(g, shape), frames});
  g.output(g.conv(first + 1, 2, window_of({1, 1, 1})));
  g.output(g.conv(first, 3, window_of({1, 1})));
  return {"conv_recurrence", g, {{2, 3, 7}, {1, 2, 4}}};
}

ScanExample corners_example() {
  GraphBuilder g;
  const Dim t = g.symbol("t");
  const ValueId a = g.input({3});
  const ValueId b = g.input({3});
  const ValueId by_column = g.input({3, t});

  GraphBuilder body{g.new_body()};
  const ValueId nothing = input_of(body, {0, 2});
  const ValueId left = input_of(body, {3});
  const ValueId right = input_of(body, {3});
  const ValueId total = input_of(body, {}, DType::kI64);
  const ValueId column = input_of(body, {3});
  const ValueId position = input_of(body, {}, DType::kI64);
  const ValueId invariant = input_of(body, {3});
  const ValueId mixed = body.map(kSub, {body.map(kMul, {left, invariant}), column});
  const ValueId sum = body.map(kAdd, {total, position});
  const ValueId constant = body.random({2});
  const ValueId unread = body.map(kExp, {mixed});

  const ValueId first = g.add(
      Scan{finished(body, {nothing, right, mixed, sum, left, unread, sum, constant, nothing}),
           4,
           {1, 0},
           {1, 0, 0, 0, 1}},
      {g.random({0, 2}), a, b, g.scalar(7, 0, DType::kI64), by_column, g.add(Iota{t}, {}), a});
  for (const int i : {0, 3, 4, 6, 7, 8}) g.output(first + i);
  g.output(g.add(Concat{0}, {first + 1, first + 2}));
  return {"corners", g, {{4}, {3}, {1}}};
}

ScanExample nested_example() {
  GraphBuilder g;
  const Dim rows = g.symbol("rows");
  const Dim columns = g.symbol("columns");
  const ValueId x = g.input({rows, columns, 4});

  GraphBuilder inner{g.new_body()};
  const ValueId running = input_of(inner, {4});
  const ValueId next = inner.map(kSin, {inner.map(kAdd, {running, input_of(inner, {4})})});

  GraphBuilder outer{g.new_body()};
  const ValueId carried = input_of(outer, {4});
  const ValueId row = outer.map(kNeg, {input_of(outer, {columns, 4})});
  const ValueId last =
      outer.add(Scan{finished(inner, {next, next}), 1, {0}, {0}, true}, {carried, row});

  const ValueId first =
      g.add(Scan{finished(outer, {last, last + 1}), 1, {0}, {0}}, {g.random({4}), x});
  g.output(first);
  g.output(g.map(kAbs, {first + 1}));
  return {"nested", g, {{3, 2}, {2, 3}, {1, 1}}};
}

std::vector<ScanExample> scan_examples() {
  return {lstm_example(), conv_recurrence_example(), corners_example(), nested_example()};
}

}  // namespace cuboid::test
