#include "cpu/kernels/expansion.hpp"

#include "base/checked.hpp"
#include "base/text.hpp"

namespace cuboid::cpu {

Expansion::Expansion(const Problem& pointwise, AffineForm epilogue, int first_read)
    : epilogue_(std::move(epilogue)),
      first_read_(first_read),
      channels_(pointwise.inputs[0].extents.back()),
      filters_(pointwise.outputs[0].extents.back()),
      lanes_(simd::widths().lanes),
      vectors_(ceil_div(filters_, lanes_)),
      panels_(ceil_div(vectors_, simd::widths().panel_vectors)) {
  const Tensor& weights = *pointwise.inputs[1].constant;
  const auto pack = [&](std::byte* bytes) {
    auto* target = reinterpret_cast<float*>(bytes);
    for (int64_t panel = 0; panel < panels_; ++panel) {
      for (int64_t channel = 0; channel < channels_; ++channel) {
        for (int64_t f = first_vector(panel) * lanes_; f < first_vector(panel + 1) * lanes_; ++f)
          *target++ = f < filters_ ? weights.data<float>()[(f * channels_) + channel] : 0;
      }
    }
  };
  packed_ = pointwise.weights->packed(weights, text("expansion in {}", lanes_),
                                      4 * vectors_ * lanes_ * channels_, pack);
}

void Expansion::compute(const Arguments& arguments, const Patch& patch) const {
  const simd::Affine affine =
      epilogue_.at_item(arguments.reads.subspan(first_read_ + 2), patch.item);
  const int64_t tiles = ceil_div(patch.voxels, simd::kTileRows);
  const int64_t narrow = patch.voxels / tiles;  // the first tiles have a row more
  for (int64_t panel = 0; panel < panels_; ++panel) {
    const int64_t first = first_vector(panel);
    const auto vectors = static_cast<int>(first_vector(panel + 1) - first);
    simd::PanelEpilogue epilogue{.filters = lanes_, .affine = &affine, .output = patch.target};
    for (int v = 0; v < vectors; ++v) epilogue.channels[v] = (first + v) * patch.vector_stride;
    for (int64_t i = 0, f = first * lanes_; i < vectors * lanes_ && f < filters_; ++i, ++f) {
      const auto own = [&](const float* values, float usual) {
        return values != nullptr ? values[f] : usual;
      };
      epilogue.scales[i] = own(affine.scale, 1);
      epilogue.shifts[i] = own(affine.shifts[0], 0) + own(affine.shifts[1], 0);
    }
    const std::array<simd::TileFunction, 2> multiply = {
        simd::tile_function(static_cast<int>(narrow), vectors),
        simd::tile_function(static_cast<int>(ceil_div(patch.voxels, tiles)), vectors)};
    simd::Stretch stretch = {};
    simd::TileProduct product{.stretches = &stretch,
                              .stretch_count = 1,
                              .depth = channels_,
                              .panel = packed_.floats() + (first * lanes_ * channels_),
                              .epilogue = &epilogue};
    for (int64_t y = 0; y < patch.rows; ++y) {
      const float* source =
          input(arguments) + ((patch.first_voxel + (y * patch.source_row_voxels)) * channels_);
      product.first_float = y * patch.row_stride;
      for (int64_t tile = 0, wide = patch.voxels - (narrow * tiles); tile < tiles; ++tile) {
        const int64_t more = tile < wide ? 1 : 0;
        for (int64_t i = 0; i < narrow + more; ++i, source += channels_) stretch.rows[i] = source;
        multiply[more](product);
        product.first_float += (narrow + more) * lanes_;
      }
    }
  }
}

}  // namespace cuboid::cpu
