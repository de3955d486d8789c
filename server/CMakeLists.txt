# Free of gRPC and Prometheus, so that sanitizers can run on all that has threads.
add_library(graphkiln_server_parts STATIC dump_directory.cc flight_recorder.cc thread_pool.cc)
target_link_libraries(graphkiln_server_parts PUBLIC graphkiln_base absl::time PkgConfig::libre2 Threads::Threads)

if(NOT GRAPHKILN_CORE_ONLY)
  add_library(graphkiln_server STATIC compilation.cc graph_saver.cc grpc_server.cc metrics.cc service.cc)
  target_link_libraries(graphkiln_server
    PUBLIC graphkiln_server_parts graphkiln_formats graphkiln_passes graphkiln_service_protos
           gRPC::grpc++_reflection prometheus-cpp::pull spdlog::spdlog)
endif()
