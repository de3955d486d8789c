file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(graphkiln ${sources})
target_link_libraries(graphkiln PRIVATE graphkiln_client graphkiln_server nlohmann_json::nlohmann_json
                                        PkgConfig::cli11 PkgConfig::graphviz)
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS GRAPHKILN_VERSION="${PROJECT_VERSION}")
set_target_properties(graphkiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
