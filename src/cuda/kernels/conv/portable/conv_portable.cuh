// Convolution or matmul without tensor cores, for any GPU, type, rank and grouping: a tiled matrix
// product whose left side is gathered through the window. A segment is a run of rows with operands
// of its own, such as one matrix of a batch.
// Layer: Sum, X, kGroups, kLoadWidth, kOwnFilters, kOwnRows, kRagged, kSharedBytes, kTaps,
// kTileDepth, kTileFilters, kTileRows, kWidth, kZeroPoint, channels, filter_tiles, filters,
// row_tiles, rows, vectors, weights, weights_offset, weights_pitch, x, x_offset, x_pitch.
#include "common/window.cuh"
#include "conv/conv_output.cuh"

typedef Layer::Sum Value;
constexpr int kRows = Layer::kTileRows, kFilters = Layer::kTileFilters, kDepth = Layer::kTileDepth;
constexpr int kOwnRows = Layer::kOwnRows, kOwnFilters = Layer::kOwnFilters;
constexpr int kLoad = Layer::kLoadWidth, kLoadsAcross = kDepth / kLoad;
constexpr int kLinesPerRound = Layer::kThreads / kLoadsAcross;
constexpr int kRowLoads = kRows / kLinesPerRound;
constexpr int kFilterLoads = (kFilters + kLinesPerRound - 1) / kLinesPerRound;
constexpr int kSkew = 4;  // against bank conflicts in the transposing stores
static_assert(kRows / kOwnRows * (kFilters / kOwnFilters) == Layer::kThreads,
              "The threads' own parts must make up the tile.");
static_assert(kDepth % kLoad == 0 && kRows % kLinesPerRound == 0,
              "A tile must be whole rounds of whole loads.");
static_assert(kDepth * (kRows + kFilters + 2 * kSkew) * sizeof(Value) <= Layer::kSharedBytes,
              "Both tiles must fit the launch's shared memory.");

template <typename T>
DEVICE Vector<Value, kLoad> load_channels(const T* source, bool exists, int count) {
  Vector<T, kLoad> stored = {};
  if (exists) stored = load_vector<kLoad>(source);
  Vector<Value, kLoad> values;
  UNROLL
  for (int i = 0; i < kLoad; ++i)
    values.lanes[i] = !Layer::kRagged || i < count ? stored[i] : Value(0);
  return values;
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  auto* left = reinterpret_cast<Value(*)[kRows + kSkew]>(shared_memory());
  auto* right = reinterpret_cast<Value(*)[kFilters + kSkew]>(left + kDepth);
  const int thread = thread_index();
  int segment = block_index();
  const int first_filter = take(segment, layer.filter_tiles()) * kFilters;
  const int group = take(segment, Layer::kGroups);
  const Index first_row = Index(take(segment, layer.row_tiles())) * kRows;
  const Layer::X* x = layer.x() + layer.x_offset(segment) + group * layer.channels();
  const auto* weights = layer.weights() + layer.weights_offset(segment);

  const int line = thread / kLoadsAcross, across = thread % kLoadsAcross;
  Corner corners[kRowLoads];
  UNROLL
  for (int i = 0; i < kRowLoads; ++i) {
    corners[i] = corner_of(layer, smaller(first_row + line + i * kLinesPerRound, layer.rows() - 1));
  }
  Vector<Value, kLoad> next_left[kRowLoads], next_right[kFilterLoads];
  const int loads = Layer::kTaps * layer.vectors();
  const auto fetch = [&](int first_load) {
    const bool exists = first_load + across < loads;
    int tap = Layer::kTaps == 1 ? 0 : first_load + across;
    const int channel =
        (Layer::kTaps == 1 ? first_load + across : take(tap, layer.vectors())) * kLoad;
    UNROLL
    for (int i = 0; i < kRowLoads; ++i) {
      Index voxel;
      const bool inside = locate(layer, corners[i], tap, voxel) && exists;
      next_left[i] =
          load_channels(x + voxel * layer.x_pitch() + channel, inside, layer.channels() - channel);
      if (Layer::kZeroPoint == 0 || inside) continue;
      UNROLL
      for (Value& lane : next_left[i].lanes) lane = Layer::kZeroPoint;
    }
    UNROLL
    for (int i = 0; i < kFilterLoads; ++i) {
      const int filter = first_filter + line + i * kLinesPerRound;
      const Index row = (Index(group) * layer.filters() + filter) * Layer::kTaps + tap;
      next_right[i] = load_channels(weights + row * layer.weights_pitch() + channel,
                                    exists && filter < layer.filters(), layer.channels() - channel);
    }
  };

  const int own_filter = thread % (kFilters / kOwnFilters) * kOwnFilters;
  const int own_row = thread / (kFilters / kOwnFilters) * kOwnRows;
  Value sums[kOwnRows][kOwnFilters] = {};
  fetch(0);
  for (int first_load = 0; first_load < loads; first_load += kLoadsAcross) {
    sync_block();
    UNROLL
    for (int c = 0; c < kLoad; ++c) {
      UNROLL
      for (int i = 0; i < kRowLoads; ++i)
        left[across * kLoad + c][line + i * kLinesPerRound] = next_left[i][c];
      UNROLL
      for (int i = 0; i < kFilterLoads; ++i) {
        const int filter = line + i * kLinesPerRound;
        if (filter < kFilters) right[across * kLoad + c][filter] = next_right[i][c];
      }
    }
    sync_block();
    fetch(first_load + kLoadsAcross);
    UNROLL
    for (int k = 0; k < kDepth; ++k) {
      const auto a = load_vector<kOwnRows>(&left[k][own_row]);
      const auto b = load_vector<kOwnFilters>(&right[k][own_filter]);
      UNROLL
      for (int i = 0; i < kOwnRows * kOwnFilters; ++i) {
        Value& sum = sums[i / kOwnFilters][i % kOwnFilters];
        sum = op_add(sum, op_mul(a[i / kOwnFilters], b[i % kOwnFilters]));
      }
    }
  }

  UNROLL
  for (int i = 0; i < kOwnRows; ++i) {
    const Index row = first_row + own_row + i;
    UNROLL
    for (int f = 0; f < kOwnFilters; f += Layer::kWidth) {
      const int filter = first_filter + own_filter + f;
      const Place place =
          place_of(layer, segment * layer.rows() + row, group * layer.filters() + filter,
                   row < layer.rows() && filter < layer.filters());
      if (place.exists) finish<Layer::kWidth>(layer, place.row, place.channel, &sums[i][f]);
    }
  }
}
