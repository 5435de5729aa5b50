#include <array>

#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"
#include "import/keras/windows.hpp"

namespace cuboid::importer::keras {
namespace {

// Bounding boxes come only in a dict of inputs, which these layers refuse.
void transform_images(Call& call, const std::function<Value(Value)>& transform) {
  call.ignore("bounding_box_format");
  if (call["inputs"].is_dict()) refuse_setting("inputs", call["inputs"]);
  call.add_output(in_channels_last(call, call.float_input(), 2, transform));
}

void import_resizing(Call& call) {
  call.ignore("fill_mode");  // "constant" is the only one
  Resizing resizing{call.integer("height"), call.integer("width"),
                    call.word("interpolation", "bilinear"), call.flag("antialias"),
                    call.flag("crop_to_aspect_ratio")};
  const double fill = call.real("fill_value", 0);
  if (call.flag("pad_to_aspect_ratio")) resizing.pads_with = fill;
  transform_images(call, [&](Value x) { return resize_image(x, resizing); });
}

void import_center_crop(Call& call) {
  const std::array<Dim, 2> size = {call.integer("height"), call.integer("width")};
  transform_images(call, [&](Value x) {
    for (const int axis : {1, 2}) {
      const Dim spare = x.extent(axis) - size[axis - 1];
      if (spare.is_constant() && spare.value() < 0) {
        return resize_image(x, {.height = size[0], .width = size[1], .crops = true});
      }
    }
    for (const int axis : {1, 2}) {
      call.builder().require_at_least(x.extent(axis), size[axis - 1], "the image");
      x = slice_axis(x, axis, floor_div(x.extent(axis) - size[axis - 1], 2), size[axis - 1]);
    }
    return x;
  });
}

void import_random_crop(Call& call) {
  refuse_if_training(call);
  call.ignore("rng_type");
  const Resizing resizing{
      .height = call.integer("height"), .width = call.integer("width"), .crops = true};
  transform_images(call, [&](Value x) {
    if (x.extent(1) == resizing.height && x.extent(2) == resizing.width) return x;
    if (call.is_keras3()) {
      refuse(
          "the versions of Keras 3 differ in what it does at inference to an image of another size",
          "use CenterCrop or Resizing in its place");
    }
    return resize_image(x, resizing);
  });
}

void import_augmentation(Call& call) {
  refuse_if_training(call);
  call.ignore_all();
  if (call["inputs"].is_dict()) refuse_setting("inputs", call["inputs"]);
  call.add_output(call.float_input());
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Resizing", import_resizing},
    {"CenterCrop", import_center_crop},
    {"RandomCrop", import_random_crop},
    {"AugMix CutMix MixUp RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter "
     "RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur "
     "RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective RandomPosterization "
     "RandomRotation RandomSaturation RandomSharpness RandomShear RandomTranslation RandomWidth "
     "RandomZoom",
     import_augmentation},
});

}  // namespace

LayerList image_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
