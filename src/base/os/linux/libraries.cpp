#include "base/os/libraries.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/os/linux/memory_file.hpp"
#include "base/text.hpp"

namespace cuboid::os {
namespace {

std::optional<Library> load_from_memory(std::span<const char> content) {
  // It stays open, since the loader knows a library by its path.
  const int file = memory_file_holding(content);
  if (file < 0) return std::nullopt;
  Library library(text("/proc/self/fd/{}", file));
  return library ? std::optional(std::move(library)) : std::nullopt;
}

// At load time, since the path may be relative to a working folder that then changes.
[[gnu::constructor]] void note_own_file() { own_file(); }

}  // namespace

Library::Library(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  failure_ = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread
  // glibc says this, and names no folder, only where its search has found nothing.
  is_absent_ = failure_.starts_with(name + ": cannot open");
}

void Library::load_as(const std::string& path, const std::string& name) {
  if (!Library(path) || dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) return;
  // The loader knows it only by its soname, which adds a version. A copy gets that cut off.
  std::string content(map_file(path).chars());
  const size_t soname = content.find('\0' + name + '.');
  if (soname == std::string::npos) return;
  content[soname + 1 + name.size()] = '\0';
  load_from_memory(content);
}

std::optional<Library> Library::copy_of(const std::string& path) {
  return load_from_memory(map_file(path).chars());
}

void* Library::address_of(const char* name) const {
  return handle_ == nullptr ? nullptr : dlsym(handle_, name);
}

void* find_loaded(const char* name) { return dlsym(RTLD_DEFAULT, name); }

std::string file_holding(const void* address) {
  Dl_info place = {};
  return dladdr(address, &place) != 0 && place.dli_fname != nullptr ? place.dli_fname : "";
}

const std::string& own_file() {
  std::error_code ignored;
  static const std::string path =
      std::filesystem::absolute(file_holding(reinterpret_cast<void*>(&own_file)), ignored);
  return path;
}

}  // namespace cuboid::os
