#pragma once

#include <functional>

#include "import/keras/call.hpp"

// Convolution, pooling and resizing as Keras defines them, with their settings from a call.
namespace cuboid::importer::keras {

// Runs `work` on x as [batch, spatial..., channels], whatever its data format and however many
// batch axes it has, and gives the result the same form.
Value in_channels_last(Call& call, Value x, int spatial_rank,
                       const std::function<Value(Value)>& work);

// These take a channels-last x, and kernels as Keras stores them.
Value convolution(Call& call, Value x, Value kernel);             // [taps..., in / groups, out]
Value depthwise_convolution(Call& call, Value x, Value kernel);   // [taps..., in, multiplier]
Value transposed_convolution(Call& call, Value x, Value kernel);  // [taps..., out, in]
// With stride and dilation 1, and unlike the others with filters [out, taps..., in].
Value same_size_convolution(Value x, Value filters);
Value pooling(Call& call, Value x, Pool::Kind kind);
Value adaptive_pooling(Call& call, Value x, Pool::Kind kind);

// TensorFlow's image resizing, of the two spatial axes.
struct Resizing {
  Dim height;
  Dim width;
  std::string method = "bilinear";
  bool antialias = false;
  bool crops = false;  // to the new aspect ratio, first
  std::optional<double> pads_with;
  Resize::Coordinates coordinates = Resize::Coordinates::kHalfPixel;
};
Value resize_image(Value x, const Resizing& resizing);

}  // namespace cuboid::importer::keras
