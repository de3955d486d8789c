# Generated headers are included as "graphkiln/v1/graph.pb.h".
function(graphkiln_protos name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "GRPC" "" "FILES;USES")
  set(flags --cpp_out=${CMAKE_CURRENT_BINARY_DIR})
  set(suffixes .pb.cc .pb.h)
  if(ARG_GRPC)
    list(APPEND flags --grpc_out=${CMAKE_CURRENT_BINARY_DIR} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    list(APPEND suffixes .grpc.pb.cc .grpc.pb.h)
  endif()
  foreach(file ${ARG_FILES})
    foreach(suffix ${suffixes})
      string(REPLACE .proto ${suffix} output ${file})
      list(APPEND outputs ${CMAKE_CURRENT_BINARY_DIR}/${output})
    endforeach()
  endforeach()
  add_custom_command(OUTPUT ${outputs} COMMAND protobuf::protoc ${flags} ${ARG_FILES} DEPENDS ${ARG_FILES}
                     WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(graphkiln_${name} STATIC ${outputs})
  set_target_properties(graphkiln_${name} PROPERTIES UNITY_BUILD OFF)  # protoc's files share static names.
  target_include_directories(graphkiln_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
  target_link_libraries(graphkiln_${name} PUBLIC protobuf::libprotobuf ${ARG_USES})
endfunction()

graphkiln_protos(graph_protos FILES graphkiln/v1/graph.proto graphkiln/v1/ranks.proto graphkiln/v1/stored.proto
                                    graphkiln/v1/executable.proto graphkiln/v1/traces.proto
                                    graphkiln/onnx/model.proto)
if(NOT GRAPHKILN_CORE_ONLY)
  graphkiln_protos(service_protos GRPC FILES graphkiln/v1/compiler.proto USES graphkiln_graph_protos gRPC::grpc++)
endif()
