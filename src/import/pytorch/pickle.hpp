#pragma once

#include <cstdint>
#include <deque>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

namespace cuboid::importer::pytorch {

constexpr size_t kLargestPickleBytes = size_t{256} << 20;

// One value of a pickle. Values may be shared, and may hold themselves.
struct Object {
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    kReal,
    kText,
    kBytes,
    kList,        // also a tuple or a set
    kDictionary,  // its items are keys and values in turn
    kGlobal,      // its text is the name of a class or a function, which is never looked up
    kCall,        // its items are what would be called, and the arguments; it is never made
    kPersistent,  // its item stands for something outside the pickle
    kOther,       // such as an integer beyond 64 bits
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::vector<const Object*> items;

  const Object* find(std::string_view key) const;  // null unless it is a dictionary with that key
  // Null unless it is a call of something with this name, in any module.
  const std::vector<const Object*>* arguments_to(std::string_view name) const;
};

// A pickle of protocol 2 to 5, read as data: none of the code that it names is run.
class Pickle {
 public:
  explicit Pickle(Bytes content);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Object& root() const { return *root_; }

 private:
  Bytes content_;
  std::deque<Object> objects_;
  const Object* root_;
};

// A global becomes its name, and a NumPy integer its value. What JSON cannot hold becomes null.
nlohmann::json to_json(const Object& object);

}  // namespace cuboid::importer::pytorch
