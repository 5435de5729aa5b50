# Writes OUTPUT, a C++ file that holds the text of every .cuh file in FOLDER.
file(GLOB headers RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(entries "")
foreach(header ${headers})
  file(READ ${FOLDER}/${header} content)
  string(APPEND entries "{\"${header}\", R\"cuboid(${content})cuboid\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/build/jit/compiler.hpp\"
std::span<const cuboid::cuda::KernelHeader> cuboid::cuda::kernel_headers() {
static constexpr KernelHeader kHeaders[] = {
${entries}};
return kHeaders;
}
")
