#include "command.hpp"

namespace cuboid::cli {

std::vector<Command> compare_commands() { return {}; }

}  // namespace cuboid::cli
