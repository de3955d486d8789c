# The wheel's program: the same objects, linked with no shared library, so that it runs on any Linux.
set(archives ${PROJECT_BINARY_DIR}/archives)
add_custom_command(OUTPUT ${archives}/lib/libcivetweb.a COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build-archives ${archives}
                   DEPENDS build-archives USES_TERMINAL VERBATIM)
add_executable(graphkiln_static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:graphkiln> static_resolver.c
                                                 ${archives}/lib/libcivetweb.a)
add_dependencies(graphkiln_static graphkiln)
set_target_properties(graphkiln_static PROPERTIES LINKER_LANGUAGE CXX UNITY_BUILD OFF
                                                  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_options(graphkiln_static PRIVATE -static-pie -s -L${archives}/lib LINKER:--build-id,--gc-sections)

# Files and not targets, which would bring their shared libraries along.
foreach(name client edge service server_parts store executable kernels formats passes plan ranks ops ir base
             service_protos graph_protos)
  list(APPEND own_archives $<TARGET_FILE:graphkiln_${name}>)
endforeach()
get_target_property(grpc_archives graphkiln GRPC_ARCHIVES)
target_link_libraries(graphkiln_static PRIVATE -Wl,--start-group ${own_archives} ${grpc_archives} -lcares -lssl -lcrypto -lz
                                               -lcivetweb -lhiredis -lprometheus-cpp-core -lspdlog -lfmt -Wl,--end-group)
