cmake_minimum_required(VERSION 3.25)
project(graphkiln VERSION 0.1.0 LANGUAGES CXX C)

option(GRAPHKILN_CORE_ONLY "Leave out all that needs gRPC or Prometheus" OFF)
option(GRAPHKILN_TESTS "Build the tests and benchmarks" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Fused multiply-add would make folded constants depend on the machine.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # GCC 12 misreads std::optional.
include_directories(${PROJECT_SOURCE_DIR})

# One target for each folder, so that the linker keeps the layers apart.
function(graphkiln_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(graphkiln_${name} STATIC ${sources})
  target_link_libraries(graphkiln_${name} PUBLIC ${ARG_USES})
endfunction()

find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libre2 REQUIRED IMPORTED_TARGET re2)
if(NOT GRAPHKILN_CORE_ONLY)
  find_package(gRPC REQUIRED)
  find_package(nlohmann_json REQUIRED)
  find_package(prometheus-cpp REQUIRED)
  find_package(spdlog REQUIRED)
  pkg_check_modules(cli11 REQUIRED IMPORTED_TARGET CLI11)
  pkg_check_modules(graphviz REQUIRED IMPORTED_TARGET libgvc)
endif()

add_subdirectory(proto)
add_subdirectory(core)
add_subdirectory(server)
if(NOT GRAPHKILN_CORE_ONLY)
  add_subdirectory(client/cpp)
  add_subdirectory(client/cli)
endif()
