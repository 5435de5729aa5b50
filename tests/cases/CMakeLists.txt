cuboid_pytest(cases_cpu test_cpu.py)
cuboid_pytest(cases_gpu test_gpu.py)
cuboid_pytest(cases_meshnet test_meshnet.py)
cuboid_pytest(cases_deepbrain test_deepbrain.py)
