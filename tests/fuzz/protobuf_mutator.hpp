#pragma once

#include <string>

#include "fuzz/harness.hpp"

namespace cuboid::fuzz {

// Changes one field at any depth, and keeps the lengths around it right. It needs no schema: what
// parses as a message is taken for one. False if `encoded` does not.
bool mutate_protobuf(std::string& encoded, Random& random);

}  // namespace cuboid::fuzz
