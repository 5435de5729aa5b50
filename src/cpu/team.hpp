#pragma once

namespace cuboid::cpu {

// Gives the calling thread an OpenMP team of `threads`, or throws. libgomp would end the process
// where it cannot start a thread.
void start_team(int threads);

}  // namespace cuboid::cpu
