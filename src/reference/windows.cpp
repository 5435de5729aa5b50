#include <numeric>

#include "reference/elements.hpp"
#include "reference/operations.hpp"

namespace cuboid::reference {
namespace {

// Where one window lies. Positions are row-major among the spatial axes.
struct Placement {
  struct Tap {
    int64_t index = 0;
    int64_t position = 0;
  };
  std::vector<Tap> taps = {Tap{}};  // those inside the tensor, in order
  int64_t padded_taps = 1;          // how many lie inside the tensor or its pads
};

std::span<const int64_t> spatial(const Extents& extents) {
  return std::span(extents).subspan(1, extents.size() - 2);
}

// Calls visit(position, placement) for the window that each position of `anchors` has in `covered`.
template <typename Visit>
void for_each_window(const Window& window, std::span<const int64_t> symbols, const Extents& anchors,
                     const Extents& covered, const Visit& visit) {
  const Extents strides = row_major_strides(spatial(anchors));
  const int64_t count = element_count(spatial(anchors));
  for (int64_t position = 0; position < count; ++position) {
    Placement placement;
    for (size_t i = 0; i < window.size(); ++i) {
      const WindowAxis& axis = window[i];
      const int64_t extent = covered[i + 1];
      const int64_t anchor = (position / strides[i]) % anchors[i + 1];
      const int64_t first = (anchor * axis.stride) - axis.pad_before.evaluate(symbols);
      const int64_t padded_end = extent + axis.pad_after.evaluate(symbols);
      int64_t padded_taps = 0;
      for (int64_t t = 0; t < axis.size; ++t) {
        if (first + (t * axis.dilation) < padded_end) ++padded_taps;
      }
      std::vector<Placement::Tap> taps;
      for (const Placement::Tap outer : placement.taps) {
        for (int64_t t = 0; t < axis.size; ++t) {
          const int64_t at = first + (t * axis.dilation);
          if (at < 0 || at >= extent) continue;
          taps.push_back({(outer.index * axis.size) + t, (outer.position * extent) + at});
        }
      }
      placement = {std::move(taps), placement.padded_taps * padded_taps};
    }
    visit(position, placement);
  }
}

// The two convolutions differ only in whether windows hang from the output or from the input.
Tensor convolve(const Window& window, int64_t groups, bool is_transposed, const Call& call) {
  const Extents& input_extents = call.inputs[0].extents();
  const std::vector<double> x = widened<double>(call.inputs[0]);
  const std::vector<double> weights = widened<double>(call.inputs[1]);
  std::vector<double> y(element_count(call.extents));
  const int64_t channels = input_extents.back();
  const int64_t filters = call.extents.back();
  const int64_t depth = channels / groups;
  const int64_t taps = tap_count(window);
  const int64_t input_voxels = element_count(spatial(input_extents));
  const int64_t output_voxels = element_count(spatial(call.extents));

  const auto add_tap = [&](int64_t from, int64_t tap, int64_t to) {
    for (int64_t n = 0; n < call.extents[0]; ++n) {
      for (int64_t filter = 0; filter < filters; ++filter) {
        const int64_t group = filter / (filters / groups);
        const double* values =
            x.data() + (((n * input_voxels) + from) * channels) + (group * depth);
        const double* row = weights.data() + (((filter * taps) + tap) * depth);
        y[(((n * output_voxels) + to) * filters) + filter] +=
            std::inner_product(values, values + depth, row, 0.0);
      }
    }
  };
  for_each_window(window, call.symbols, is_transposed ? input_extents : call.extents,
                  is_transposed ? call.extents : input_extents,
                  [&](int64_t anchor, const Placement& placement) {
                    for (const Placement::Tap tap : placement.taps) {
                      add_tap(is_transposed ? anchor : tap.position, tap.index,
                              is_transposed ? tap.position : anchor);
                    }
                  });
  return narrowed(call.type, call.extents, y);
}

// Each result is summarise(placement, element), where element(position) reads its channel.
template <typename T, typename Result, typename Summarise>
Tensor pool(const Window& window, const Call& call, const Summarise& summarise) {
  const Extents& input_extents = call.inputs[0].extents();
  const std::vector<T> x = widened<T>(call.inputs[0]);
  std::vector<Result> y(element_count(call.extents));
  const int64_t channels = call.extents.back();
  const int64_t input_voxels = element_count(spatial(input_extents));
  const int64_t output_voxels = element_count(spatial(call.extents));
  const auto visit = [&](int64_t to, const Placement& placement) {
    for (int64_t n = 0; n < call.extents[0]; ++n) {
      for (int64_t c = 0; c < channels; ++c) {
        y[(((n * output_voxels) + to) * channels) + c] = summarise(placement, [&](int64_t from) {
          return x[(((n * input_voxels) + from) * channels) + c];
        });
      }
    }
  };
  for_each_window(window, call.symbols, call.extents, input_extents, visit);
  return narrowed(call.type, call.extents, y);
}

}  // namespace

Tensor compute(const Conv& op, const Call& call) {
  return convolve(op.window, op.groups, false, call);
}

Tensor compute(const ConvTranspose& op, const Call& call) {
  return convolve(op.window, op.groups, true, call);
}

Tensor compute(const Pool& op, const Call& call) {
  if (op.kind != Pool::Kind::kMax) {
    return pool<double, double>(op.window, call, [&](const Placement& placement, auto element) {
      double sum = 0;
      for (const Placement::Tap tap : placement.taps) sum += element(tap.position);
      if (op.kind == Pool::Kind::kSum) return sum;
      const int64_t count = op.pads_are_zeros ? placement.padded_taps : std::ssize(placement.taps);
      return sum / static_cast<double>(count);
    });
  }
  return with_wide_type(call.type, [&]<typename T>(T) {
    return pool<T, T>(op.window, call, [&](const Placement& placement, auto element) {
      const bool has_zero = op.pads_are_zeros && placement.padded_taps > std::ssize(placement.taps);
      T best = has_zero ? T{0} : lowest_of<T>(call.type);
      for (const Placement::Tap tap : placement.taps) best = max_of(best, element(tap.position));
      return best;
    });
  });
}

Tensor compute(const PoolIndices& op, const Call& call) {
  return with_wide_type(call.inputs[0].type(), [&]<typename T>(T) {
    return pool<T, int64_t>(op.window, call, [](const Placement& placement, auto element) {
      int64_t best = -1;  // stays so for a window that lies wholly in the pads
      for (const Placement::Tap tap : placement.taps) {
        const T value = element(tap.position);
        if (is_nan(value)) return tap.position;
        if (best < 0 || value > element(best)) best = tap.position;
      }
      return best;
    });
  });
}

}  // namespace cuboid::reference
