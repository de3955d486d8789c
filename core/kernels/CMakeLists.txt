graphkiln_library(kernels USES graphkiln_passes graphkiln_plan)

# The tiled kernels are C, which the server compiles when a job asks. So their text is built into it.
foreach(name Tiles Attention AttentionForward AttentionBackward DepthwiseBackward Product)
  string(REGEX REPLACE "(.)([A-Z])" "\\1_\\2" file ${name})
  string(TOLOWER targets/cpu/tiled/${file}.c file)
  file(READ ${file} text)
  string(APPEND texts "constexpr std::string_view k${name}Text = R\"c(${text})c\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
file(CONFIGURE OUTPUT tiled_texts.inc CONTENT "@texts@" @ONLY)
target_include_directories(graphkiln_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
