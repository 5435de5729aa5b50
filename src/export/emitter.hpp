#pragma once

#include <map>
#include <optional>

#include "export/onnx_writer.hpp"
#include "export/target.hpp"
#include "import/import.hpp"
#include "passes/layout.hpp"

namespace cuboid::exporter {

using passes::Layout;

// What all the graphs of one file share.
struct Job {
  Target target;
  int opset;
  OnnxWriter writer;
  std::vector<std::pair<Name, int>> symbol_axes;  // an input and its axis, for each symbol
  std::map<Name, Origin> origins;                 // of each node that is written
  std::vector<ImportProblem> problems;
};

// A tensor of the file that holds a value of the graph. ONNX's windows are channels-first, so a
// Transpose only changes the layout, and is written when something needs another one.
struct Held {
  Name name;
  Layout layout;
  DType type = DType::kF32;
  Shape shape;  // the value's

  Shape stored_shape() const { return passes::scattered(shape, layout); }
  Extents stored_axes(const std::vector<int>& axes) const;
};

// Writes the nodes of one graph.
class Emitter {
 public:
  Emitter(Job& job, const Graph& graph, const std::vector<Name>& inputs);
  // Gives the outputs' tensors. A node that cannot be written becomes a problem of the job.
  std::vector<Name> run();

  Job& job() { return job_; }
  const Graph& graph() const { return graph_; }
  int opset() const { return job_.opset; }
  Target target() const { return job_.target; }
  bool knows(std::string_view op) const { return knows_op(job_.target, op); }
  int uses(ValueId value) const { return uses_[value]; }

  Held held(ValueId value);  // as it lies
  Held held(ValueId value, const Layout& layout);
  Name plain(ValueId value) {
    return held(value, passes::identity(graph_.shape(value).size())).name;
  }
  void set(ValueId value, Name name, Layout layout);
  void set(ValueId value, Name name) {
    set(value, std::move(name), passes::identity(graph_.shape(value).size()));
  }

  std::vector<Name> add(const char* op, std::vector<Name> inputs, Attributes attributes,
                        size_t outputs);
  Name add(const char* op, std::vector<Name> inputs, Attributes attributes = {});
  Name constant(const Tensor& value);
  Name scalar(double value, DType type);
  Name dims(const Shape& values);  // as an int64 list
  Name cast(const Name& x, DType type) { return add("Cast", {x}, {{"to", onnx_type(type)}}); }
  Name reshape(const Name& x, const Shape& shape);
  Name extreme(bool largest, const Name& a, const Name& b, DType type);

 private:
  Name dim(const Dim& value);
  Name floor_quotient(const Dim& a, const Dim& b);

  Job& job_;
  const Graph& graph_;
  Origin origin_;
  std::vector<int> uses_;
  std::vector<std::optional<Held>> values_;
  std::map<std::pair<ValueId, Layout>, Name> copies_;
  std::map<std::vector<int64_t>, Name> dims_;
};

bool can_emit(const Op& op);  // any other must be decomposed first

Tensor transposed(const Tensor& value, const passes::Permutation& permutation);
Layout channels_first(size_t rank);
std::vector<OnnxPort> ports_of(const Graph& graph, const std::vector<ValueId>& values,
                               const std::vector<Name>& names);

// movement.cpp. These work on the axes as they are stored.
Name sliced(Emitter& out, const Name& x, const Shape& shape,
            const std::vector<Slice::Range>& ranges);
Name sliced(Emitter& out, const Name& x, const Shape& shape, int axis, const Slice::Range& range);
Name padded(Emitter& out, const Name& x, const TensorType& type, const Pad& op, double fill = 0);
Name filled(Emitter& out, const Shape& shape, const Name& scalar);
Name iota(Emitter& out, const Dim& start, const Dim& count);
void emit(Emitter& out, const Node& node, const Reshape& op);
void emit(Emitter& out, const Node& node, const Slice& op);
void emit(Emitter& out, const Node& node, const Concat& op);
void emit(Emitter& out, const Node& node, const Pad& op);
void emit(Emitter& out, const Node& node, const Expand& op);
void emit(Emitter& out, const Node& node, const Gather& op);
void emit(Emitter& out, const Node& node, const Scatter& op);

// maps.cpp
void emit(Emitter& out, const Node& node, const Map& op);
bool has_onnx_form(const Graph& graph, const Node& quantisation, Target target);
void emit(Emitter& out, const Node& node, const Quantize& op);
void emit(Emitter& out, const Node& node, const Dequantize& op);

// windows.cpp
void emit(Emitter& out, const Node& node, const Conv& op);
void emit(Emitter& out, const Node& node, const ConvTranspose& op);
void emit(Emitter& out, const Node& node, const Pool& op);
void emit(Emitter& out, const Node& node, const PoolIndices& op);

// sampling.cpp
void emit(Emitter& out, const Node& node, const Resize& op);
void emit(Emitter& out, const Node& node, const GridSample& op);
void emit(Emitter& out, const Node& node, const RoiAlign& op);

// reductions.cpp
void emit(Emitter& out, const Node& node, const MatMul& op);
void emit(Emitter& out, const Node& node, const Reduce& op);
void emit(Emitter& out, const Node& node, const ArgReduce& op);
void emit(Emitter& out, const Node& node, const Norm& op);
void emit(Emitter& out, const Node& node, const Softmax& op);
void emit(Emitter& out, const Node& node, const Cumulate& op);
void emit(Emitter& out, const Node& node, const TopK& op);

}  // namespace cuboid::exporter
