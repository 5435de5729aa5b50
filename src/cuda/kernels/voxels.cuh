#pragma once

// The steps around a network that segments a volume. Each works on one row of voxels at a time,
// which `Lanes` share: a warp on a GPU, and one thread on the host, which compiles this same file.
namespace voxels {

using Index = long long;

// The numbers of DType.
enum class Type : int { kF32, kF16, kBF16, kF64, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64 };

// Channels, and then three axes. Strides count elements, and may be negative.
struct View {
  void* origin;
  Index strides[4];
  Type type;

  template <typename T = float>
  T* row(Index channel, Index z, Index y) const {
    return static_cast<T*>(origin) + channel * strides[0] + z * strides[1] + y * strides[2];
  }
};

struct Row {
  Index channel, z, y;
};
inline Row row_at(Index row, Index depth, Index height) {
  return {row / height / depth, row / height % depth, row % height};
}

template <typename To, typename From>
inline To with_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof(result));
  return result;
}

inline bool is_finite(float x) { return (with_bits<unsigned>(x) >> 23 & 0xff) != 0xff; }

// Both round to nearest, ties to even, and are only given values within their range.
struct Half {
  unsigned short bits;
  explicit Half(float x) {
    const unsigned word = with_bits<unsigned>(x), size = word & 0x7fffffff;
    // Adding 0.5 leaves a subnormal half in the last bits of a float.
    const unsigned rounded = size < 0x38800000
                                 ? with_bits<unsigned>(with_bits<float>(size) + 0.5f) - 0x3f000000
                                 : (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    bits = static_cast<unsigned short>(rounded | (word >> 16 & 0x8000));
  }
  operator float() const {
    const unsigned size = bits & 0x7fffu, sign = (bits & 0x8000u) << 16;
    if (size >= 0x7c00) return with_bits<float>(sign | 0x7f800000 | size << 13);
    if (size >= 0x400) return with_bits<float>(sign | ((size << 13) + 0x38000000));
    return with_bits<float>(sign | with_bits<unsigned>(float(size) / 16777216));
  }
};

struct BrainFloat {
  unsigned short bits;
  explicit BrainFloat(float x) {
    const unsigned word = with_bits<unsigned>(x);
    bits = static_cast<unsigned short>((word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  operator float() const { return with_bits<float>(unsigned(bits) << 16); }
};

// clang-format off
template <typename Work>
inline void with_type(Type type, const Work& work) {
  switch (type) {
    case Type::kF32: return work(float());
    case Type::kF16: return work(Half(0));
    case Type::kBF16: return work(BrainFloat(0));
    case Type::kF64: return work(double());
    case Type::kI8: return work(static_cast<signed char>(0));
    case Type::kI16: return work(short());
    case Type::kU16: return work(static_cast<unsigned short>(0));
    case Type::kI32: return work(int());
    case Type::kU32: return work(unsigned());
    case Type::kI64: return work(Index());
    case Type::kU64: return work(0ULL);
    default: return work(static_cast<unsigned char>(0));  // bool too
  }
}
// clang-format on

// From any type to float, or from float to any type. Outside [first, end) it writes zeros.
struct Copy {
  View from, to;
  Index extents[4];
  Index first[3], end[3];
  double slope, intercept;

  Index rows() const { return extents[0] * extents[1] * extents[2]; }

  template <typename From, typename To, typename Lanes>
  void copy(Row at, Lanes lanes) const {
    const From* source = from.row<From>(at.channel, at.z, at.y);
    To* target = to.row<To>(at.channel, at.z, at.y);
    const Index source_step = from.strides[3], target_step = to.strides[3], width = extents[3];
    const bool is_inside = at.z >= first[0] && at.z < end[0] && at.y >= first[1] && at.y < end[1];
    const Index low = first[2], high = is_inside ? end[2] : low;
    if (high - low < width) {
      for (Index x = lanes.index; x < width; x += Lanes::kCount) {
        if (x < low || x >= high) target[x * target_step] = To(0.0f);
      }
    }
    if (slope == 1 && intercept == 0) {
      for (Index x = low + lanes.index; x < high; x += Lanes::kCount)
        target[x * target_step] = To(float(source[x * source_step]));
      return;
    }
    for (Index x = low + lanes.index; x < high; x += Lanes::kCount)
      target[x * target_step] = To(float(double(source[x * source_step]) * slope + intercept));
  }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    const Row at = row_at(row, extents[1], extents[2]);
    if (to.type == Type::kF32) {
      with_type(from.type, [&](auto element) { this->copy<decltype(element), float>(at, lanes); });
    } else {
      with_type(to.type, [&](auto element) { this->copy<float, decltype(element)>(at, lanes); });
    }
  }
};

// Which voxels a statistic or a normalisation is about.
struct Selection {
  bool only_nonzero;
  View mask;  // bytes; null selects all

  bool has(float value, const unsigned char* mask_row, Index x) const {
    return (!only_nonzero || value != 0) && (!mask.origin || mask_row[x * mask.strides[3]] != 0);
  }
  const unsigned char* row(Row at) const {
    return mask.origin ? mask.row<unsigned char>(0, at.z, at.y) : nullptr;
  }
};

struct Facts {
  double sum, squares;
  Index count, not_finite, fractions;
  float lowest, highest;
  int first[3], last[3];  // of the voxels that are not 0

  static Facts none() {
    const int far = 0x7fffffff;
    return {0, 0, 0, 0, 0, 3.4028235e38f, -3.4028235e38f, {far, far, far}, {-1, -1, -1}};
  }
  void cover(int axis, int low, int high) {
    first[axis] = low < first[axis] ? low : first[axis];
    last[axis] = high > last[axis] ? high : last[axis];
  }
  void add(const Facts& other) {
    sum += other.sum;
    squares += other.squares;
    count += other.count;
    not_finite += other.not_finite;
    fractions += other.fractions;
    lowest = other.lowest < lowest ? other.lowest : lowest;
    highest = other.highest > highest ? other.highest : highest;
    for (int axis = 0; axis < 3; ++axis) cover(axis, other.first[axis], other.last[axis]);
  }
};

// The facts of each band of rows of each slice of one channel.
struct Survey {
  static constexpr Index kBandRows = 32;
  View values;
  Index extents[3];
  Selection selection;
  Facts* facts;

  Index bands() const { return (extents[1] + kBandRows - 1) / kBandRows; }
  Index rows() const { return extents[0] * bands(); }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    Facts own = Facts::none();
    Row at = row_at(row, extents[0], bands());
    const Index end = (at.y + 1) * kBandRows < extents[1] ? (at.y + 1) * kBandRows : extents[1];
    for (at.y *= kBandRows; at.y < end; ++at.y) {
      const float* source = values.row(0, at.z, at.y);
      const unsigned char* mask = selection.row(at);
      int first = 0x7fffffff, last = -1;
      for (int x = lanes.index; x < extents[2]; x += Lanes::kCount) {
        const float value = source[x * values.strides[3]];
        if (!is_finite(value)) {
          ++own.not_finite;
        } else if (selection.has(value, mask, x)) {
          own.sum += value;
          own.squares += double(value) * value;
          ++own.count;
          own.fractions += value > -1e9f && value < 1e9f && value != float(int(value));
          own.lowest = value < own.lowest ? value : own.lowest;
          own.highest = value > own.highest ? value : own.highest;
          first = value != 0 && x < first ? x : first;
          last = value != 0 ? x : last;
        }
      }
      if (last < 0) continue;
      own.cover(0, int(at.z), int(at.z));
      own.cover(1, int(at.y), int(at.y));
      own.cover(2, first, last);
    }
    for (int bit = 1; bit < Lanes::kCount; bit *= 2) own.add(lanes.exchange(own, bit));
    if (lanes.index == 0) facts[row] = own;
  }
};

// In place, on one channel: (clamp(x) - shift) / divisor.
struct Rescale {
  View values;
  Index extents[3];
  Selection selection;
  float lowest, highest, shift, divisor;
  float substitute;  // for what is not finite

  Index rows() const { return extents[0] * extents[1]; }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    const Row at = row_at(row, extents[0], extents[1]);
    float* target = values.row(0, at.z, at.y);
    const unsigned char* mask = selection.row(at);
    for (Index x = lanes.index; x < extents[2]; x += Lanes::kCount) {
      float& stored = target[x * values.strides[3]];
      const float value = is_finite(stored) ? stored : substitute;
      const float clamped = value < lowest ? lowest : (value > highest ? highest : value);
      if (selection.has(value, mask, x)) stored = (clamped - shift) / divisor;
    }
  }
};

// Along one axis, output o is the sum over t of weights[o][t] * input[starts[o] + t].
struct Filter {
  View from, to;     // `to` has dense rows
  Index extents[4];  // of `to`
  int axis;          // 1 to 3
  int taps;
  const int* starts;
  const float* weights;

  Index rows() const { return extents[0] * extents[1] * extents[2]; }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    const Row at = row_at(row, extents[1], extents[2]);
    const float* source = from.row(at.channel, axis == 1 ? 0 : at.z, axis == 2 ? 0 : at.y);
    float* target = to.row(at.channel, at.z, at.y);
    const Index step = from.strides[axis], width = extents[3];
    if (axis == 3) {
      for (Index x = lanes.index; x < width; x += Lanes::kCount) {
        float sum = 0;
        for (int t = 0; t < taps; ++t)
          sum += weights[x * taps + t] * source[(starts[x] + t) * step];
        target[x] = sum;
      }
      return;
    }
    const Index output = axis == 1 ? at.z : at.y, along = from.strides[3];
    for (int t = 0; t < taps; ++t) {
      const float weight = weights[output * taps + t];
      const float* line = source + (starts[output] + t) * step;
      for (Index x = lanes.index; x < width; x += Lanes::kCount)
        target[x] = (t == 0 ? 0 : target[x]) + weight * line[x * along];
    }
  }
};

// The logarithm of a probability of 0 is a valid score, but 0 times it would not be.
inline float above_minus_infinity(float score) { return score < -1e30f ? -1e30f : score; }

// To the precision of FP16, with its subnormals but no upper limit. Adding the shift drops the
// bits.
inline float as_in_half(float x) {
  const unsigned exponent = with_bits<unsigned>(x) & 0x7f800000, least = 113 << 23;
  const float shift = with_bits<float>((exponent < least ? least : exponent) + (27 << 22));
  return x + shift - shift;
}

// Adds a part of a window's scores to the sums, whose last channel sums the weights. The sums have
// dense rows, and their slices are a ring.
struct Blend {
  View scores, sums;
  Index extents[4];  // the classes, and the part
  Index first_slice, ring;
  const float* profiles[3];  // a voxel's weight is their product
  float least_weight;
  bool keeps_heaviest;  // labels cannot be averaged
  bool sums_in_halves;  // weights and sums are rounded as nnU-Net's are
  int* not_finite;      // a flag for such a score, which any lane may set; may be null

  Index rows() const { return extents[1] * extents[2]; }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    if (!sums_in_halves) return add(row, lanes, 1, least_weight, [](float x) { return x; });
    // nnU-Net's weights peak at 10, and end at the least of FP16.
    add(row, lanes, 10, 1.0f / (1 << 24), [](float x) { return as_in_half(x); });
  }

  template <typename Lanes, typename Round>
  void add(Index row, Lanes lanes, float peak, float least, Round rounded) const {
    const Row at = row_at(row, extents[1], extents[2]);
    const Index slice = (first_slice + at.z) % ring, width = extents[3], step = scores.strides[3];
    const float across = peak * profiles[0][at.z] * profiles[1][at.y];
    const float* along = profiles[2];
    const auto weight = [=](Index x) {
      return rounded(across * along[x] > least ? across * along[x] : least);
    };
    float* total = sums.row(extents[0], slice, at.y);
    if (keeps_heaviest) {
      for (Index x = lanes.index; x < width; x += Lanes::kCount) {
        if (weight(x) <= total[x]) continue;
        total[x] = weight(x);
        sums.row(0, slice, at.y)[x] = scores.row(0, at.z, at.y)[x * step];
      }
      return;
    }
    for (Index x = lanes.index; x < width; x += Lanes::kCount)
      total[x] = rounded(total[x] + weight(x));
    int faults = 0;
    for (Index channel = 0; channel < extents[0]; ++channel) {
      const float* source = scores.row(channel, at.z, at.y);
      float* sum = sums.row(channel, slice, at.y);
      for (Index x = lanes.index; x < width; x += Lanes::kCount) {
        const float score = source[x * step];
        faults |= !is_finite(score);
        sum[x] = rounded(sum[x] + weight(x) * above_minus_infinity(score));
      }
    }
    if (faults != 0 && not_finite) *not_finite = 1;
  }
};

// In place, on finished slices of the sums: logits become probabilities, and stay weighted.
struct Activate {
  View sums;
  const float* weights;  // laid out as a channel of the sums; null when they are all 1
  Index extents[4];      // the classes, and the slices
  Index first_slice, ring;
  bool is_sigmoid;  // else the softmax

  Index rows() const { return extents[1] * extents[2]; }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    const Row at = row_at(row, extents[1], extents[2]);
    const Index first = (first_slice + at.z) % ring * sums.strides[1] + at.y * sums.strides[2];
    const Index classes = extents[0], step = sums.strides[0];
    for (Index x = lanes.index; x < extents[3]; x += Lanes::kCount) {
      const Index offset = first + x * sums.strides[3];
      const float weight = weights ? weights[offset] : 1;
      float* own = sums.row(0, 0, 0) + offset;
      if (is_sigmoid) {
        // An overflow is left for the labelling to find.
        for (Index c = 0; c < classes; ++c) {
          if (own[c * step] < 3e38f) own[c * step] = weight / (1 + expf(-own[c * step] / weight));
        }
        continue;
      }
      float largest = -3e38f, total = 0;
      for (Index c = 0; c < classes; ++c)
        largest = own[c * step] > largest ? own[c * step] : largest;
      for (Index c = 0; c < classes; ++c)
        total += own[c * step] = expf((own[c * step] - largest) / weight);
      for (Index c = 0; c < classes; ++c) own[c * step] *= weight / total;
    }
  }
};

// A place between two voxels of an axis.
struct Between {
  int low, high;
  float fraction;
  float share = 1;  // the rest of it lies beyond a crop, where scores are 0
};

// What the scores have shown so far. Any lane may set a flag.
struct Findings {
  int not_finite;
};

// Samples scores at a box of the scan's voxels, and labels those.
struct Label {
  View sums;
  const float* weights;  // laid out as a channel of the sums; null when they need no dividing
  Index ring;
  Index corner[3];  // where the sums start, but for the ring's axis
  const Between* places[3];
  bool interpolates;
  Index extents[4];    // the classes, and the box
  const int* regions;  // the label that each class gives above `threshold`; null for the arg-max
  const int* order;    // of the regions, where a later one wins; null for the classes' own
  float threshold;
  View labels, scores;  // either may be null
  Findings* findings;

  Index rows() const { return extents[1] * extents[2]; }

  template <int kCorners>
  void locate(Row at, Index x, Index* offsets, float* shares, int stride) const {
    const Between place[3] = {places[0][at.z], places[1][at.y], places[2][x]};
    const float inside = place[0].share * place[1].share * place[2].share;
    for (int i = 0; i < kCorners; ++i) {
      Index offset = 0;
      float share = inside;
      for (int axis = 0; axis < 3; ++axis) {
        const bool is_high = (i >> axis & 1) != 0;
        const int voxel = (is_high ? place[axis].high : place[axis].low) - int(corner[axis]);
        offset += (axis == 0 ? voxel % int(ring) : voxel) * sums.strides[axis + 1];
        share *= is_high ? place[axis].fraction : 1 - place[axis].fraction;
      }
      offsets[i * stride] = offset;
      shares[i * stride] = weights ? share / weights[offset] : share;
    }
  }

  // A lane takes several voxels through the classes at once, so that the host reads whole lines.
  template <int kCorners, int kRun, int kStep>
  void label(Row at, Index first, int count) const {
    Index offsets[kCorners * kRun];
    float shares[kCorners * kRun], best[kRun], values[kRun];
    int chosen[kRun];
    for (int i = 0; i < count; ++i) {
      locate<kCorners>(at, first + i * kStep, offsets + i, shares + i, kRun);
      best[i] = -3e38f;
      chosen[i] = 0;
    }
    int faults = 0;
    for (int turn = 0; turn < extents[0]; ++turn) {
      const int channel = order ? order[turn] : turn;
      const float* source = sums.row(channel, 0, 0);
      for (int i = 0; i < count; ++i) {
        values[i] = 0;
        for (int c = 0; c < kCorners; ++c)
          values[i] += shares[c * kRun + i] * above_minus_infinity(source[offsets[c * kRun + i]]);
      }
      const int label = regions ? regions[channel] : channel;
      for (int i = 0; i < count; ++i) {
        faults |= !(values[i] < 3e38f);
        chosen[i] = values[i] > (regions ? threshold : best[i]) ? label : chosen[i];
        best[i] = values[i] > best[i] ? values[i] : best[i];
      }
      for (int i = 0; scores.origin && i < count; ++i)
        scores.row(channel, at.z, at.y)[(first + i * kStep) * scores.strides[3]] = values[i];
    }
    if (faults != 0) findings->not_finite = 1;
    for (int i = 0; labels.origin && i < count; ++i) {
      const Index offset = (first + i * kStep) * labels.strides[3];
      if (labels.type == Type::kU8) {
        labels.row<unsigned char>(0, at.z, at.y)[offset] = static_cast<unsigned char>(chosen[i]);
      } else {
        labels.row<unsigned short>(0, at.z, at.y)[offset] = static_cast<unsigned short>(chosen[i]);
      }
    }
  }

  template <typename Lanes>
  void run(Index row, Lanes lanes) const {
    constexpr int kRun = Lanes::kCount == 1 ? 128 : 1;
    const Row at = row_at(row, extents[1], extents[2]);
    for (Index x = lanes.index; x < extents[3]; x += kRun * Lanes::kCount) {
      const int count = kRun == 1 || x + kRun <= extents[3] ? kRun : int(extents[3] - x);
      if (interpolates) {
        label<8, kRun, Lanes::kCount>(at, x, count);
      } else {
        label<1, kRun, Lanes::kCount>(at, x, count);
      }
    }
  }
};

}  // namespace voxels
