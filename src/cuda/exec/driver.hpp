#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

// The part of NVIDIA's driver API that cuboid calls, declared here so that it builds without CUDA.
namespace cuboid::cuda {

using Status = int;
using DevicePointer = uint64_t;
using Handle = void*;

constexpr int kJetsonNano = 53;
constexpr int kJetsonNanoDriver = 10020;  // its last

constexpr Status kSuccess = 0;
constexpr Status kStatusOutOfMemory = 2;
constexpr Status kStatusNoDevice = 100;

enum class DeviceAttribute : int {  // NOLINT(performance-enum-size): the driver's ABI
  kClockKilohertz = 13,
  kMultiprocessors = 16,
  kMemoryClockKilohertz = 36,
  kMemoryBusBits = 37,
  kMajor = 75,
  kMinor = 76,
};

constexpr int kFunctionMaxDynamicSharedBytes = 8;
constexpr unsigned kHostAllocationMapped = 2;
constexpr int kRelaxedCapture = 2;

struct KernelNodeParameters {
  Handle function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** arguments;
  void** extra;
};

struct GraphEdge {
  uint8_t from_port;
  uint8_t to_port;
  uint8_t type;
  uint8_t reserved[5];
};
constexpr GraphEdge kProgrammaticEdge = {.from_port = 1, .type = 1};

// A table, so that a test can put an emulator in the driver's place.
struct Driver {
  // All of these are in CUDA 10.2.
  Status (*init)(unsigned flags);
  Status (*version)(int* version);
  Status (*error_text)(Status, const char** text);
  Status (*device_count)(int* count);
  Status (*device)(int* device, int ordinal);
  Status (*device_name)(char* name, int capacity, int device);
  Status (*device_attribute)(int* value, DeviceAttribute, int device);
  Status (*retain_context)(Handle* context, int device);
  Status (*release_context)(int device);
  Status (*push_context)(Handle context);
  Status (*pop_context)(Handle* context);
  Status (*memory_info)(size_t* free, size_t* total);
  Status (*allocate)(DevicePointer*, size_t bytes);
  Status (*free)(DevicePointer);
  Status (*allocate_host)(void**, size_t bytes, unsigned flags);
  Status (*free_host)(void*);
  Status (*host_to_device_pointer)(DevicePointer*, void* host, unsigned flags);
  Status (*upload)(DevicePointer, const void*, size_t bytes);
  Status (*download)(void*, DevicePointer, size_t bytes);
  Status (*copy)(DevicePointer target, DevicePointer source, size_t bytes);
  Status (*copy_on_stream)(DevicePointer target, DevicePointer source, size_t bytes, Handle stream);
  Status (*load_module)(Handle* module, const void* image);
  Status (*unload_module)(Handle module);
  Status (*module_function)(Handle* function, Handle module, const char* name);
  Status (*set_function_attribute)(Handle function, int attribute, int value);
  Status (*launch)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Handle stream, void** arguments, void** extra);
  Status (*synchronize_stream)(Handle stream);
  Status (*create_event)(Handle* event, unsigned flags);
  Status (*destroy_event)(Handle event);
  Status (*record_event)(Handle event, Handle stream);
  Status (*elapsed_milliseconds)(float*, Handle start, Handle end);

  // Optional, as a set: without graphs, kernels are launched one by one.
  Status (*create_graph)(Handle* graph, unsigned flags);
  Status (*destroy_graph)(Handle graph);
  Status (*add_kernel_node)(Handle* node, Handle graph, const Handle* after, size_t count,
                            const KernelNodeParameters*);
  Status (*instantiate_graph)(Handle* executable, Handle graph, Handle* failed, char* log, size_t);
  Status (*destroy_executable)(Handle executable);
  Status (*update_kernel_node)(Handle executable, Handle node, const KernelNodeParameters*);
  Status (*launch_graph)(Handle executable, Handle stream);

  // Optional, each: for callers that have a context, or capture a graph, of their own.
  Status (*current_context)(Handle* context);
  Status (*context_device)(int* device);
  Status (*is_capturing)(Handle stream, int* status);
  Status (*exchange_capture_mode)(int* mode);

  // Optional, each: CUDA 12.
  Status (*add_edges)(Handle graph, const Handle* from, const Handle* to, const GraphEdge*, size_t);
  Status (*encode_tiled_map)(void* map, int type, uint32_t rank, DevicePointer base,
                             const uint64_t* extents, const uint64_t* strides_bytes,
                             const uint32_t* box, const uint32_t* steps, int interleave,
                             int swizzle, int l2_promotion, int fill);
  Status (*encode_im2col_map)(void* map, int type, uint32_t rank, DevicePointer base,
                              const uint64_t* extents, const uint64_t* strides_bytes,
                              const int* lower_corner, const int* upper_corner, uint32_t channels,
                              uint32_t pixels, const uint32_t* steps, int interleave, int swizzle,
                              int l2_promotion, int fill);

  // Not 0: every GPU counts as this generation, and runs that generation's kernels from PTX.
  int acted_capability = 0;

  // Fails with kDevice, or kOutOfMemory, unless `status` is success. `doing` follows "while".
  void check(Status status, std::string_view doing) const;
};

// Reads "sm_90" as 90, and fails on anything else.
int capability_of(std::string_view architecture);

// Opens and initialises the installed driver. Fails with kDevice, saying what is missing.
std::shared_ptr<const Driver> open_driver();

}  // namespace cuboid::cuda
