#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/common/builder.hpp"
#include "import/common/run_facts.hpp"

namespace cuboid::importer {

// A value of the bounded graph. Along each axis, the elements of `shape`, which may have counts in
// it, come first. The rest is padding, and may hold anything.
struct Padded {
  Value value;
  Shape shape;
};

// The bounds and the run-time values of counted extents, and the moves that depend on them.
class Padding {
 public:
  // `values` gives what each value of the counted graph has become so far.
  Padding(const RunFacts& facts, GraphBuilder& target,
          const std::vector<std::optional<Value>>& values)
      : facts_(facts), target_(target), values_(values) {}

  Dim bound(const Dim& dim);
  Shape bound(const Shape& shape);
  bool is_known(const Dim& dim) const;  // whether its counts have been computed
  Value actual(const Dim& dim);         // int64, of rank 0

  // True but in the padding of `axes`. Empty when they have none.
  std::optional<Value> is_real(const Shape& shape, const std::vector<int>& axes);
  Value filled(const Padded& x, const std::vector<int>& axes, double fill);
  // With the padding of `shape`, whose extents equal x's in any run that passes its checks. An
  // extent of 1 stays, to broadcast.
  Value fitted(const Padded& x, const Shape& shape);

  Value reshaped(const Padded& x, const Shape& shape);
  Value sliced(const Padded& x, const Slice& op);
  Value concatenated(const std::vector<Padded>& parts, int axis, const Shape& result);
  Value surrounded(const Padded& x, const Pad& op, std::optional<Value> fill);

 private:
  Dim substituted(const Dim& dim, const std::vector<Dim>& counts) const;
  bool rises(const Dim& dim) const;
  Value sources(const Shape& from, const Shape& to);

  const RunFacts& facts_;
  GraphBuilder& target_;
  const std::vector<std::optional<Value>>& values_;
  std::vector<Dim> highest_;  // of the first counts
  std::map<std::vector<int64_t>, Dim> bounds_;
  std::map<std::vector<int64_t>, Value> actuals_;
};

// Cut, or grown with zeros.
Value with_length(Value x, int axis, const Dim& length);

}  // namespace cuboid::importer
