cuboid_pytest(limits test_limits.py)
