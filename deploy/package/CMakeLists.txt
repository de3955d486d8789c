# What `cmake --install` puts in place, and the Debian package of the same.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS graphkiln graphkiln-nvrtc)
install(FILES graphkiln.service DESTINATION lib/systemd/system)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME graphkiln)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC PATTERN __pycache__ EXCLUDE)

# protoc looks for imports in the folders of headers.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/graphkiln/v1 ${PROJECT_BINARY_DIR}/proto/graphkiln/v1
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/graphkiln FILES_MATCHING PATTERN *.proto PATTERN *.h)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/cpp/include/ TYPE INCLUDE)
set(internal_headers ${CMAKE_INSTALL_INCLUDEDIR}/graphkiln/internal)
foreach(folder client/cpp core/base core/formats core/ir core/ops core/plan)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.h)
  install(FILES ${headers} DESTINATION ${internal_headers}/${folder})
endforeach()

foreach(name client service_protos graph_protos formats ops plan ranks ir base)
  set_target_properties(graphkiln_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS graphkiln_${name} EXPORT graphkiln-targets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/graphkiln
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${internal_headers})
endforeach()
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/graphkiln)
install(EXPORT graphkiln-targets NAMESPACE graphkiln:: DESTINATION ${package_folder})
write_basic_package_version_file(graphkiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES graphkiln-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/graphkiln-config-version.cmake
        DESTINATION ${package_folder})

if(GRAPHKILN_LINK_ARCHIVES)
  include(static.cmake)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The graphkiln developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "graph-compilation service for ONNX models and PyTorch jobs")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The server, its command line, the API's .proto files and the C++ client.
The recommended packages compile fused kernels. The C++ client needs those
that are suggested.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS graphviz)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc, libc6-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "cmake, make, g++, libfmt-dev, libgrpc++-dev, libprotobuf-dev, libre2-dev, libssl-dev, pkg-config, protobuf-compiler-grpc")
include(CPack)
