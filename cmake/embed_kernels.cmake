# Writes OUTPUT, a C++ file that holds the text of every .cuh file under FOLDER, by its path there.
file(GLOB_RECURSE headers RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(entries "")
foreach(header ${headers})
  file(READ ${FOLDER}/${header} content)
  string(APPEND entries "{\"${header}\", R\"cuboid(${content})cuboid\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/compile/jit/compiler.hpp\"
std::span<const cuboid::cuda::KernelHeader> cuboid::cuda::kernel_headers() {
static constexpr KernelHeader kHeaders[] = {
${entries}};
return kHeaders;
}
")
