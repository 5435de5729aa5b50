#include "jobs/volume/scores.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace cuboid {
namespace {

// As a logit, a probability that rounds to 0 beside 1 in any float.
constexpr float kNever = -100;

ScoreKind kind_of(std::span<const WindowNetwork> networks, const Recipe& recipe) {
  const WindowNetwork* known = nullptr;
  const WindowNetwork* unknown = nullptr;
  for (const WindowNetwork& network : networks) {
    if (network.score_kind() == ScoreKind::kUnknown) {
      unknown = &network;
    } else if (known == nullptr) {
      known = &network;
    } else if (network.score_kind() != known->score_kind()) {
      fail(
          "\"{}\" gives {} and \"{}\" gives {}, which cannot be averaged; export both with the "
          "same last layer",
          known->path(), name_of(known->score_kind()), network.path(),
          name_of(network.score_kind()));
    }
  }
  if (known != nullptr && unknown != nullptr && recipe.scores != ScoreKind::kUnknown &&
      recipe.scores != known->score_kind()) {
    fail("\"{}\" gives {}, which cannot be averaged with the {} of \"{}\"", known->path(),
         name_of(known->score_kind()), name_of(recipe.scores), unknown->path());
  }
  if (recipe.scores != ScoreKind::kUnknown) return recipe.scores;
  if (unknown == nullptr) return networks[0].score_kind();
  if (networks.size() == 1) return ScoreKind::kUnknown;
  fail(
      "\"{}\" does not show whether it gives logits or probabilities, which cannot be averaged "
      "with each other; if all the models give one kind, name it with --scores",
      unknown->path());
}

void check_counts(const Recipe& recipe, int64_t classes) {
  if (classes > kLargestLabel + 1)
    fail("the model has {} classes, more than a label map holds", classes);
  if (!recipe.regions.empty() && std::ssize(recipe.regions) != classes) {
    fail(
        "the recipe has {} regions, but the model gives {} channel(s); check that they belong "
        "together",
        recipe.regions.size(), classes);
  }
  std::vector<int> channels(recipe.regions.size());
  std::iota(channels.begin(), channels.end(), 0);
  if (!recipe.region_order.empty() && !std::ranges::is_permutation(recipe.region_order, channels)) {
    fail("--region-order must name the channel of each of the {} --regions once, counting from 0",
         channels.size());
  }
  if (recipe.threshold && recipe.regions.empty() && classes > 1) {
    fail("the model gives {} channels, and --threshold is for one, or for --regions; drop it",
         classes);
  }
  if (recipe.scores == ScoreKind::kLabels && classes > 1)
    fail("the model gives {} channels, but labels are one; drop --scores labels", classes);
}

Labelling labelling_of_output(std::span<const WindowNetwork> networks, const Recipe& recipe,
                              bool needs_probabilities) {
  const int64_t classes = networks[0].classes();
  check_counts(recipe, classes);
  const bool takes_largest = classes > 1 && recipe.regions.empty();
  const bool needs_kind = !takes_largest || needs_probabilities || networks.size() > 1;
  const ScoreKind kind = needs_kind ? kind_of(networks, recipe) : ScoreKind::kUnknown;
  Labelling labelling{.classes = classes, .kind = kind};
  labelling.background.assign(classes, kind == ScoreKind::kProbabilities ? 0 : kNever);
  if (takes_largest) {
    labelling.background[0] = kind == ScoreKind::kProbabilities ? 1 : 0;
    labelling.rule = text("arg-max over {} classes", classes);
    return labelling;
  }
  const bool is_mask = networks[0].gives_integers() && kind == ScoreKind::kProbabilities;
  if ((kind == ScoreKind::kLabels || is_mask) && !recipe.threshold && recipe.regions.empty())
    return {.classes = 1, .are_labels = true, .background = {0}, .rule = "the model's own labels"};
  if (!recipe.threshold && kind != ScoreKind::kLogits && kind != ScoreKind::kProbabilities) {
    fail(
        "the graph of \"{}\" does not show what its output \"{}\" holds; add --scores logits to "
        "cut "
        "it at 0, --scores probabilities to cut it at 0.5, {}or --threshold X",
        networks[0].path(), networks[0].output_name(), classes == 1 ? "--scores labels, " : "");
  }
  labelling.regions = recipe.regions.empty() ? std::vector{1} : recipe.regions;
  labelling.order = recipe.region_order;
  labelling.threshold = recipe.threshold.value_or(kind == ScoreKind::kLogits ? 0 : 0.5);
  for (float& score : labelling.background)
    score = std::min(score, static_cast<float>(labelling.threshold));
  const std::string what =
      recipe.regions.empty()
          ? text("one channel of {}", recipe.threshold ? "scores" : name_of(kind))
          : text("{} regions", classes);
  labelling.rule = text("{}, above {:g}", what, labelling.threshold);
  return labelling;
}

}  // namespace

Labelling labelling_for(std::span<const WindowNetwork> networks, const Recipe& recipe,
                        bool writes_scores) {
  const bool inverts_probabilities = recipe.inverted == Inverted::kProbabilities;
  Labelling labelling =
      labelling_of_output(networks, recipe, writes_scores || inverts_probabilities);
  if (!inverts_probabilities || labelling.kind == ScoreKind::kProbabilities) return labelling;
  if (labelling.kind != ScoreKind::kLogits) {
    fail(
        "--invert probabilities needs logits or probabilities, and the graph of \"{}\" shows "
        "neither; name its output with --scores, or drop --invert",
        networks[0].path());
  }
  labelling.activates = true;
  labelling.kind = ScoreKind::kProbabilities;
  labelling.threshold = 1 / (1 + std::exp(-labelling.threshold));
  labelling.background.assign(labelling.classes, 0);
  if (labelling.regions.empty()) labelling.background[0] = 1;
  labelling.rule += labelling.regions.empty() ? ", after the softmax" : ", through the sigmoid";
  return labelling;
}

LabelNames checked_names(const LabelNames& names, const Labelling& labelling) {
  if (names.empty() || labelling.are_labels) return names;
  if (labelling.regions.empty()) return names_of_labels(names, labelling.classes);
  if (labelling.regions == std::vector{1}) return names_of_labels(names, 2);
  for (const int label : labelling.regions) {
    if (!names.contains(label))
      fail(
          "a region gives the label {}, which has no name; a plain list starts with the "
          "background, 0",
          label);
  }
  return names;
}

}  // namespace cuboid
