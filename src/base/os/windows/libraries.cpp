#include "base/os/libraries.hpp"

#include <windows.h>

#include "base/os/windows/wide.hpp"
#include "base/text.hpp"

namespace cuboid::os {

Library::Library(const std::string& name) {
  // Never in the working folder, where anyone's file might lie.
  const DWORD places = LOAD_LIBRARY_SEARCH_SYSTEM32;
  handle_ = LoadLibraryExW(widened(name).c_str(), nullptr, places);
  if (handle_ != nullptr) return;
  const DWORD cause = GetLastError();
  is_absent_ = cause == ERROR_MOD_NOT_FOUND;
  failure_ = text("{}: Windows error {}", name, cause);
}

void* Library::address_of(const char* name) const {
  if (handle_ == nullptr) return nullptr;
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

}  // namespace cuboid::os
