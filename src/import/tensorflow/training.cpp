#include "import/tensorflow/training.hpp"

#include <algorithm>
#include <cctype>
#include <string>

#include "import/common/layout.hpp"

namespace cuboid::importer::tensorflow {

bool is_training_flag(std::string_view name, DType type, bool is_placeholder) {
  std::string word;
  for (const unsigned char c : name.substr(name.rfind('/') + 1)) {
    if (std::isalpha(c) != 0) word += static_cast<char>(std::tolower(c));
  }
  const auto has = [&](std::string_view part) { return word.find(part) != std::string::npos; };
  if (type == DType::kBool && is_placeholder) {
    const bool misleads = has("not") || has("test") || has("pretrain") || has("constrain");
    return (has("train") || has("phase")) && !misleads;
  }
  constexpr std::string_view kNames =
      "training istraining istrain phasetrain trainphase trainingphase keraslearningphase";
  return (type == DType::kBool || is_placeholder) && std::ranges::count(words_of(kNames), word) > 0;
}

bool is_random(const NodeDef& node) {
  const auto has = [&](std::string_view part) { return node.op.find(part) != std::string::npos; };
  return has("Random") || has("Rng") || has("TruncatedNormal") || has("Multinomial");
}

void refuse_random() {
  refuse("it needs random numbers, as dropout does in training, and an engine draws none",
         "export the model with training=False, or make the noise an input with --cut");
}

bool takes_batch_statistics(const NodeDef& node, std::span<const Item> inputs) {
  if (node.op.starts_with("FusedBatchNorm")) {
    return !node.attributes.contains("is_training") ||
           node.attribute("is_training").integer(kBoolField) != 0;
  }
  if (node.op != "Mean" || inputs.size() != 2 || !inputs[1].is<Value>()) return false;
  const std::optional<Tensor> axes = inputs[1].tensor().constant();
  return axes && axes->count() > 0 && axes->integer(0) == 0;
}

// Dropout's mask is floor(keep_prob + noise), or noise >= rate.
std::optional<Item> without_drawing(GraphBuilder& builder, const NodeDef& node,
                                    std::span<const Item> inputs) {
  const size_t position = inputs[0].is<Noise>() ? 0 : 1;
  if (inputs.size() > 2) return std::nullopt;
  Noise noise = *inputs[position].as<Noise>();
  const auto all_kept = [&](DType type) {
    return noise.shape ? Item{expand(builder.scalar(1, type), *noise.shape)} : Item{};
  };
  if (node.op == "Floor" && noise.low >= 1 && noise.high <= 2) return all_kept(noise.type);

  if (inputs.size() != 2) return std::nullopt;
  const std::optional<double> number = inputs[1 - position].constant_scalar();
  if (!number || inputs[1 - position].tensor().rank() != 0) return std::nullopt;
  if (node.op == "GreaterEqual" && position == 0 && *number <= noise.low) {
    return all_kept(DType::kBool);
  }
  if (node.is("Add AddV2")) {
    noise.low += *number;
    noise.high += *number;
    return Item{noise};
  }
  return node.op == "Mul" && *number == 1 ? std::optional(Item{noise}) : std::nullopt;
}

}  // namespace cuboid::importer::tensorflow
