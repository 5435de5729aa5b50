cuboid_pytest(layout_includes test_includes.py)
cuboid_pytest(layout_libraries test_libraries.py)
cuboid_pytest(layout_types test_types.py)
