# Free of gRPC and Prometheus, so that sanitizers can run on all that has threads.
add_library(graphkiln_server_parts STATIC dump_directory.cc flight_recorder.cc job_board.cc result_cache.cc
                                          thread_pool.cc)
target_link_libraries(graphkiln_server_parts PUBLIC graphkiln_ranks absl::time PkgConfig::libre2 Threads::Threads)

if(NOT GRAPHKILN_CORE_ONLY)
  add_library(graphkiln_server STATIC compilation.cc compile_call.cc graph_saver.cc grpc_server.cc metrics.cc
                                      rank_service.cc service.cc)
  target_link_libraries(graphkiln_server
    PUBLIC graphkiln_server_parts graphkiln_formats graphkiln_passes graphkiln_service_protos
           gRPC::grpc++_reflection OpenSSL::Crypto prometheus-cpp::pull spdlog::spdlog)
  target_compile_definitions(graphkiln_server PRIVATE GRAPHKILN_VERSION="${PROJECT_VERSION}")
endif()
