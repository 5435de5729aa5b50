find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

cuboid_component(import
  SOURCES
    common/builder.cpp
    common/contraction.cpp
    common/elementwise.cpp
    common/indexing.cpp
    common/layers.cpp
    common/layout.cpp
    common/ports.cpp
    common/ratio.cpp
    common/recurrent.cpp
    common/symbolic.cpp
    file_kind.cpp
    import.cpp
    onnx/call.cpp
    onnx/import_onnx.cpp
    onnx/model.cpp
    onnx/node_order.cpp
    onnx/op_table.cpp
    onnx/ops_activation.cpp
    onnx/ops_arithmetic.cpp
    onnx/ops_attention.cpp
    onnx/ops_control.cpp
    onnx/ops_indexing.cpp
    onnx/ops_loop.cpp
    onnx/ops_norm.cpp
    onnx/ops_quantisation.cpp
    onnx/ops_recurrent.cpp
    onnx/ops_reduction.cpp
    onnx/ops_sampling.cpp
    onnx/ops_shape.cpp
    onnx/ops_source.cpp
    onnx/ops_window.cpp
    onnx/tensors.cpp
  USES ir reference)
target_include_directories(cuboid_import SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
