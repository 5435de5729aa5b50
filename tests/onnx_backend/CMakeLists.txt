cuboid_pytest(onnx_backend test_backend.py)
