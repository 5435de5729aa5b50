# The settings of the fuzzers' own build folder, for `cmake -C`.
set(CMAKE_C_COMPILER clang CACHE STRING "")
set(CMAKE_CXX_COMPILER clang++ CACHE STRING "")
set(CMAKE_BUILD_TYPE Fuzz CACHE STRING "")
# The library's assertions find what ASan cannot: an empty optional, or an index within capacity.
set(CMAKE_CXX_FLAGS_FUZZ
  "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
  CACHE STRING "" FORCE)
set(CUBOID_FUZZERS ON CACHE BOOL "")
set(CUBOID_ONEDNN OFF CACHE BOOL "")
