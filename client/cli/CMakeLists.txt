file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(graphkiln ${sources})
if(GRAPHKILN_LINK_ARCHIVES)
  # They come first, so the shared libraries that the targets below name are not needed.
  foreach(name grpc++_reflection grpc++ grpc gpr upb address_sorting protobuf re2)
    find_library(${name}_archive lib${name}.a REQUIRED)
    target_link_libraries(graphkiln PRIVATE ${${name}_archive})
  endforeach()
  cmake_path(GET grpc_archive PARENT_PATH library_folder)
  file(GLOB abseil_archives ${library_folder}/libabsl_*.a)
  target_link_libraries(graphkiln PRIVATE ${abseil_archives})
endif()
target_link_libraries(graphkiln PRIVATE graphkiln_client graphkiln_edge nlohmann_json::nlohmann_json
                                        PkgConfig::cli11 PkgConfig::graphviz)

# The report's page is built into the binary.
foreach(part page.html page.css charts.js graph.js)
  string(MAKE_C_IDENTIFIER ${part} variable)
  file(READ page/${part} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
target_include_directories(graphkiln PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

target_compile_definitions(graphkiln PRIVATE GRAPHKILN_VERSION="${PROJECT_VERSION}")
target_link_options(graphkiln PRIVATE LINKER:--build-id)
set_target_properties(graphkiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
