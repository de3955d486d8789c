file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(graphkiln ${sources})
target_link_libraries(graphkiln PRIVATE graphkiln_client graphkiln_edge nlohmann_json::nlohmann_json
                                        PkgConfig::cli11 PkgConfig::graphviz)
target_compile_definitions(graphkiln PRIVATE GRAPHKILN_VERSION="${PROJECT_VERSION}")
set_target_properties(graphkiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
