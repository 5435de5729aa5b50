#include "api/boundary.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <system_error>

#include "base/os/memory.hpp"

namespace cuboid::api {
namespace {

struct LastError {
  std::string owned;
  const char* message = "";
};

LastError& last_error() {
  thread_local LastError error;
  return error;
}

cuboid_status remember(cuboid_status status, const char* prefix, const char* message) noexcept {
  LastError& error = last_error();
  try {
    error.owned = std::string(prefix) + message;
    error.message = error.owned.c_str();
  } catch (const std::bad_alloc&) {
    error.message = "out of host memory";
  }
  return status;
}

// The standard library does not tell the size that it failed to get.
cuboid_status remember_lack_of_memory() noexcept {
  std::array<char, 128> message{};
  std::snprintf(message.data(), message.size(),
                "out of host memory: more than %d MiB was needed; try a smaller input",
                static_cast<int>(os::peak_memory_bytes() >> 20));
  return remember(CUBOID_ERROR_OUT_OF_MEMORY, "", message.data());
}

cuboid_status status_of(ErrorKind kind) {
  // clang-format off
  switch (kind) {
    case ErrorKind::kInvalid: return CUBOID_ERROR_INVALID;
    case ErrorKind::kUnsupported: return CUBOID_ERROR_UNSUPPORTED;
    case ErrorKind::kIo: return CUBOID_ERROR_IO;
    case ErrorKind::kDevice: return CUBOID_ERROR_DEVICE;
    case ErrorKind::kOutOfMemory: return CUBOID_ERROR_OUT_OF_MEMORY;
    case ErrorKind::kCancelled: return CUBOID_ERROR_CANCELLED;
    case ErrorKind::kInternal: break;
  }
  // clang-format on
  return CUBOID_ERROR_INTERNAL;
}

}  // namespace

cuboid_status status_of_exception() noexcept {
  constexpr const char* kOurFault = "internal error, please report it: ";
  try {
    throw;
  } catch (const Error& error) {
    return remember(status_of(error.kind()), "", error.what());
  } catch (const std::bad_alloc&) {
    return remember_lack_of_memory();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again)
      return remember(CUBOID_ERROR_INTERNAL, kOurFault, error.what());
    return remember(CUBOID_ERROR_OUT_OF_MEMORY, "",
                    "cannot start a thread: the process is out of memory, or at its limit of "
                    "threads; see `ulimit -v -u`");
  } catch (const std::exception& error) {
    return remember(CUBOID_ERROR_INTERNAL, kOurFault, error.what());
  } catch (...) {
    return remember(CUBOID_ERROR_INTERNAL, kOurFault, "an unknown exception");
  }
}

char* allocated_for_caller(size_t size) {
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<char*>(memory);
}

char* allocated_text(const Json& json) {
  char* copy = strdup(json_text(json).c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

}  // namespace cuboid::api

const char* cuboid_version() { return CUBOID_VERSION; }

const char* cuboid_last_error() { return cuboid::api::last_error().message; }

void cuboid_free(char* report) { std::free(report); }
