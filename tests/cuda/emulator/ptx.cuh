#ifndef CUBOID_PTX_CUH
#define CUBOID_PTX_CUH

// Stands in for src/cuda/kernels/common/ptx.cuh, so that the kernels run on the host. Copies into
// shared memory and wgmma leave NaNs until they are awaited. Both read their sources at once, so
// this does not notice a stage that is released too early.
#include "common/types.cuh"
#include "machine.hpp"

#define DEVICE inline
#define UNROLL
#define UNROLL_BY_8
#define NO_UNROLL
#define KERNEL(threads, blocks_per_multiprocessor)                                           \
  static void body(const Layer& layer);                                                      \
  extern "C" __attribute__((visibility("default"))) void run(const void* arguments,          \
                                                             const EmulatedThread* thread) { \
    self = thread;                                                                           \
    own_copies() = {};                                                                       \
    body(*static_cast<const Layer*>(arguments));                                             \
  }                                                                                          \
  static void body(const Layer& layer)

#define memcpy __builtin_memcpy
#define MATH(name)                \
  extern "C" double name(double); \
  extern "C" float name##f(float);
// clang-format off
MATH(fabs) MATH(floor) MATH(ceil) MATH(rint) MATH(sqrt) MATH(exp) MATH(expm1) MATH(log) MATH(log1p)
MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan) MATH(sinh) MATH(cosh) MATH(tanh)
MATH(asinh) MATH(acosh) MATH(atanh) MATH(erf)
extern "C" { double pow(double, double); float powf(float, float); }
extern "C" { double fmod(double, double); float fmodf(float, float); }
// clang-format on

static const EmulatedThread* self;

inline void require(bool holds) {
  if (!holds) __builtin_trap();
}

// ---- Threads ----

inline int thread_index() { return self->thread; }
inline int block_index() { return self->block; }
inline int block_count() { return self->blocks; }
inline void sync_block() { self->sync(0, 0); }
inline void sync_threads(int threads) { self->sync(1, threads); }
inline void atomic_max(int* target, int value) { *target = *target < value ? value : *target; }
inline u32* slots_of(int lane) { return self->warp_slots + 8 * lane; }
inline u32 shuffle_xor(u32 value, int lanes) {
  *slots_of(thread_index() % 32) = value;
  self->sync_warp();
  value = *slots_of(thread_index() % 32 ^ lanes);
  self->sync_warp();
  return value;
}
inline bool holds_in_warp(bool condition) {
  *slots_of(thread_index() % 32) = condition;
  self->sync_warp();
  for (int lane = 0; lane < 32; ++lane) condition &= *slots_of(lane) != 0;
  self->sync_warp();
  return condition;
}
inline int warp_uniform(int value) { return value; }
inline u8* shared_memory() { return self->shared; }
inline void await_earlier_kernels() {}

// ---- Numbers ----

inline u32 bits_of(f32 value) { return __builtin_bit_cast(u32, value); }
inline f32 float_of(u32 bits) { return __builtin_bit_cast(f32, bits); }
template <typename T>
T rounded_product(T a, T b) {
  return a * b;
}
inline f32 fast_exp2(f32 x) { return powf(2, x); }
inline f32 fast_reciprocal(f32 x) { return 1 / x; }
inline f32 max_or_nan(f32 a, f32 b) { return a > b || a != a ? a : b; }

inline f32 unpack(f16, u32 word, int half) {
  const u32 bits = word >> 16 * half, magnitude = (bits & 0x7fff) << 13;
  const f32 value =
      (bits & 0x7c00) == 0x7c00 ? float_of(magnitude | 0x7f800000) : float_of(magnitude) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}
inline f32 unpack(bf16, u32 word, int half) { return float_of(word >> 16 * half << 16); }
inline u32 narrowed(f16, f32 value) { return __builtin_bit_cast(u16, _Float16(value)); }
inline u32 narrowed(bf16, f32 value) {
  return value != value ? 0x7fff : (bits_of(value) + 0x7fff + (bits_of(value) >> 16 & 1)) >> 16;
}
template <typename Half>
u32 pack(Half type, f32 first, f32 second) {
  return narrowed(type, first) | narrowed(type, second) << 16;
}
inline u32 permuted_bytes(u32 a, u32 b, u32 selector) {
  u32 word = 0;
  for (int i = 0; i < 4; ++i)
    word |= u32(u8((u64(b) << 32 | a) >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  return word;
}
template <typename T>
u32 pack_levels(T, const f32* values) {
  const f32 lowest = IsSame<T, i8>::value ? -128 : 0;
  u32 word = 0;
  for (int i = 0; i < 4; ++i) {
    const f32 whole = values[i] != values[i] ? 0 : rintf(values[i]);
    word |= u32(u8(int(-max_or_nan(-max_or_nan(whole, lowest), -lowest - 255)))) << 8 * i;
  }
  return word;
}
template <typename Half>
u32 packed_max(Half type, u32 a, u32 b) {
  return pack(type, max_or_nan(unpack(type, a, 0), unpack(type, b, 0)),
              max_or_nan(unpack(type, a, 1), unpack(type, b, 1)));
}

// ---- Copies into shared memory, and mma.sync ----

inline u32 shared_address(const void* pointer) {
  return static_cast<const u8*>(pointer) - self->shared;
}

struct PendingCopy {
  void* target;
  int group;
  Unit value;
};
struct CopyQueue {
  int started, landed, groups;
};
constexpr int kMostPendingCopies = 512;
static PendingCopy pending_copies[1024][kMostPendingCopies];
static CopyQueue copy_queues[1024];
inline CopyQueue& own_copies() { return copy_queues[thread_index()]; }
inline PendingCopy& own_copy(int i) {
  return pending_copies[thread_index()][i % kMostPendingCopies];
}

inline void start_copy(void* target, const void* source, int bytes) {
  require((u64(target) | u64(source)) % 16 == 0 && bytes >= 0 && bytes <= 16);
  CopyQueue& queue = own_copies();
  require(queue.started - queue.landed < kMostPendingCopies);
  PendingCopy& copy = own_copy(queue.started++) = {target, queue.groups};
  memcpy(&copy.value, source, bytes);
  __builtin_memset(target, 0xff, 16);
}
inline void close_copy_group() { ++own_copies().groups; }
template <int kStillRunning>
void await_copy_groups() {
  CopyQueue& queue = own_copies();
  for (; queue.landed < queue.started; ++queue.landed) {
    const PendingCopy& copy = own_copy(queue.landed);
    if (copy.group >= queue.groups - kStillRunning) return;
    memcpy(copy.target, &copy.value, 16);
  }
}

template <typename T>
auto dot(T type, u32 a, u32 b) {
  if constexpr (sizeof(T) == 1) {
    i32 sum = 0;
    for (int bit = 0; bit < 32; bit += 8) sum += T(a >> bit) * i8(b >> bit);
    return sum;
  } else {
    return unpack(type, a, 0) * unpack(type, b, 0) + unpack(type, a, 1) * unpack(type, b, 1);
  }
}
inline f32 dot(f32, u32 a, u32 b) { return float_of(a & ~0x1fffu) * float_of(b & ~0x1fffu); }
inline u32 round_to_tf32(f32, u32 bits) {
  return float_of(bits) != float_of(bits) ? bits : bits + 0x1000;
}

template <int kCount>
__attribute__((noinline)) void load_matrices(u32* words, const Unit* row) {
  const int lane = thread_index() % 32;
  if (lane < 8 * kCount) {
    require(u64(row) % 16 == 0);
    memcpy(slots_of(lane), row, sizeof(Unit));
  }
  self->sync_warp();
  for (int i = 0; i < kCount; ++i) words[i] = slots_of(8 * i + lane / 4)[lane % 4];
  self->sync_warp();
}

template <typename T, typename Sum>
__attribute__((noinline)) void mma(T type, Sum* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  const int lane = thread_index() % 32;
  const u32 own[6] = {a0, a1, a2, a3, b0, b1};
  memcpy(slots_of(lane), own, sizeof(own));
  self->sync_warp();
  for (int i = 0; i < 4; ++i) {
    for (int quad = 0; quad < 4; ++quad) {
      const u32 *a = slots_of(lane / 4 * 4 + quad),
                *b = slots_of((lane % 4 * 2 + i % 2) * 4 + quad);
      d[i] += dot(type, a[i / 2], b[4]) + dot(type, a[2 + i / 2], b[5]);
    }
  }
  self->sync_warp();
}

// ---- Hopper ----

struct Barrier {
  short arrivals;
  short pending : 15;
  u16 phase : 1;
  int bytes;
};

inline void settle(u64* word, int arrivals, int bytes) {
  Barrier& barrier = *reinterpret_cast<Barrier*>(word);
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  require(barrier.pending >= 0);
  self->note_progress();
  if (barrier.pending > 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.arrivals;
  barrier.phase ^= 1;
}

// What the copy engine has written, until a thread has awaited its barrier.
struct BulkCopy {
  u64* barrier;
  u32 address;
  int bytes;
};
static u8 withheld[256 << 10];
static BulkCopy bulk_copies[1024];
static int bulk_copy_count;

inline void end_bulk_copy(void* target, int bytes, u64* barrier) {
  // A swizzle moves units only within rows of 128 bytes.
  const int whole = (bytes + 127) / 128 * 128;
  require(bulk_copy_count < 1024);
  bulk_copies[bulk_copy_count++] = {barrier, shared_address(target), whole};
  memcpy(withheld + shared_address(target), target, whole);
  __builtin_memset(target, 0xff, whole);
  settle(barrier, 0, -bytes);
}
inline void take_bulk_copies(u64* barrier, bool lands) {
  for (int i = bulk_copy_count - 1; i >= 0; --i) {
    const BulkCopy copy = bulk_copies[i];
    if (copy.barrier != barrier) continue;
    if (lands) memcpy(self->shared + copy.address, withheld + copy.address, copy.bytes);
    bulk_copies[i] = bulk_copies[--bulk_copy_count];
  }
}

inline void init_barrier(u64* word, int arrivals) {
  take_bulk_copies(word, false);
  *reinterpret_cast<Barrier*>(word) = {short(arrivals), short(arrivals), 0, 0};
}
inline void arrive(u64* barrier) { settle(barrier, 1, 0); }
inline void arrive_expecting(u64* barrier, int bytes) { settle(barrier, 1, bytes); }
inline void arrive_after_copies(u64* barrier) {
  close_copy_group();
  await_copy_groups<0>();
  arrive(barrier);
}
inline void await_phase(u64* word, int parity) {
  while (reinterpret_cast<volatile Barrier*>(word)->phase == parity) self->pause();
  take_bulk_copies(word, true);
}
inline int warp_atomic_add(int* target, int value) {
  self->sync_warp();
  const int old = *target;
  self->sync_warp();
  if (thread_index() % 32 == 0) *target += value;
  return old;
}
inline void publish_shared_writes() {}

inline void bulk_copy(void* target, const void* source, int bytes, u64* barrier) {
  require((u64(target) | u64(source) | bytes) % 16 == 0);
  memcpy(target, source, bytes);
  end_bulk_copy(target, bytes, barrier);
}
inline void prefetch_to_l2(const void* source, int bytes) {
  require((u64(source) | bytes) % 16 == 0);
}
inline void prefetch_line_to_l2(const void*) {}
inline void prefetch_map(const TensorMap*) {}

inline u32 swizzled(u32 address, int span_bytes) {
  return span_bytes == 0 ? address : address ^ (address >> 3 & (span_bytes - 16));
}

// `source` is null for a row outside the tensor.
inline void copy_row(void* target, const EmulatedMap& map, int row, const u8* source, int channel) {
  require(shared_address(target) % (8 * map.swizzle_bytes) == 0);
  for (int i = 0; i < map.channels; ++i) {
    const bool exists = source != nullptr && u32(channel + i) < map.extents[0];
    const u32 address = shared_address(target) + map.element_bytes * (row * map.channels + i);
    u32 value = 0;
    if (exists) memcpy(&value, source + map.element_bytes * (channel + i), map.element_bytes);
    if (map.element_bytes == 4) value = round_to_tf32(f32(), value);
    memcpy(self->shared + swizzled(address, map.swizzle_bytes), &value, map.element_bytes);
  }
}
inline void copy_box(void* target, const TensorMap* given, u64* barrier, int column,
                     int first_row) {
  const auto& map = *reinterpret_cast<const EmulatedMap*>(given);
  for (int row = 0; row < map.rows; ++row) {
    const bool exists = u32(first_row + row) < map.extents[1];
    copy_row(target, map, row,
             exists ? map.base + (first_row + row) * map.strides_bytes[0] : nullptr, column);
  }
  end_bulk_copy(target, map.element_bytes * map.rows * map.channels, barrier);
}
inline void copy_voxels(void* target, const TensorMap* given, u64* barrier, int channel, int sample,
                        const int (&corner_dhw)[3]) {
  const auto& map = *reinterpret_cast<const EmulatedMap*>(given);
  const int width = map.rows / map.steps[1], height = map.box_height / map.steps[2];
  for (int row = 0; row < height * width; ++row) {
    const int at[4] = {corner_dhw[2] + row % width * map.steps[1],
                       corner_dhw[1] + row / width * map.steps[2], corner_dhw[0], sample};
    const u8* source = map.base;
    for (int axis = 0; axis < 4 && source != nullptr; ++axis)
      source = u32(at[axis]) < map.extents[axis + 1] ? source + at[axis] * map.strides_bytes[axis]
                                                     : nullptr;
    copy_row(target, map, row, source, channel);
  }
  end_bulk_copy(target, map.element_bytes * height * width * map.channels, barrier);
}
inline void copy_im2col(void* target, const TensorMap* given, u64* barrier, int channel, int sample,
                        const int (&corner_dhw)[3], const int (&offset_dhw)[3]) {
  const auto& map = *reinterpret_cast<const EmulatedMap*>(given);
  int at[3] = {corner_dhw[2], corner_dhw[1], corner_dhw[0]};
  for (int row = 0; row < map.rows; ++row) {
    bool exists = u32(sample) < map.extents[4];
    i64 offset = sample * map.strides_bytes[3];
    for (int axis = 0; axis < 3; ++axis) {
      const int position = at[axis] + offset_dhw[2 - axis];
      exists &= u32(position) < map.extents[axis + 1];
      offset += position * map.strides_bytes[axis];
    }
    copy_row(target, map, row, exists ? map.base + offset : nullptr, channel);
    int axis = 0;
    for (; axis < 3; ++axis) {
      at[axis] += map.steps[axis + 1];
      if (at[axis] < int(map.extents[axis + 1]) + map.upper_corner[axis]) break;
      at[axis] = map.lower_corner[axis];
    }
    sample += axis == 3;
  }
  end_bulk_copy(target, map.element_bytes * map.rows * map.channels, barrier);
}

template <int>
void give_up_registers() {}
template <int>
void take_registers() {}
template <typename T>
void pin(T&) {}

// The true values of sums that a wgmma is still adding to.
struct PendingSums {
  void* sums;
  int count;
  int group;
  u32 values[128];
};
struct WgmmaQueue {
  PendingSums pending[16];
  int groups;
};
static WgmmaQueue wgmma_queues[1024];

inline void* withheld_sums(void* sums, int count) {
  WgmmaQueue& queue = wgmma_queues[thread_index()];
  PendingSums* found = nullptr;
  for (PendingSums& entry : queue.pending) {
    if (entry.sums == sums || (found == nullptr && entry.sums == nullptr)) found = &entry;
  }
  require(found != nullptr);
  if (found->sums == nullptr) memcpy(found->values, sums, count * sizeof(f32));
  found->sums = sums;
  found->count = count;
  found->group = queue.groups;
  __builtin_memset(sums, 0xff, count * sizeof(f32));
  return found->values;
}

inline void open_wgmma_group() {}
inline void close_wgmma_group() { ++wgmma_queues[thread_index()].groups; }
template <int kStillRunning>
void await_wgmma_groups() {
  WgmmaQueue& queue = wgmma_queues[thread_index()];
  for (PendingSums& entry : queue.pending) {
    if (entry.sums == nullptr || entry.group >= queue.groups - kStillRunning) continue;
    memcpy(entry.sums, entry.values, entry.count * sizeof(f32));
    entry.sums = nullptr;
  }
  self->sync_warp();
}

// Two neighbouring elements of a row of the matrix that a descriptor describes.
inline u32 word_at(u64 descriptor, int row, int word) {
  const u32 start = (descriptor & 0x3fff) << 4, depth_step = (descriptor >> 16 & 0x3fff) << 4;
  const u32 row_step = (descriptor >> 32 & 0x3fff) << 4, mode = descriptor >> 62;
  const int span = mode == 0 ? 0 : 256 >> mode;
  const u32 within =
      span == 0 ? row % 8 * 16 + word / 4 * depth_step + word % 4 * 4 : row % 8 * span + word * 4;
  return *reinterpret_cast<const u32*>(self->shared +
                                       swizzled(start + row / 8 * row_step + within, span));
}

template <typename T, typename Sum, int kSums>
__attribute__((noinline)) void wgmma(T type, Sum (&sums)[kSums], u64 a, u64 b) {
  static_assert(sizeof(T) > 1 || kSums <= 16 || kSums % 8 == 0);
  Sum* d = static_cast<Sum*>(withheld_sums(sums, kSums));
  const int thread = thread_index() % 128;
  for (int i = 0; i < kSums; ++i) {
    const int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8,
              column = i / 4 * 8 + thread % 4 * 2 + i % 2;
    for (int word = 0; word < 8; ++word)
      d[i] += dot(type, word_at(a, row, word), word_at(b, column, word));
  }
}

template <typename T, int kSums>
void first_wgmma(T type, f32 (&sums)[kSums], u64 a, u64 b) {
  __builtin_memset(withheld_sums(sums, kSums), 0, sizeof(sums));
  wgmma(type, sums, a, b);
}

// An element of a swizzled matrix of 16 bits whose rows are depths.
inline u32 transposed_at(u64 descriptor, int depth, int column) {
  const u32 start = (descriptor & 0x3fff) << 4, sheet_step = (descriptor >> 16 & 0x3fff) << 4;
  const u32 row_step = (descriptor >> 32 & 0x3fff) << 4, span = 256 >> (descriptor >> 62);
  const u32 address = start + depth / 8 * row_step + depth % 8 * span +
                      2 * column / span * sheet_step + 2 * column % span;
  return *reinterpret_cast<const u16*>(self->shared + swizzled(address, span));
}

template <typename T, int kSums>
__attribute__((noinline)) void transposing_wgmma(T type, f32 (&sums)[kSums], const u32 (&a)[4],
                                                 u64 b) {
  f32* d = static_cast<f32*>(withheld_sums(sums, kSums));
  const int lane = thread_index() % 32;
  memcpy(slots_of(lane), a, sizeof(a));
  self->sync_warp();
  for (int i = 0; i < kSums; ++i) {
    const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    for (int word = 0; word < 8; ++word) {
      d[i] +=
          dot(type, slots_of(lane / 4 * 4 + word % 4)[word / 4 * 2 + i / 2 % 2],
              transposed_at(b, 2 * word, column) | transposed_at(b, 2 * word + 1, column) << 16);
    }
  }
  self->sync_warp();
}

#endif  // CUBOID_PTX_CUH
