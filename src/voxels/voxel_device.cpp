#include "voxels/voxel_device.hpp"

#include "base/checked.hpp"
#include "base/environment.hpp"
#include "builder/builder.hpp"
#include "cpu/backend.hpp"
#include "cpu/machine.hpp"
#include "cpu/parallel.hpp"
#include "cuda/compile/jit/kernel_library.hpp"
#include "cuda/exec/program.hpp"

namespace cuboid {
namespace {

constexpr int kBlockThreads = 128;
constexpr int kRowsPerBlock = kBlockThreads / 32;
constexpr int kRowsPerChunk = 16;
constexpr size_t kStagingBytes = 16 << 20;

static_assert(static_cast<int>(voxels::Type::kU64) == static_cast<int>(DType::kU64));

struct OneLane {
  static constexpr int kCount = 1;
  static constexpr int index = 0;

  template <typename T>
  T exchange(const T& value, int /*bit*/) const {
    return value;
  }
};

void move_origin(Grid& grid, int axis, int64_t steps) {
  const int64_t bytes = steps * grid.view.strides[axis] * size_bytes(grid.type());
  grid.view.origin = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(grid.view.origin) + bytes);
}

bool is_dense(const Grid& grid) {
  const Grid packed = Grid::dense(nullptr, grid.type(), grid.channels, grid.extents);
  return std::ranges::equal(grid.view.strides, packed.view.strides);
}

}  // namespace

Grid Grid::dense(std::shared_ptr<const void> memory, DType type, int64_t channels,
                 const Index3& extents, bool channels_last) {
  const int64_t step = channels_last ? channels : 1;
  const voxels::View view = {const_cast<void*>(memory.get()),
                             {channels_last ? 1 : element_count(extents),
                              extents[1] * extents[2] * step, extents[2] * step, step},
                             static_cast<voxels::Type>(type)};
  return {std::move(memory), view, channels, extents};
}

Grid Grid::channel(int64_t first, int64_t count) const {
  Grid result = *this;
  move_origin(result, 0, first);
  result.channels = count;
  return result;
}

Grid Grid::part(const Index3& start, const Index3& size) const {
  Grid result = *this;
  for (int axis = 0; axis < 3; ++axis) move_origin(result, axis + 1, start[axis]);
  result.extents = size;
  return result;
}

Grid Grid::flipped(int axis) const {
  Grid result = *this;
  move_origin(result, axis + 1, extents[axis] - 1);
  result.view.strides[axis + 1] *= -1;
  return result;
}

Grid Grid::permuted(const std::array<int, 3>& axes) const {
  Grid result = *this;
  for (int axis = 0; axis < 3; ++axis) {
    result.extents[axis] = extents[axes[axis]];
    result.view.strides[axis + 1] = view.strides[axes[axis] + 1];
  }
  return result;
}

std::vector<std::string> voxel_kernel_sources() {
  std::vector<std::string> sources;
  for (const char* step : {"Copy", "Survey", "Rescale", "Filter", "Blend", "Activate", "Label"}) {
    sources.push_back(
        text("#include \"voxels.cuh\"\nusing Layer = voxels::{};\nconstexpr int kThreads = {};\n"
             "#include \"voxel_rows.cuh\"\n",
             step, kBlockThreads));
  }
  return sources;
}

VoxelDevice::VoxelDevice(const BuildOptions& options)
    : threads_(options.threads > 0 ? options.threads : cpu::default_thread_count()) {
  BuildOptions quiet = options;
  quiet.reporter = {};  // opening the engine says which device it is
  device_ = choose_gpu(quiet);
  if (const auto* gpu = dynamic_cast<cuda::Gpu*>(device_.get())) {
    try {
      load_kernels(*cuda::open_nvrtc(*gpu), Environment::read().cache_folder);
      return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDevice) throw;
      options.reporter.warn(
          text("the CPU cuts and blends the windows, which is slower: {}", error.what()));
      kernels_.clear();
    }
  }
  device_ = cpu::open_device();
}

VoxelDevice::VoxelDevice(std::shared_ptr<Device> gpu, const cuda::Compiler& compiler,
                         const std::string& cache_folder)
    : device_(std::move(gpu)), threads_(cpu::default_thread_count()) {
  load_kernels(compiler, cache_folder);
}

void VoxelDevice::load_kernels(const cuda::Compiler& compiler, const std::string& cache_folder) {
  cuda::KernelLibrary library(compiler, cache_folder, threads_);
  const std::vector<std::string> sources = voxel_kernel_sources();
  std::vector<const std::string*> wanted;
  for (const std::string& source : sources) wanted.push_back(&source);
  library.compile(wanted, {});
  for (const std::string& source : sources) {
    const auto [module, function] =
        cuda::load_kernel(dynamic_cast<cuda::Gpu&>(*device_), library.code(source), 0);
    kernels_.push_back({module, function});
  }
  auto& gpu = dynamic_cast<cuda::Gpu&>(*device_);
  const cuda::Gpu::Scope scope(gpu);
  void* pinned = nullptr;
  gpu.driver().check(gpu.driver().allocate_host(&pinned, kStagingBytes, 0),
                     "allocating host memory");
  staging_ = gpu.own(pinned, gpu.driver().free_host);
}

// The driver would stage pageable memory itself, but on one thread, which is far slower than the
// bus.
void VoxelDevice::upload_staged(void* target, std::span<const std::byte> bytes) {
  constexpr int64_t kChunkBytes = 1 << 20;
  for (size_t offset = 0; offset < bytes.size(); offset += kStagingBytes) {
    const auto piece = bytes.subspan(offset, std::min(kStagingBytes, bytes.size() - offset));
    cpu::parallel_for(
        threads_, std::ssize(piece), kChunkBytes, [&](int64_t begin, int64_t end, int) {
          std::memcpy(static_cast<std::byte*>(staging_.get()) + begin, &piece[begin], end - begin);
        });
    device_->upload(static_cast<std::byte*>(target) + offset, staging_.get(), std::ssize(piece));
  }
}

int64_t VoxelDevice::available_bytes() const {
  if (limit_bytes_ > 0) return limit_bytes_ - *used_bytes_;
  // Other programs need memory too, and a Jetson's GPU shares the host's.
  return static_cast<int64_t>(0.7 * static_cast<double>(device_->free_bytes()));
}

std::shared_ptr<void> VoxelDevice::reserve(int64_t bytes, std::string_view purpose) {
  if (limit_bytes_ > 0 && bytes > available_bytes()) {
    fail(ErrorKind::kOutOfMemory,
         "--memory {} is too little: {} is in use, and {} more is needed for {}; allow more{}",
         byte_size_text(static_cast<double>(limit_bytes_)),
         byte_size_text(static_cast<double>(*used_bytes_)),
         byte_size_text(static_cast<double>(bytes)), purpose,
         *used_bytes_ > 0 ? ", or take a smaller --window" : "");
  }
  *used_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, *used_bytes_);
  return {used_bytes_.get(), [used = used_bytes_, bytes](void*) { *used -= bytes; }};
}

std::shared_ptr<void> VoxelDevice::allocate(int64_t bytes, std::string_view purpose) {
  const std::shared_ptr<void> counted = reserve(bytes, purpose);
  const std::shared_ptr<void> memory = device_->allocate(bytes);
  return {memory.get(), [counted, memory](void*) {}};
}

Grid VoxelDevice::allocate(DType type, int64_t channels, const Index3& extents,
                           std::string_view purpose) {
  const int64_t bytes =
      checked_multiply(element_count(extents), checked_multiply(channels, size_bytes(type)));
  return Grid::dense(allocate(bytes, purpose), type, channels, extents);
}

std::shared_ptr<const void> VoxelDevice::upload(const Bytes& bytes, std::string_view purpose) {
  if (is_host()) {
    return {bytes.data(), [bytes, counted = reserve(std::ssize(bytes), purpose)](const void*) {}};
  }
  std::shared_ptr<void> memory = allocate(std::ssize(bytes), purpose);
  upload_staged(memory.get(), bytes.span());
  return memory;
}

Tensor VoxelDevice::download(const Grid& grid) {
  Grid packed = grid;
  if (!is_dense(grid)) {
    packed = allocate(grid.type(), grid.channels, grid.extents, "a copy of the volume");
    copy(grid, packed);
  }
  const Extents extents = {grid.channels, grid.extents[0], grid.extents[1], grid.extents[2]};
  const auto size = static_cast<size_t>(grid.count() * size_bytes(grid.type()));
  if (is_host()) {
    return {grid.type(), extents,
            Bytes(packed.memory, {static_cast<const std::byte*>(packed.view.origin), size})};
  }
  Tensor result(grid.type(), extents);
  device_->download(result.mutable_data<void>(), packed.view.origin, static_cast<int64_t>(size));
  return result;
}

void VoxelDevice::run(const VoxelStep& step) {
  const auto run_kind = [&](auto kind) {
    const int64_t rows = kind.rows();
    if (rows == 0) return;
    if (is_host()) {
      cpu::parallel_for(threads_, rows, kRowsPerChunk, [&](int64_t begin, int64_t end, int) {
        const auto own = kind;  // which no store can alias
        for (int64_t row = begin; row < end; ++row) own.run(row, OneLane{});
      });
      return;
    }
    const auto& gpu = dynamic_cast<cuda::Gpu&>(*device_);
    const cuda::Gpu::Scope scope(gpu);
    void* argument = &kind;
    gpu.driver().check(
        gpu.driver().launch(kernels_[step.index()].function, ceil_div(rows, kRowsPerBlock), 1, 1,
                            kBlockThreads, 1, 1, 0, nullptr, &argument, nullptr),
        "launching a kernel");
  };
  std::visit(run_kind, step);
}

void VoxelDevice::copy(const Grid& from, const Grid& to, const Index3& start, double slope,
                       double intercept) {
  voxels::Copy step{.from = from.part(start, to.extents).view,
                    .to = to.view,
                    .extents = {to.channels, to.extents[0], to.extents[1], to.extents[2]},
                    .slope = slope,
                    .intercept = intercept};
  for (int axis = 0; axis < 3; ++axis) {
    step.first[axis] = std::clamp<int64_t>(-start[axis], 0, to.extents[axis]);
    step.end[axis] = std::clamp<int64_t>(from.extents[axis] - start[axis], 0, to.extents[axis]);
  }
  run(step);
}

void VoxelDevice::clear(const Grid& grid) { copy(Grid{}, grid); }

std::vector<voxels::Facts> VoxelDevice::survey_slices(const Grid& channel,
                                                      voxels::Selection selection) {
  const auto [depth, height, width] = channel.extents;
  voxels::Survey step{channel.view, {depth, height, width}, selection};
  std::vector<voxels::Facts> bands(step.rows());
  const auto bytes = static_cast<int64_t>(bands.size() * sizeof(voxels::Facts));
  const std::shared_ptr<void> memory = allocate(bytes, "statistics");
  step.facts = static_cast<voxels::Facts*>(memory.get());
  run(step);
  device_->download(bands.data(), memory.get(), bytes);
  std::vector<voxels::Facts> slices(depth, voxels::Facts::none());
  for (int64_t i = 0; i < step.rows(); ++i) slices[i / step.bands()].add(bands[i]);
  return slices;
}

voxels::Facts VoxelDevice::survey(const Grid& channel, const voxels::Selection& selection) {
  voxels::Facts all = voxels::Facts::none();
  for (const voxels::Facts& slice : survey_slices(channel, selection)) all.add(slice);
  return all;
}

}  // namespace cuboid
