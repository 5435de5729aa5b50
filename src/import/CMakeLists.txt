find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
# CMake's FindHDF5 prefers a compiler wrapper on the PATH, and adds libraries that we do not call.
find_path(HDF5_INCLUDE_DIR hdf5.h HINTS ${HDF5_ROOT}/include PATH_SUFFIXES hdf5/serial REQUIRED)
find_library(HDF5_LIBRARY NAMES hdf5_serial hdf5 NAMES_PER_DIR HINTS ${HDF5_ROOT}/lib REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

cuboid_component(import
  SOURCES
    common/baked_sizes.cpp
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
    keras/activation.cpp
    keras/archive.cpp
    keras/arrays.cpp
    keras/call.cpp
    keras/cells.cpp
    keras/data.cpp
    keras/evaluator.cpp
    keras/files.cpp
    keras/functions_arithmetic.cpp
    keras/functions_indexing.cpp
    keras/functions_network.cpp
    keras/functions_reduction.cpp
    keras/functions_shape.cpp
    keras/hdf5.cpp
    keras/import_keras.cpp
    keras/json_reader.cpp
    keras/layer_table.cpp
    keras/layers_activation.cpp
    keras/layers_attention.cpp
    keras/layers_core.cpp
    keras/layers_image.cpp
    keras/layers_merging.cpp
    keras/layers_norm.cpp
    keras/layers_recurrent.cpp
    keras/layers_reshaping.cpp
    keras/layers_window.cpp
    keras/model.cpp
    keras/nodes.cpp
    keras/plugin_layer.cpp
    keras/weights.cpp
    keras/windows.cpp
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
    onnx/plugin_node.cpp
    onnx/tensors.cpp
    plugins/calling.cpp
    plugins/describing.cpp
    plugins/libraries.cpp
    tensorflow/attempt.cpp
    tensorflow/call.cpp
    tensorflow/checkpoint.cpp
    tensorflow/cudnn_gates.cpp
    tensorflow/evaluator.cpp
    tensorflow/frames.cpp
    tensorflow/graph_def.cpp
    tensorflow/import_tensorflow.cpp
    tensorflow/item.cpp
    tensorflow/lists.cpp
    tensorflow/loop_forms.cpp
    tensorflow/loops.cpp
    tensorflow/model.cpp
    tensorflow/op_table.cpp
    tensorflow/ops_arithmetic.cpp
    tensorflow/ops_blocks.cpp
    tensorflow/ops_image.cpp
    tensorflow/ops_indexing.cpp
    tensorflow/ops_list.cpp
    tensorflow/ops_norm.cpp
    tensorflow/ops_quantisation.cpp
    tensorflow/ops_recurrent.cpp
    tensorflow/ops_reduction.cpp
    tensorflow/ops_shape.cpp
    tensorflow/ops_source.cpp
    tensorflow/ops_window.cpp
    tensorflow/patterns.cpp
    tensorflow/saved_model.cpp
    tensorflow/tensors.cpp
    tensorflow/training.cpp
    tensorflow/wire.cpp
  USES ir reference)
target_include_directories(cuboid_import SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(cuboid_import PRIVATE ${HDF5_LIBRARY} ${ZIP_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(cuboid_import PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_source_files_properties(keras/hdf5.cpp PROPERTIES COMPILE_OPTIONS "-I${HDF5_INCLUDE_DIR}")
