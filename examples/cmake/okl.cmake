# okl_add_kernels(<target> <mode> <file.okl> [<flag of okl translate>...])
#
# Translates a file whenever it, or anything that it includes, changes. A source of <target> can then
# #include "<file>.kernels.inc" and, after it, "<file>.launchers.inc".
set(OKL_COMMAND okl CACHE STRING "The okl command; may be a list, such as python3;-m;okl_py")

function(okl_add_kernels target mode file)
  get_filename_component(source "${file}" ABSOLUTE)
  get_filename_component(stem "${file}" NAME_WLE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_okl")
  set(kernels "${folder}/${stem}.kernels.inc")
  set(launchers "${folder}/${stem}.launchers.inc")
  set(translate ${OKL_COMMAND} translate "${source}" -m ${mode} ${ARGN})
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${kernels}" "${launchers}"
    COMMAND ${translate} -o "${kernels}" --depfile "${folder}/${stem}.d"
    COMMAND ${translate} -o "${launchers}" --launcher
    DEPENDS "${source}"
    DEPFILE "${folder}/${stem}.d"
    COMMENT "Translating ${file} for ${mode}"
    VERBATIM)
  target_sources(${target} PRIVATE "${kernels}" "${launchers}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
