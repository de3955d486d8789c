add_subdirectory(store)
add_subdirectory(parts)

if(NOT GRAPHKILN_CORE_ONLY)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(graphkiln_service STATIC ${sources})
  target_link_libraries(graphkiln_service
    PUBLIC graphkiln_server_parts graphkiln_executable graphkiln_service_protos
           nlohmann_json::nlohmann_json prometheus-cpp::core spdlog::spdlog)
  target_compile_definitions(graphkiln_service PRIVATE GRAPHKILN_VERSION="${PROJECT_VERSION}")
  add_subdirectory(edge)
  add_subdirectory(nvrtc)
endif()
