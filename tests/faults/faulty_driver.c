// A stand-in for NVIDIA's driver, with one sm_80 GPU that runs no kernel. FAULTY_* variables say
// what else is wrong with it.
// NOLINTBEGIN(readability-identifier-naming): the names are the driver's
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kOutOfMemory = 2, kMinorAttribute = 76, kLaunchFailed = 719, kNotSupported = 801 };

static long long setting(const char* name, long long usual) {
  const char* value = getenv(name);
  return value != NULL ? strtoll(value, NULL, 10) : usual;
}

static size_t memory_bytes(void) { return (size_t)setting("FAULTY_MEMORY_BYTES", 1LL << 34); }

int cuInit(void) { return (int)setting("FAULTY_INIT_STATUS", 0); }
int cuDevicePrimaryCtxRetain(void) { return (int)setting("FAULTY_CONTEXT_STATUS", 0); }
int cuGetExportTable(void) { return kNotSupported; }  // NVRTC asks any driver for it

// For a test to set and read.
void* current_context;
void* entered_context;
void* launched_stream;

int cuCtxGetCurrent(void** context) {
  *context = current_context;
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  entered_context = context;
  return 0;
}

int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream) {
  (void)function, (void)grid_x, (void)grid_y, (void)grid_z;
  (void)block_x, (void)block_y, (void)block_z, (void)shared_bytes;
  launched_stream = stream;
  return (int)setting("FAULTY_LAUNCH_STATUS", kLaunchFailed);
}

int cuDriverGetVersion(int* version) {
  *version = (int)setting("FAULTY_VERSION", 13000);
  return 0;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == kOutOfMemory ? "out of memory" : "the stand-in's fault";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

int cuDeviceGetName(char* name, int capacity) { return snprintf(name, capacity, "Stand-in") < 0; }

int cuDeviceGetAttribute(int* value, int attribute) {
  *value = attribute == kMinorAttribute ? 0 : 8;
  return 0;
}

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = *total_bytes = memory_bytes();
  return 0;
}

int cuMemAlloc_v2(uint64_t* pointer, size_t bytes) {
  *pointer = 1 << 20;  // nothing is ever read or written there
  return bytes > memory_bytes() ? kOutOfMemory : 0;
}

int cuMemHostAlloc(void** pointer, size_t bytes) {
  *pointer = malloc(bytes);
  return 0;
}

int cuMemFreeHost(void* pointer) {
  free(pointer);
  return 0;
}

#define SUCCEEDS(name) \
  int name(void) { return 0; }

SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRelease)
SUCCEEDS(cuCtxGetDevice)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemHostGetDevicePointer_v2)
SUCCEEDS(cuMemcpyHtoD_v2)
SUCCEEDS(cuMemcpyDtoH_v2)
SUCCEEDS(cuMemcpyDtoD_v2)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventElapsedTime)
#ifndef IS_ANCIENT
SUCCEEDS(cuFuncSetAttribute)  // it came with CUDA 9
#endif
// NOLINTEND(readability-identifier-naming)
