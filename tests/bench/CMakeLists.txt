cuboid_pytest(bench_gpu test_gpu_bench.py)
