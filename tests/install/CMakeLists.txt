cuboid_pytest(install_tree test_tree.py)
cuboid_pytest(install_wheel test_wheel.py)
# It compiles the project twice, which is quick only through ccache.
set_tests_properties(install_wheel PROPERTIES TIMEOUT 3600)
