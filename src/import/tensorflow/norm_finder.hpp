#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "import/common/builder.hpp"

namespace cuboid::importer::tensorflow {

class Call;

// What a tensor is, in terms of the mean and variance of x over `axes`.
struct Moment {
  enum class Kind : uint8_t {
    kSum,
    kMean,
    kMinusMean,
    kSquaredMean,
    kCentred,  // x - mean
    kZero,     // the mean of that, which Keras 3 subtracts for its rounding error
    kSquaredDeviation,
    kSumOfSquares,  // of the deviations
    kSquare,        // x * x; it has no axes yet
    kMeanSquare,
    kVariance,  // with epsilon added, as in all that follow
    kDeviation,
    kFactor,  // gamma / deviation
    kScaled,  // x * factor
    kScaledMean,
    kOffset,  // beta - mean * factor
    kNorm,
  };
  Kind kind;
  Value x;
  std::vector<int> axes;
  double epsilon = 0;
  std::optional<Value> gamma;
  std::optional<Value> beta;
  ValueId factor = -1;
};

// TensorFlow spells a layer, group or instance norm in a dozen nodes. A Norm in their place is
// faster, and keeps its statistics in float32 at any precision.
class NormFinder {
 public:
  // Sees each node with its result, and returns that or, at the end of a norm, a better one.
  Value follow(Call& call, Value result);

 private:
  const Moment* find(Value value, Moment::Kind kind) const;
  std::optional<Moment> after_reduction(Call& call) const;
  std::optional<Moment> after_unary(const Call& call) const;
  std::optional<Moment> after_binary(const Call& call, Value a, Value b) const;
  std::optional<Moment> finished(const Call& call, Value a, Value b) const;

  std::map<ValueId, Moment> moments_;
};

}  // namespace cuboid::importer::tensorflow
