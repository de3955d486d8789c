find_package(GTest REQUIRED)
include(GoogleTest)

function(graphkiln_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "FOLDERS;USES")
  list(TRANSFORM ARG_FOLDERS APPEND /*_test.cc)
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARG_USES} GTest::gmock_main)
  target_compile_definitions(${name} PRIVATE GRAPHKILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE -O0)  # Tests take longer to optimise than to run.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 120 NO_PRETTY_VALUES)
endfunction()

graphkiln_tests(core_tests FOLDERS ir passes plan kernels executable ranks formats USES graphkiln_executable)
graphkiln_tests(server_tests FOLDERS server USES graphkiln_server_parts)
if(NOT GRAPHKILN_CORE_ONLY)
  graphkiln_tests(client_tests FOLDERS client USES graphkiln_client graphkiln_edge)
  add_subdirectory(fuzz)
  add_library(example OBJECT ../examples/cpp/optimise.cc)  # For the linter.
  target_link_libraries(example PRIVATE graphkiln_client)
  target_compile_options(example PRIVATE -O0)
endif()
