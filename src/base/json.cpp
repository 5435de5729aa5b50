#include "base/json.hpp"

#include <cmath>

namespace cuboid {

Json::Json(double value) {
  if (std::isfinite(value)) text_ = cuboid::text("{}", value);
}

Json Json::object(const Members& members) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : members) parts.push_back(json_string(key) + ":" + value.text_);
  Json result;
  result.text_ = "{" + join(parts, ",") + "}";
  return result;
}

Json Json::array(const std::vector<Json>& items) {
  std::vector<std::string> parts;
  for (const Json& item : items) parts.push_back(item.text_);
  Json result;
  result.text_ = "[" + join(parts, ",") + "]";
  return result;
}

}  // namespace cuboid
