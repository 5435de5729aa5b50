#include "import/nnunet/unet.hpp"

#include <algorithm>

#include "import/common/activations.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer::nnunet {
namespace {

using pytorch::StoredTensor;

// Training in parallel, and torch.compile, each wrap the network in a module of their own.
pytorch::StateDictionary without_wrappers(const pytorch::StateDictionary& weights) {
  pytorch::StateDictionary bare;
  for (const auto& [key, tensor] : weights) {
    std::string_view name = key;
    for (const std::string_view wrapper : {"module.", "_orig_mod.", "module."}) {
      if (name.starts_with(wrapper)) name.remove_prefix(wrapper.size());
    }
    if (!bare.emplace(name, tensor).second) fail("it has the weight \"{}\" twice", name);
  }
  return bare;
}

// A second name of a weight, or a counter.
bool is_redundant(std::string_view name) {
  return name.starts_with("decoder.encoder.") || name.ends_with(".num_batches_tracked") ||
         name.find(".all_modules.") != std::string_view::npos;
}

bool is_all_ones(const Extents& values) {
  return std::ranges::count(values, 1) == std::ssize(values);
}

Window window_of(const Extents& kernel, const Extents& stride, bool is_padded) {
  Window window;
  for (size_t i = 0; i < kernel.size(); ++i) {
    const int64_t pad = is_padded ? (kernel[i] - 1) / 2 : 0;
    window.push_back({kernel[i], stride[i], 1, pad, pad});
  }
  return window;
}

class UNet {
 public:
  UNet(GraphBuilder& builder, const Architecture& architecture, pytorch::Checkpoint& checkpoint,
       std::string prefix)
      : builder_(builder),
        plan_(architecture),
        checkpoint_(checkpoint),
        prefix_(std::move(prefix)),
        ones_(architecture.patch.size(), 1) {
    const pytorch::Object* weights = checkpoint.root().find("network_weights");
    if (weights == nullptr) fail("it has no \"network_weights\", so nnU-Net 2 did not write it");
    unused_ = without_wrappers(pytorch::state_dictionary(*weights));
  }

  Value add(Value x) {
    if (plan_.is_residual) {
      x = unit(x, "encoder.stem.convs.0", {plan_.stem_features, plan_.encoder[0].kernel, ones_});
    }
    std::vector<Value> skips;
    for (size_t stage = 0; stage < plan_.encoder.size(); ++stage) {
      x = encoder_stage(x, stage);
      skips.push_back(x);
    }
    const size_t depth = plan_.decoder_units.size();
    for (size_t stage = 0; stage < depth; ++stage)
      x = decoder_stage(x, skips[depth - 1 - stage], stage);
    x = conv(x, text("decoder.seg_layers.{}", depth - 1), {plan_.classes, ones_, ones_}, true);
    // The other heads serve deep supervision.
    for (size_t stage = 0; stage + 1 < depth; ++stage) {
      for (const char* part : {"weight", "bias"})
        unused_.erase(text("decoder.seg_layers.{}.{}", stage, part));
    }
    for (const auto& [name, tensor] : unused_) {
      if (!is_redundant(name))
        fail(ErrorKind::kUnsupported, "it has the weight \"{}\", which the plans do not", name);
    }
    return x;
  }

 private:
  using Layer = Architecture::Stage;

  StoredTensor take(const std::string& name, const Extents& extents) {
    const auto found = unused_.extract(name);
    if (!found) fail(ErrorKind::kUnsupported, "it lacks the weight \"{}\" of the plans", name);
    if (found.mapped().extents != extents) {
      fail(ErrorKind::kUnsupported,
           "its weight \"{}\" is {}, where the plans and the data set make it {}", name,
           to_text(found.mapped().extents), to_text(extents));
    }
    return found.mapped();
  }
  Value constant(const StoredTensor& tensor) {
    return builder_.constant(checkpoint_.read_floats(tensor));
  }
  Value per_channel(const std::string& name, Value x) {
    return along_axis(constant(take(name, {channels_of(x)})), -1, x.rank());
  }
  static int64_t channels_of(Value x) { return x.extent(-1).value(); }
  void name_nodes(const std::string& name, const char* op) {
    builder_.set_origin(prefix_ + name, op);
  }

  Value conv(Value x, const std::string& name, const Layer& layer, bool has_bias) {
    name_nodes(name, "Conv");
    Extents extents = {layer.features, channels_of(x)};
    extents.insert(extents.end(), layer.kernel.begin(), layer.kernel.end());
    const Value y = convolve(x, constant(take(name + ".weight", extents).with_axis_last(1)),
                             window_of(layer.kernel, layer.stride, true), 1);
    return has_bias ? y + per_channel(name + ".bias", y) : y;
  }

  Value norm(Value x, const std::string& name) {
    if (!plan_.has_norm) return x;
    name_nodes(name, "Norm");
    const auto parameter = [&](const char* part, double absent) {
      return plan_.norm_is_affine ? per_channel(name + part, x) : builder_.scalar(absent, x.type());
    };
    const Value scale = parameter(".weight", 1);
    const Value shift = parameter(".bias", 0);
    // nnUNetTrainerBN leaves the plans saying instance norm.
    if (plan_.norm_is_running || unused_.contains(name + ".running_mean")) {
      return batch_normalise(x,
                             {per_channel(name + ".running_mean", x),
                              per_channel(name + ".running_var", x), plan_.epsilon},
                             scale, shift);
    }
    const int last = x.rank() - 1;
    return affine(builder_.add(Norm{axis_range(1, last), last, 1, plan_.epsilon}, {x}), scale,
                  shift);
  }

  Value activate(Value x, const std::string& name) {
    name_nodes(name, "Activation");
    const double slope = plan_.negative_slope;
    return map(x, [&](Scalar v) { return slope == 0 ? relu(v) : leaky_relu(v, v.number(slope)); });
  }

  Value linear_unit(Value x, const std::string& name, const Layer& layer, bool has_bias) {
    return norm(conv(x, name + ".conv", layer, has_bias), name + ".norm");
  }

  Value unit(Value x, const std::string& name, const Layer& layer) {
    if (!plan_.activates_first)
      return activate(linear_unit(x, name, layer, plan_.has_bias), name + ".nonlin");
    return norm(activate(conv(x, name + ".conv", layer, plan_.has_bias), name + ".nonlin"),
                name + ".norm");
  }

  Value residual_block(Value x, const std::string& name, const Layer& layer) {
    const Value inner = unit(x, name + ".conv1", layer);
    const bool is_strided = !is_all_ones(layer.stride);
    if (is_strided) {
      name_nodes(name + ".skip.0", "AveragePool");
      x = builder_.add(Pool{Pool::Kind::kMean, window_of(layer.stride, layer.stride, false)}, {x});
    }
    if (channels_of(x) != layer.features) {
      x = linear_unit(x, text("{}.skip.{:d}", name, is_strided), {layer.features, ones_, ones_},
                      false);
    }
    const Value y =
        linear_unit(inner, name + ".conv2", {layer.features, layer.kernel, ones_}, plan_.has_bias);
    name_nodes(name, "Add");
    return activate(y + x, name + ".nonlin2");
  }

  Value encoder_stage(Value x, size_t stage) {
    Layer layer = plan_.encoder[stage];
    for (int64_t block = 0; block < layer.blocks; ++block) {
      x = plan_.is_residual
              ? residual_block(x, text("encoder.stages.{}.blocks.{}", stage, block), layer)
              : unit(x, text("encoder.stages.{}.0.convs.{}", stage, block), layer);
      layer.stride = ones_;
    }
    return x;
  }

  Value decoder_stage(Value x, Value skip, size_t stage) {
    const size_t below = plan_.encoder.size() - 1 - stage;
    const Extents& stride = plan_.encoder[below].stride;
    const Layer layer = {plan_.encoder[below - 1].features, plan_.encoder[below - 1].kernel, ones_};
    const std::string name = text("decoder.transpconvs.{}", stage);
    name_nodes(name, "ConvTranspose");
    Extents extents = {channels_of(x), layer.features};
    extents.insert(extents.end(), stride.begin(), stride.end());
    x = convolve_transposed(x, constant(take(name + ".weight", extents).with_axis_last(0)),
                            window_of(stride, stride, false), 1);
    if (plan_.has_bias) x = x + per_channel(name + ".bias", x);
    if (x.shape() != skip.shape()) {
      fail("the network's strides do not divide the window; give it the plans' patch size, {}",
           to_text(plan_.patch));
    }
    name_nodes(text("decoder.stages.{}", stage), "Concat");
    x = concat({x, skip}, x.rank() - 1);
    for (int64_t i = 0; i < plan_.decoder_units[stage]; ++i)
      x = unit(x, text("decoder.stages.{}.convs.{}", stage, i), layer);
    return x;
  }

  GraphBuilder& builder_;
  const Architecture& plan_;
  pytorch::Checkpoint& checkpoint_;
  std::string prefix_;
  Extents ones_;
  pytorch::StateDictionary unused_;
};

}  // namespace

Value add_unet(Value x, const Architecture& architecture, pytorch::Checkpoint& checkpoint,
               const std::string& prefix) {
  return UNet(x.builder(), architecture, checkpoint, prefix).add(x);
}

}  // namespace cuboid::importer::nnunet
