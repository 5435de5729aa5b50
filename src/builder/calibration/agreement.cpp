#include "builder/calibration/agreement.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <nlohmann/json.hpp>
#include "base/convert.hpp"
#include "base/text.hpp"

namespace cuboid::calibration {
namespace {

using Kind = Meaning::Kind;

// The first two leave a margin, so that other data keeps Dice 0.99 and 97% of its top classes.
constexpr double kDiceTolerance = 0.007;
constexpr double kClassTolerance = 0.02;
constexpr double kValueTolerance = 0.02;
constexpr double kScoreTolerance = 0.1;  // of values that only lead to labels
// In a smaller label, the voxel or two that any rounding moves would decide.
constexpr int64_t kLeastLabelVoxels = 500;
constexpr int64_t kMostValues = 1 << 18;

// Calls visit(first, stride, count) for each line of scores along `axis`.
template <typename Visit>
void for_each_line(const Tensor& scores, int axis, const Visit& visit) {
  const int64_t count = scores.extents()[axis];
  const int64_t stride = row_major_strides(scores.extents())[axis];
  for (int64_t block = 0; block < scores.count(); block += count * stride) {
    for (int64_t i = 0; i < stride; ++i) visit(scores.data<float>() + block + i, stride, count);
  }
}

}  // namespace

Meaning meaning_of(std::string name, const Extents& input, const Tensor& output,
                   bool are_probabilities) {
  Meaning meaning{.name = std::move(name), .are_probabilities = are_probabilities};
  const Extents& own = output.extents();
  if (!is_float(output.type())) {
    meaning.kind = own.size() >= 3 ? Kind::kLabelMap : Kind::kClasses;
  } else if (own.size() >= 2 && output.count() == own[0] * own[1] && own[1] > 1) {
    meaning.kind = Kind::kClasses;
  } else if (own.size() >= 4 && own.size() == input.size()) {
    const bool fits_first = std::equal(own.begin() + 2, own.end(), input.begin() + 2);
    const bool fits_last = std::equal(own.begin() + 1, own.end() - 1, input.begin() + 1);
    if (!fits_first && !fits_last) return meaning;
    meaning.kind = Kind::kLabelMap;
    if (!fits_first || (fits_last && own.back() < own[1])) meaning.axis = output.rank() - 1;
    if (own[meaning.axis] == 1) meaning.threshold = are_probabilities ? 0.5 : 0;
  }
  return meaning;
}

Digest::Digest(const Tensor& output, const Meaning& meaning) {
  if (!is_float(output.type())) {
    for (int64_t i = 0; i < output.count(); ++i) labels.push_back(output.integer(i));
    return;
  }
  const Tensor scores = output.type() == DType::kF32 ? output : converted(output, DType::kF32);
  int64_t step = (scores.count() / kMostValues) + 1;
  while (step > 1 && std::gcd(step, scores.count()) != 1) ++step;
  for (int64_t i = 0; i < scores.count(); i += step) values.push_back(scores.data<float>()[i]);
  if (meaning.kind == Kind::kValues) return;
  for_each_line(scores, meaning.axis, [&](const float* line, int64_t stride, int64_t count) {
    if (meaning.threshold) {
      for (int64_t i = 0; i < count; ++i)
        labels.push_back(line[i * stride] > *meaning.threshold ? i + 1 : 0);
      return;
    }
    int64_t top = 0;
    for (int64_t i = 1; i < count; ++i) top = line[i * stride] > line[top * stride] ? i : top;
    labels.push_back(top);
    if (meaning.kind != Kind::kClasses) return;
    const auto weight = [&](int64_t i) { return std::exp(line[i * stride] - line[top * stride]); };
    float total = 0;
    for (int64_t i = 0; i < count; ++i) total += weight(i);
    for (int64_t i = 0; i < count; ++i)
      probabilities.push_back(meaning.are_probabilities ? line[i * stride] : weight(i) / total);
  });
}

double Agreement::Overlap::dice() const {
  return 1 - (static_cast<double>(either - (2 * both)) /
              static_cast<double>(std::max(either, 2 * kLeastLabelVoxels)));
}

Agreement::Agreement(Meaning meaning, std::optional<double> tolerance)
    : meaning_(std::move(meaning)), tolerance_(tolerance) {}

void Agreement::add(const Digest& expected, const Digest& actual) {
  // As when a detector finds another number of boxes.
  if (actual.values.size() != expected.values.size() ||
      actual.labels.size() != expected.labels.size()) {
    squared_differences_ = HUGE_VAL;
    return;
  }
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double wanted = expected.values[i];
    const double found = actual.values[i];
    if (std::isfinite(wanted)) {
      squared_differences_ += std::isfinite(found) ? (found - wanted) * (found - wanted) : HUGE_VAL;
      squared_values_ += wanted * wanted;
    }
  }
  for (size_t i = 0; i < expected.probabilities.size(); ++i) {
    const double wanted = std::max(expected.probabilities[i], 0.0F);
    const double found = std::max(actual.probabilities[i], 0.0F);
    moved_probability_ += std::abs(found - wanted) / 2;
    squared_distances_ += std::pow(std::sqrt(found) - std::sqrt(wanted), 2) / 2;
  }
  labels_ += std::ssize(expected.labels);
  for (size_t i = 0; i < expected.labels.size(); ++i) {
    const size_t wanted = expected.labels[i];
    const size_t found = actual.labels[i];
    if (std::max(wanted, found) >= overlaps_.size()) overlaps_.resize(std::max(wanted, found) + 1);
    ++overlaps_[wanted].either;
    ++overlaps_[found].either;
    overlaps_[found].both += wanted == found ? 1 : 0;
  }
}

double Agreement::error() const {
  if (squared_differences_ > 0) return std::sqrt(squared_differences_ / squared_values_);
  // Integers have only their labels to differ by.
  int64_t same = 0;
  for (const Overlap& overlap : overlaps_) same += overlap.both;
  return labels_ == 0 ? 0 : static_cast<double>(labels_ - same) / static_cast<double>(labels_);
}

double Agreement::harm() const {
  if (!(squared_distances_ > 0) || !std::isfinite(error())) return error();
  return std::sqrt(squared_distances_ / static_cast<double>(labels_));
}

std::vector<Agreement::Figure> Agreement::figures() const {
  std::vector<Figure> all;
  double lowest_dice = 1;
  int64_t same = 0;
  for (const Overlap& overlap : overlaps_) {
    lowest_dice = std::min(lowest_dice, overlap.dice());
    same += overlap.both;
  }
  if (meaning_.kind == Kind::kLabelMap)
    all.push_back(
        {"lowest_dice", "lowest Dice", lowest_dice, 1 - tolerance_.value_or(kDiceTolerance), true});
  if (meaning_.kind == Kind::kClasses && labels_ > 0) {
    const double bound = tolerance_.value_or(kClassTolerance);
    const auto count = static_cast<double>(labels_);
    all.push_back(
        {"top_class", "same top class", static_cast<double>(same) / count, 1 - bound, true});
    // A few samples may all keep their class by luck, but their probabilities show the drift. On
    // photographs, the share of classes that change is up to twice the probability that moves.
    all.push_back(
        {"moved_probability", "probability moved", moved_probability_ / count, bound / 2, false});
  }
  const double bound = meaning_.kind == Kind::kValues
                           ? tolerance_.value_or(kValueTolerance)
                           : std::max(tolerance_.value_or(0), kScoreTolerance);
  all.push_back({"relative_error", "relative error", error(), bound, false});
  return all;
}

bool Agreement::holds() const {
  return std::ranges::all_of(figures(), [](const Figure& own) {
    return own.is_least ? own.value >= own.bound : own.value <= own.bound;
  });
}

std::string Agreement::text() const {
  std::vector<std::string> parts;
  for (const Figure& own : figures()) {
    parts.push_back(cuboid::text("{} {:.4f} (at {} {:g})", own.words, own.value,
                                 own.is_least ? "least" : "most", own.bound));
  }
  return join(parts, ", ");
}

Json Agreement::json() const {
  Json members = {{"name", meaning_.name}, {"summary", text()}};
  for (const Figure& own : figures()) {
    members[own.key] = own.value;
    members["bounds"][own.key] = own.bound;
  }
  for (size_t label = 0; label < overlaps_.size() && meaning_.kind == Kind::kLabelMap; ++label) {
    if (overlaps_[label].either > 0)
      members["dice"][std::to_string(label)] = overlaps_[label].dice();
  }
  return members;
}

}  // namespace cuboid::calibration
