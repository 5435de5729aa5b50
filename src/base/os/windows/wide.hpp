#pragma once

#include <windows.h>

#include <string>

namespace cuboid::os {

// cuboid's paths are UTF-8, which Windows takes only as UTF-16.
inline std::wstring widened(const std::string& path) {
  std::wstring wide(path.size(), L'\0');
  const auto size = static_cast<int>(path.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, path.data(), size, wide.data(), size));
  return wide;
}

}  // namespace cuboid::os
