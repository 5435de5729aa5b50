#pragma once

#include <optional>
#include <string>

namespace cuboid::os {

// A shared library. It is never unloaded, since drivers and compilers keep threads and state.
class Library {
 public:
  // A name without a folder is sought where the system keeps its libraries.
  explicit Library(const std::string& name);
  // Loads one so that any other library gets it by `name`, which is its own but for the version.
  static void load_as(const std::string& path, const std::string& name);
  // A second instance of a library, with static data of its own. Empty if none can be had.
  static std::optional<Library> copy_of(const std::string& path);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& failure() const { return failure_; }
  bool is_absent() const { return is_absent_; }  // and not merely broken

  // Null if it has no such function, or did not load.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
  std::string failure_;
  bool is_absent_ = false;
};

// A function of any library that the process has loaded for all to use, or null.
void* find_loaded(const char* name);

// The file of the library or program that holds `address`. Empty if that is unknown.
std::string file_holding(const void* address);
// The absolute path of the one that holds cuboid.
const std::string& own_file();

}  // namespace cuboid::os
