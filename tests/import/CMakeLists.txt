cuboid_test(import
  SOURCES common_test.cpp keras/layer_table_test.cpp op_table_test.cpp recurrent_test.cpp
          tensorflow/op_table_test.cpp
  USES import test_support)
target_compile_definitions(test_import PRIVATE
  KERAS_PAGE="${PROJECT_SOURCE_DIR}/docs/keras.md"
  OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md"
  TENSORFLOW_PAGE="${PROJECT_SOURCE_DIR}/docs/tensorflow.md")

cuboid_pytest(import_baked_sizes test_baked_sizes.py)
cuboid_pytest(import_names test_names.py)
cuboid_pytest(import_files test_onnx_files.py)
cuboid_pytest(import_graphs test_onnx_graphs.py test_onnx_counts.py)
cuboid_pytest(import_recurrent test_onnx_recurrent.py)
cuboid_pytest(import_tensorflow_models test_tensorflow_models.py)
cuboid_pytest(import_tensorflow_files test_tensorflow_files.py)
cuboid_pytest(import_keras_files keras/test_keras_files.py)
cuboid_pytest(import_keras_models keras/test_keras_models.py)
