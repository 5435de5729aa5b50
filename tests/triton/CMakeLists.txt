# Triton needs NumPy below 2, so these run in the environment of requirements/triton.txt.
set(CUBOID_TRITON_PYTHON ${PROJECT_SOURCE_DIR}/.venv-triton/bin/python CACHE FILEPATH
  "A Python with the packages of requirements/triton.txt")
if(EXISTS ${CUBOID_TRITON_PYTHON})
  set(CUBOID_PYTHON ${CUBOID_TRITON_PYTHON})
endif()
foreach(topic export serving)
  cuboid_pytest(triton_${topic} test_triton_${topic}.py)
endforeach()
