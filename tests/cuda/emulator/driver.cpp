#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/emulator/machine.hpp"

namespace cuboid::test {
namespace {

using cuda::DevicePointer;
using cuda::Handle;
using cuda::kSuccess;

constexpr cuda::Status kInvalidValue = 1;

class TemporaryFile {
 public:
  explicit TemporaryFile(std::span<const std::byte> content = {}) {
    close(mkstemp(path_.data()));
    AtomicFile file(path_);
    file.write(content);
    file.commit();
  }
  ~TemporaryFile() { unlink(path_.c_str()); }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_ = CUBOID_TEST_SCRATCH "/kernel-XXXXXX";
};

class HostCompiler final : public cuda::Compiler {
 public:
  std::string identity() const override {
    return kCommand + digest(map_file(CUBOID_EMULATOR_FOLDER "/ptx.cuh").chars()) +
           digest(map_file(CUBOID_EMULATOR_FOLDER "/machine.hpp").chars());
  }
  int cuda_version() const override { return 13000; }

  Bytes compile(const std::string& source) const override {
    const TemporaryFile input(std::as_bytes(std::span(source)));
    const TemporaryFile output;
    const std::string command =
        text("{} -x c++ '{}' -o '{}'", kCommand, input.path(), output.path());
    // NOLINTNEXTLINE(bugprone-command-processor): the command is the build's own compiler
    if (std::system(command.c_str()) != 0)
      fail(ErrorKind::kInternal, "cannot compile:\n{}", source);
    const Bytes library = map_file(output.path());
    return Bytes::copy_of(library.data(), library.size());
  }

 private:
  // The emulator's ptx.cuh comes first, and has the same include guard as the real one.
  static constexpr const char* kCommand =
      "'" CUBOID_CXX
      "' -std=c++17 -O1 -w -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -fwrapv "
      "-fno-exceptions -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error "
      "-include '" CUBOID_EMULATOR_FOLDER "/ptx.cuh' -I'" CUBOID_KERNEL_FOLDER "' -Wl,--as-needed";
};

std::map<DevicePointer, std::shared_ptr<void>>& allocations() {
  static std::map<DevicePointer, std::shared_ptr<void>> held;
  return held;
}

cuda::Status load_module(Handle* module, const void* image) {
  // The section headers come last in the file.
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  const size_t size = header->e_shoff + (size_t{header->e_shnum} * header->e_shentsize);
  const TemporaryFile file({static_cast<const std::byte*>(image), size});
  *module = dlopen(file.path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (*module == nullptr) fail(ErrorKind::kInternal, "cannot load a kernel: {}", dlerror());
  return kSuccess;
}

// Keeps to the limits that the real driver checks.
cuda::Status encode_map(void* target, int element, uint32_t rank, DevicePointer base,
                        const uint64_t* extents, const uint64_t* strides_bytes, uint32_t channels,
                        uint32_t rows, const uint32_t* steps, int swizzle) {
  constexpr int kUint16 = 1, kTf32 = 11;
  if (element != kUint16 && element != kTf32) return kInvalidValue;
  EmulatedMap map{.base = reinterpret_cast<const unsigned char*>(base),
                  .channels = static_cast<short>(channels),
                  .rows = static_cast<short>(rows),
                  .swizzle_bytes = static_cast<short>(16 << swizzle),
                  .element_bytes = static_cast<short>(element == kTf32 ? 4 : 2)};
  std::copy_n(extents, rank, map.extents);
  std::copy_n(strides_bytes, rank - 1, map.strides_bytes);
  std::copy_n(steps, rank, map.steps);
  std::memcpy(target, &map, sizeof(map));
  const bool is_aligned = std::all_of(strides_bytes, strides_bytes + rank - 1,
                                      [](uint64_t stride) { return stride % 16 == 0; });
  return is_aligned && base % 16 == 0 && rows <= 1024 &&
                 (swizzle == 0 ? map.element_bytes * channels % 16 == 0
                               : map.element_bytes * channels <= 16U << swizzle)
             ? kSuccess
             : kInvalidValue;
}

void add_memory_calls(cuda::Driver& driver) {
  driver.allocate = [](DevicePointer* pointer, size_t bytes) {
    std::shared_ptr<void> memory = guarded_memory(bytes, 16);
    *pointer = reinterpret_cast<DevicePointer>(memory.get());
    allocations()[*pointer] = std::move(memory);
    return kSuccess;
  };
  driver.free = [](DevicePointer pointer) {
    return allocations().erase(pointer) == 1 ? kSuccess : kInvalidValue;
  };
  driver.memory_info = [](size_t* free, size_t* total) {
    *free = *total = size_t{1} << 30;
    return kSuccess;
  };
  driver.allocate_host = [](void** pointer, size_t bytes, unsigned) {
    *pointer = std::malloc(bytes);
    return kSuccess;
  };
  driver.free_host = [](void* pointer) {
    std::free(pointer);
    return kSuccess;
  };
  driver.host_to_device_pointer = [](DevicePointer* pointer, void* host, unsigned) {
    *pointer = reinterpret_cast<DevicePointer>(host);
    return kSuccess;
  };
  const auto copy = [](auto target, auto source, size_t bytes) {
    std::memcpy(reinterpret_cast<void*>(target), reinterpret_cast<const void*>(source), bytes);
    return kSuccess;
  };
  driver.upload = copy;
  driver.download = copy;
  driver.copy = copy;
  driver.copy_on_stream = [](DevicePointer target, DevicePointer source, size_t bytes, Handle) {
    std::memcpy(reinterpret_cast<void*>(target), reinterpret_cast<const void*>(source), bytes);
    return kSuccess;
  };
}

void add_kernel_calls(cuda::Driver& driver) {
  driver.load_module = load_module;
  driver.unload_module = [](Handle module) { return dlclose(module); };
  driver.module_function = [](Handle* function, Handle module, const char* name) {
    *function = dlsym(module, name);
    return kSuccess;
  };
  driver.launch = [](Handle function, unsigned blocks, unsigned, unsigned, unsigned threads,
                     unsigned, unsigned, unsigned shared_bytes, Handle, void** arguments, void**) {
    run_grid(function, arguments[0], blocks, threads, shared_bytes);
    return kSuccess;
  };
  driver.encode_tiled_map = [](void* map, int element, uint32_t rank, DevicePointer base,
                               const uint64_t* extents, const uint64_t* strides,
                               const uint32_t* box, const uint32_t* steps, int, int swizzle, int,
                               int) {
    if (*std::max_element(box, box + rank) > 256 || *std::max_element(steps, steps + rank) > 8)
      return kInvalidValue;
    const cuda::Status status =
        encode_map(map, element, rank, base, extents, strides, box[0], box[1], steps, swizzle);
    static_cast<EmulatedMap*>(map)->box_height = static_cast<short>(rank > 2 ? box[2] : 1);
    return status;
  };
  driver.encode_im2col_map = [](void* map, int element, uint32_t rank, DevicePointer base,
                                const uint64_t* extents, const uint64_t* strides, const int* lower,
                                const int* upper, uint32_t channels, uint32_t pixels,
                                const uint32_t* steps, int, int swizzle, int, int) {
    const cuda::Status status =
        encode_map(map, element, rank, base, extents, strides, channels, pixels, steps, swizzle);
    std::copy_n(lower, 3, static_cast<EmulatedMap*>(map)->lower_corner);
    std::copy_n(upper, 3, static_cast<EmulatedMap*>(map)->upper_corner);
    return status;
  };
}

}  // namespace

std::unique_ptr<cuda::Compiler> host_compiler() { return std::make_unique<HostCompiler>(); }

std::shared_ptr<const cuda::Driver> emulated_driver(int capability) {
  auto driver = std::make_shared<cuda::Driver>();
  const auto succeed = [](auto...) { return kSuccess; };
  driver->version = [](int* version) {
    *version = 13020;
    return kSuccess;
  };
  driver->device_count = [](int* count) {
    *count = 1;
    return kSuccess;
  };
  driver->acted_capability = capability;
  driver->device_attribute = [](int* value, cuda::DeviceAttribute attribute, int) {
    *value = attribute == cuda::DeviceAttribute::kMinor ? 0 : 9;
    return kSuccess;
  };
  driver->elapsed_milliseconds = [](float* milliseconds, Handle, Handle) {
    *milliseconds = 1;
    return kSuccess;
  };
  driver->error_text = succeed;
  driver->device = succeed;
  driver->device_name = succeed;
  driver->retain_context = succeed;
  driver->release_context = succeed;
  driver->push_context = succeed;
  driver->pop_context = succeed;
  driver->set_function_attribute = succeed;
  driver->synchronize_stream = succeed;
  driver->create_event = succeed;
  driver->destroy_event = succeed;
  driver->record_event = succeed;
  add_memory_calls(*driver);
  add_kernel_calls(*driver);
  return driver;
}

}  // namespace cuboid::test
