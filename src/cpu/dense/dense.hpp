#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cpu/dense/affine_form.hpp"
#include "cpu/kernel.hpp"
#include "cpu/kernels/map_program.hpp"

// Our own tactics for a Conv of one group, with constant weights and up to three spatial axes.
namespace cuboid::cpu {

// The work of other layers that a convolution's kernel does too. Its reads are the problem's, in
// which the first is only a stand-in if there are sources, and then those named here.
struct Neighbours {
  // A run of the input's channels: a tensor, maybe through a Map whose other operands follow it.
  struct Source {
    int64_t channels = 0;
    int read = 0;
    std::optional<AffineForm> prologue;
  };
  // The NormCoefficients of the result. Gamma and beta are the last reads; scale and shift are
  // outputs 1 and 2.
  struct Statistics {
    int64_t group_size = 1;
    double epsilon = 0;
  };

  // The Map that makes the input of a pointwise layer, and the read of its first operand.
  struct Prologue {
    MapProgram program;
    int read = 0;
  };

  std::vector<Source> sources;
  std::optional<Prologue> prologue;
  std::optional<Statistics> statistics;
  bool is_channels_first = false;  // the result is transposed, and its epilogue has no residual
};

// A layer with exactly three axes; missing ones come first, with extent 1.
struct DenseShape {
  struct Axis {
    int64_t size = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;  // before
    int64_t input = 1;
    int64_t output = 1;

    // Of an output's tap; -1 in a pad.
    int64_t source(int64_t position, int64_t tap) const {
      const int64_t at = (position * stride) + (tap * dilation) - pad;
      return at >= 0 && at < input ? at : -1;
    }
  };

  std::array<Axis, 3> axes;
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t filters = 1;

  // Empty unless it is a Conv for these tactics.
  static std::optional<DenseShape> of(const Problem& problem);
  static DenseShape of(const Problem& problem, const Window& window);
  int64_t taps() const { return axes[0].size * axes[1].size * axes[2].size; }
  int64_t item_voxels() const { return axes[0].output * axes[1].output * axes[2].output; }
  double multiplications() const {
    return static_cast<double>(batch * item_voxels()) *
           static_cast<double>(taps() * channels * filters);
  }
};

Offer make_winograd(const Problem& problem);
Offer make_narrow(const Problem& problem);
Offer make_blocked(const Problem& problem);
Offer make_upsampling(const Problem& problem);  // of a ConvTranspose whose windows tile its result

// Whether each would take the layer, and is expected to beat the blocked kernel on it.
bool suits_winograd(const Problem& problem);
bool suits_narrow(const Problem& problem);
// Whether the blocked kernel would multiply in BF16.
bool suits_bf16(const Problem& problem);

}  // namespace cuboid::cpu
