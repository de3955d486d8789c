# Gives the target graphkiln::client.
include(CMakeFindDependencyMacro)

find_dependency(absl)
find_dependency(fmt)
find_dependency(OpenSSL)
find_dependency(Threads)
find_package(Protobuf CONFIG QUIET)  # Debian 12's has no such file, and newer ones need it.
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf)
endif()
find_dependency(gRPC)
find_dependency(PkgConfig)
pkg_check_modules(libre2 REQUIRED QUIET IMPORTED_TARGET re2)

include(${CMAKE_CURRENT_LIST_DIR}/graphkiln-targets.cmake)
