#include "import/tensorflow/cudnn_gates.hpp"

#include "import/common/refusal.hpp"

namespace cuboid::importer::tensorflow {

void refuse_swapped_gates(Frames& frames, Endpoint at) {
  if (!at.node->is("CudnnRNN CudnnRNNV2 CudnnRNNV3")) return;
  const Endpoint joined = frames.source(frames.input(at, 3));
  if (!joined.node->is("ConcatV2") || frames.inputs(joined).size() < 4) return;
  Endpoint third_gate = frames.source(frames.input(joined, 2));
  for (const char* op : {"Reshape", "Transpose"}) {
    if (third_gate.node->is(op)) third_gate = frames.source(frames.input(third_gate, 0));
  }
  if (third_gate.node->is("Split") && third_gate.index == 3) {
    refuse("its gates are in the order of AMD's MIOpen",
           "export the model again with no GPU in sight, as with HIP_VISIBLE_DEVICES=-1");
  }
}

}  // namespace cuboid::importer::tensorflow
