cuboid_component(reference
  SOURCES
    detection.cpp
    elements.cpp
    evaluate.cpp
    indexing.cpp
    map.cpp
    movement.cpp
    plugin.cpp
    reductions.cpp
    resize_taps.cpp
    sampling.cpp
    scan.cpp
    strided.cpp
    windows.cpp
  USES ir)
# Constant folding runs these loops over every weight, and -O2 alone leaves them scalar.
set_source_files_properties(elements.cpp map.cpp PROPERTIES COMPILE_OPTIONS -O3)
