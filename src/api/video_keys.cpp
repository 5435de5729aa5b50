#include "api/option_keys.hpp"

namespace cuboid::api {

std::span<const Key> video_keys() { return {}; }

}  // namespace cuboid::api
