#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"
#include "cuboid/cuboid.h"
#include "runtime/engine.hpp"

// What every function of the C API does at its edge.
namespace cuboid::api {

// Call it in a catch block: it keeps the exception's message for cuboid_last_error().
cuboid_status status_of_exception() noexcept;

template <typename Work>
cuboid_status guarded(Work work) noexcept {
  try {
    work();
    return CUBOID_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail("the argument \"{}\" is null", name);
  return pointer;
}

// An array that may be null only when it is empty.
template <typename T>
std::span<T> required(T* items, size_t count, const char* name) {
  return {count == 0 ? items : required(items, name), count};
}

// Hands the caller what `make` returns, or null if it fails.
template <typename T, typename Make>
cuboid_status creating(T** result, Make make) noexcept {
  return guarded([&] {
    *required(result, "result") = nullptr;
    *result = make().release();
  });
}

// What cuboid_free() releases.
char* allocated_for_caller(size_t size);
char* allocated_text(const Json& json);

// The same for a report, which the caller may decline.
template <typename Make>
cuboid_status reporting(char** report, Make make) noexcept {
  if (report != nullptr) *report = nullptr;
  return guarded([&] {
    const auto json = make();
    if (report != nullptr) *report = allocated_text(json);
  });
}

}  // namespace cuboid::api

struct cuboid_engine {
  explicit cuboid_engine(std::shared_ptr<const cuboid::Engine> loaded);

  std::shared_ptr<const cuboid::Engine> engine;
  std::string device;
  std::vector<cuboid::Extents> input_extents;  // -1 where an extent depends on the input
  std::vector<cuboid::Extents> output_extents;
};
