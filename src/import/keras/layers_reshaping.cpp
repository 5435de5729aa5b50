#include <algorithm>
#include <array>

#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"
#include "import/keras/windows.hpp"

namespace cuboid::importer::keras {
namespace {

void import_flatten(Call& call) {
  Value x = call.input();
  if (call.is_channels_first() && x.rank() > 1) x = to_channels_last(x);
  call.add_output(reshape(x, {x.extent(0), element_count(subshape(x.shape(), 1, x.rank()))}));
}

void import_reshape(Call& call) {
  const Value x = call.input();
  call.add_output(reshape_inferring(x, joined({x.extent(0)}, call.dims_of(call["target_shape"]))));
}

void import_permute(Call& call) {
  const Value x = call.input();
  std::vector<int64_t> order = call["dims"].integers();
  order.insert(order.begin(), 0);
  if (std::ssize(order) != x.rank()) fail("its dims do not name each axis of the input");
  call.add_output(transpose(x, checked_axes(order, x.rank())));
}

void import_repeat_vector(Call& call) {
  const Value x = call.input();
  if (x.rank() != 2) fail("its input must have 2 axes");
  call.add_output(tile(unsqueeze(x, {1}), {1, call.integer("n"), 1}));
}

// One number for all sides, one for each axis, or a pair for each axis. In one dimension, a pair.
void change_border(Call& call, std::string_view name, int64_t sign) {
  const Value x = call.input();
  const int rank = call.spatial_rank();
  if (x.rank() != rank + 2) fail("its input must have {} axes", rank + 2);
  const Data& given = call[name];
  const int first = call.is_channels_first() ? 2 : 1;
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (int i = 0; i < rank; ++i) {
    const bool is_per_axis = given.is_list() && (rank > 1 || given.at(0).is_list());
    const std::vector<int64_t> sides = (is_per_axis ? given.at(i) : given).integers();
    if (sides.empty() || sides.size() > 2 || std::ranges::min(sides) < 0)
      refuse_setting(name, given);
    before[first + i] = Dim(sides.front()) * sign;
    after[first + i] = Dim(sides.back()) * sign;
  }
  call.add_output(pad(x, Pad::Mode::kConstant, before, after));
}

Value repeated_voxels(Value x, const std::vector<int64_t>& factors) {
  Resize resize{.coordinates = Resize::Coordinates::kAsymmetric,
                .rounding = Resize::Rounding::kFloor};
  for (int axis = 1; axis <= std::ssize(factors); ++axis) {
    if (factors[axis - 1] != 1) resize.axes.push_back({axis, x.extent(axis) * factors[axis - 1]});
  }
  return resize.axes.empty() ? x : x.builder().add(resize, {x});
}

void import_upsampling(Call& call) {
  const std::vector<int64_t> factors = call.integers("size", call.spatial_rank(), 2);
  if (std::ranges::min(factors) < 1) refuse_setting("size", call["size"]);
  const std::string method =
      factors.size() == 2 ? call.word("interpolation", "nearest") : "nearest";
  call.add_output(in_channels_last(call, call.input(), call.spatial_rank(), [&](Value x) {
    if (method == "nearest") return repeated_voxels(x, factors);
    Resizing resizing{x.extent(1) * factors[0], x.extent(2) * factors[1], method};
    // These versions called TensorFlow 1's resize, which has no half-pixel offset.
    if (call.dialect() == Dialect::kEarly) resizing.coordinates = Resize::Coordinates::kAsymmetric;
    return resize_image(x, resizing);
  }));
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Flatten", import_flatten},
    {"Reshape", import_reshape},
    {"Permute", import_permute},
    {"RepeatVector", import_repeat_vector},
    {"ZeroPadding1D ZeroPadding2D ZeroPadding3D",
     [](Call& call) { change_border(call, "padding", 1); }},
    {"Cropping1D Cropping2D Cropping3D", [](Call& call) { change_border(call, "cropping", -1); }},
    {"UpSampling1D UpSampling2D UpSampling3D", import_upsampling},
});

}  // namespace

LayerList reshaping_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
