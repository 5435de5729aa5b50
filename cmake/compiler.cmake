# Ubuntu 22.04's usual compiler is GCC 11, and it packages GCC 12 apart. This takes that one, unless
# another was named.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND "$ENV{CXX}" MATCHES "^(c\\+\\+)?$")
  execute_process(COMMAND c++ -dumpversion OUTPUT_VARIABLE usual_version ERROR_QUIET
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_program(later_compiler g++-12 NO_CACHE)
  if(usual_version VERSION_LESS 12 AND later_compiler)
    set(ENV{CXX} ${later_compiler})
  endif()
endif()
