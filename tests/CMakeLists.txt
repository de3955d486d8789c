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
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()

graphkiln_tests(core_tests FOLDERS ir passes plan ranks formats server
                USES graphkiln_formats graphkiln_passes graphkiln_server_parts)
if(NOT GRAPHKILN_CORE_ONLY)
  graphkiln_tests(client_tests FOLDERS client USES graphkiln_client graphkiln_server)
  add_executable(ranks_benchmark benchmarks/ranks.cc)
  target_link_libraries(ranks_benchmark PRIVATE graphkiln_ranks)
endif()
