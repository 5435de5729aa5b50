#include "api/option_keys.hpp"

namespace cuboid::api {

std::span<const Key> export_keys() { return {}; }

}  // namespace cuboid::api
