#pragma once

#include <optional>
#include <vector>

#include "passes/rewriter.hpp"

namespace cuboid::passes {

// A value that, reshaped to `own`, broadcasts to matrices of the given batch.
struct Stacked {
  ValueId value = 0;
  Shape own;
  Shape batch;
};

// Collects an Attention's score, in float32 and bool alone. Whatever cannot be written so gives
// nothing, and leaves the expression fit to go on with.
class ScoreExpr {
 public:
  explicit ScoreExpr(Rewriter& edit);

  int product(double scale);
  std::optional<int> apply(const Expr& map, const std::vector<int>& operands);
  // A mask that is computed from a vector of the queries and one of the keys becomes that
  // computation, so that it is never stored.
  std::optional<int> term(ValueId value, const Shape& batch);

  // Operand i + 1 of the expression is term i. Empty if a kernel would not take that much.
  struct Finished {
    Expr expr;
    std::vector<Stacked> terms;
  };
  std::optional<Finished> finish(int result) const;

 private:
  std::optional<int> computed(const Stacked& term, int depth);
  std::optional<int> stored(const Stacked& term);
  bool is_zero(int instruction) const;
  bool is_finite_term(int instruction) const;
  int applied(ScalarOp op, const std::array<int, 3>& arguments);
  int selected(int condition, int chosen, int otherwise);
  int bounded(int instruction, double bound);

  Rewriter& edit_;
  Expr expr_;
  std::vector<double> bounds_;  // of the instructions that stand for integers
  std::vector<Stacked> terms_;
};

}  // namespace cuboid::passes
