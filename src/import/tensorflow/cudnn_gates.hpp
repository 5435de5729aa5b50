#pragma once

#include "import/tensorflow/frames.hpp"

namespace cuboid::importer::tensorflow {

// On an AMD GPU, Keras gives cuDNN's ops an LSTM's last two gates the other way round. Only the
// nodes that join the weights show that. Refuses such a node, and does nothing for any other.
void refuse_swapped_gates(Frames& frames, Endpoint at);

}  // namespace cuboid::importer::tensorflow
