#include <algorithm>
#include <array>
#include <cmath>

#include "import/nnunet/plans.hpp"

namespace cuboid::importer::nnunet {
namespace {

using nlohmann::json;

constexpr int64_t kMostStages = 16;
constexpr int64_t kMostBlocks = 64;
constexpr int64_t kMostFeatures = 1 << 16;
constexpr int64_t kLargestKernel = 64;
constexpr int64_t kLargestPatch = 1 << 14;

// Dropout and stochastic depth do nothing outside training.
constexpr auto kKnownSettings = std::to_array<std::string_view>(
    {"n_stages", "features_per_stage", "conv_op", "kernel_sizes", "strides", "n_conv_per_stage",
     "n_blocks_per_stage", "n_conv_per_stage_decoder", "conv_bias", "norm_op", "norm_op_kwargs",
     "dropout_op", "dropout_op_kwargs", "nonlin", "nonlin_kwargs", "nonlin_first",
     "deep_supervision", "stem_channels", "stochastic_depth_p"});

[[noreturn]] void refuse_layers(const std::string& what) {
  fail(ErrorKind::kUnsupported,
       "{}; export each fold's network with torch.onnx.export, and give that file with --plans",
       what);
}

int64_t whole(const json& value, const char* key, int64_t most) {
  if (!value.is_number_integer() || value < 1 || value > most)
    fail("its \"{}\" holds {}, where a whole number from 1 to {} belongs", key, value.dump(), most);
  return value.get<int64_t>();
}

// A single value stands for a list of the same.
json item(const json& values, const char* key, size_t index, size_t count) {
  if (!values.is_array()) return values;
  if (values.size() != count) fail("its \"{}\" has {} items, not {}", key, values.size(), count);
  return values[index];
}

// Module paths differ between releases.
std::string class_name(const json& dotted) {
  const std::string path = dotted.is_null() ? "None" : word(dotted);
  return path.substr(path.rfind('.') + 1);
}

json settings_under(const json& settings, const char* key) {
  const json found = settings.value(key, json());
  return found.is_null() ? json::object() : found;
}

// Up to nnU-Net 2.2.1, the layers stood among the configuration's other keys.
json from_old_plans(const json& configuration, size_t rank) {
  const json& blocks = member(configuration, "n_conv_per_stage_encoder");
  const auto setting = [&](const char* key) {
    return whole(member(configuration, key), key, kMostFeatures);
  };
  std::vector<int64_t> features;
  for (int64_t width = setting("UNet_base_num_features"); features.size() < blocks.size();
       width = 2 * features.back())
    features.push_back(std::min(width, setting("unet_max_num_features")));
  return {{"network_class_name", member(configuration, "UNet_class_name")},
          {"arch_kwargs",
           {{"n_stages", blocks.size()},
            {"features_per_stage", features},
            {"conv_op", text("Conv{}d", rank)},
            {"kernel_sizes", member(configuration, "conv_kernel_sizes")},
            {"strides", member(configuration, "pool_op_kernel_sizes")},
            {"n_conv_per_stage", blocks},
            {"n_blocks_per_stage", blocks},
            {"n_conv_per_stage_decoder", member(configuration, "n_conv_per_stage_decoder")},
            {"conv_bias", true},
            {"norm_op", text("InstanceNorm{}d", rank)},
            {"norm_op_kwargs", {{"affine", true}}},
            {"nonlin", "LeakyReLU"}}}};
}

void read_stages(Architecture& result, const json& settings) {
  const size_t rank = result.patch.size();
  const auto count =
      static_cast<size_t>(whole(member(settings, "n_stages"), "n_stages", kMostStages));
  if (count < 2) fail("its network has one stage, and a U-Net has at least two");
  const auto number = [&](const char* key, size_t stage, size_t stages, int64_t most) {
    return whole(item(member(settings, key), key, stage, stages), key, most);
  };
  const auto per_axis = [&](const char* key, size_t stage) {
    const json sizes = item(member(settings, key), key, stage, count);
    Extents extents;
    for (size_t axis = 0; axis < rank; ++axis)
      extents.push_back(whole(item(sizes, key, axis, rank), key, kLargestKernel));
    return extents;
  };
  const char* blocks = result.is_residual ? "n_blocks_per_stage" : "n_conv_per_stage";
  for (size_t stage = 0; stage < count; ++stage) {
    result.encoder.push_back({number("features_per_stage", stage, count, kMostFeatures),
                              per_axis("kernel_sizes", stage), per_axis("strides", stage),
                              number(blocks, stage, count, kMostBlocks)});
    if (stage == 0) continue;
    result.decoder_units.push_back(
        number("n_conv_per_stage_decoder", stage - 1, count - 1, kMostBlocks));
  }
  const json stem = settings.value("stem_channels", json());
  result.stem_features =
      stem.is_null() ? result.encoder[0].features : whole(stem, "stem_channels", kMostFeatures);
}

void read_norm(Architecture& result, const json& settings) {
  const std::string name = class_name(settings.value("norm_op", json()));
  const bool is_batch = name == text("BatchNorm{}d", result.patch.size());
  result.has_norm = name != "None";
  if (result.has_norm && !is_batch && name != text("InstanceNorm{}d", result.patch.size()))
    refuse_layers(text("its norm {} is not an instance norm or a batch norm", name));
  const json own = settings_under(settings, "norm_op_kwargs");
  result.norm_is_affine = own.value("affine", is_batch);
  result.norm_is_running = own.value("track_running_stats", is_batch);
  result.epsilon = own.value("eps", result.epsilon);
  if (!(result.epsilon >= 0 && result.epsilon < 1)) fail("its \"eps\" is {}", result.epsilon);
}

void read_activation(Architecture& result, const json& settings) {
  const std::string name = class_name(settings.value("nonlin", json()));
  if (name != "LeakyReLU" && name != "ReLU")
    refuse_layers(text("its activation {} is not LeakyReLU or ReLU", name));
  result.negative_slope = name == "ReLU" ? 0
                                         : settings_under(settings, "nonlin_kwargs")
                                               .value("negative_slope", result.negative_slope);
  result.activates_first = settings.value("nonlin_first", false);
}

}  // namespace

Architecture layers_of(const json& configuration) {
  Architecture result;
  const json& patch = member(configuration, "patch_size");
  if (!patch.is_array() || patch.size() < 2 || patch.size() > 3)
    fail("its \"patch_size\" is {}, not two or three extents", patch.dump());
  for (const json& extent : patch)
    result.patch.push_back(whole(extent, "patch_size", kLargestPatch));

  const json described = configuration.contains("architecture")
                             ? configuration["architecture"]
                             : from_old_plans(configuration, patch.size());
  const std::string name = class_name(member(described, "network_class_name"));
  result.is_residual = name == "ResidualEncoderUNet";
  if (!result.is_residual && name != "PlainConvUNet")
    refuse_layers(text("its network {} is not PlainConvUNet or ResidualEncoderUNet", name));
  const json& settings = member(described, "arch_kwargs");
  for (const auto& [key, value] : settings.items()) {
    if (!value.is_null() && std::ranges::count(kKnownSettings, key) == 0)
      refuse_layers(
          text("its network has the setting \"{}\", which no standard planner gives", key));
  }
  if (const std::string conv = class_name(member(settings, "conv_op"));
      conv != text("Conv{}d", patch.size()))
    refuse_layers(text("its convolution is {}, for a patch of {} axes", conv, patch.size()));
  result.has_bias = settings.value("conv_bias", false);
  read_stages(result, settings);
  read_norm(result, settings);
  read_activation(result, settings);
  return result;
}

}  // namespace cuboid::importer::nnunet
