#pragma once

#include <optional>
#include <vector>

#include "base/json.hpp"
#include "builder/calibration/cache.hpp"
#include "builder/model.hpp"

namespace cuboid::calibration {

using Sample = std::vector<Tensor>;  // the inputs of one run, in the signature's order and types

// At most `most` of the items, at even distances.
template <typename T>
std::vector<T> spread_over(const std::vector<T>& items, size_t most) {
  if (items.size() <= most) return items;
  std::vector<T> chosen;
  for (size_t i = 0; i < most; ++i)
    chosen.push_back(items[((2 * i) + 1) * items.size() / (2 * most)]);
  return chosen;
}

// What one network is calibrated on.
struct Data {
  // The samples of each scan or video stay together, so that the check sees none that it has met.
  std::vector<std::vector<Sample>> cases;
  bool gives_probabilities = false;  // this and the next are about the first output
  std::optional<double> threshold;   // at which a recipe cuts each of its channels
};

struct Outcome {
  std::vector<Json> reports;  // one for each network
  Scales scales;              // without those of the layers that are kept in floats
  RangeMethod method = RangeMethod::kMax;
};

// Quantises each network of the model, as far as the options' bound holds on data that is kept out
// of the calibration.
Outcome calibrate(Model& model, const std::vector<Data>& networks, const BuildOptions& options);

}  // namespace cuboid::calibration
