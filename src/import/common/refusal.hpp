#pragma once

#include <string>
#include <string_view>

#include "base/error.hpp"

namespace cuboid::importer {

constexpr std::string_view kPinShapes = "give the inputs' shapes with --shape";
constexpr std::string_view kCutModel =
    "export the model without it, or stop before it with --outputs";

// A valid node that cannot be imported, with what the user can do about it.
class Refusal : public Error {
 public:
  Refusal(const std::string& reason, std::string_view advice)
      : Error(ErrorKind::kUnsupported, reason), advice_(advice) {}
  const std::string& advice() const { return advice_; }

 private:
  std::string advice_;
};

[[noreturn]] inline void refuse(const std::string& reason, std::string_view advice = kCutModel) {
  throw Refusal(reason, advice);
}

}  // namespace cuboid::importer
