#include "command.hpp"

namespace cuboid::cli {

std::vector<Command> video_commands() { return {}; }

}  // namespace cuboid::cli
