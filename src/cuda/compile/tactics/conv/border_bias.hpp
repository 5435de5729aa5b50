#pragma once

#include "cuda/compile/tactics/windows.hpp"

namespace cuboid::cuda {

// What a bias of a convolution's input adds to its result `y`. Padding hides it from some taps.
struct BorderBias {
  View inner;    // for each filter, where no tap meets padding
  Kernels mend;  // corrects `y` elsewhere, once it has `inner` everywhere
};

// `by_tap` is [filters, taps]. The window has three axes, constant pads and no stride or dilation.
BorderBias border_bias(const Setting& setting, const Geometry& geometry, const Tensor& by_tap,
                       const View& y);

}  // namespace cuboid::cuda
