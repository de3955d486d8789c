graphkiln_library(kernels USES graphkiln_passes graphkiln_plan)

# The server compiles these files when a job asks, so their text is built into it.
function(embed_texts output pattern)
  foreach(name ${ARGN})
    string(REGEX REPLACE "(.)([A-Z])" "\\1_\\2" stem ${name})
    string(TOLOWER ${stem} stem)
    string(REPLACE * ${stem} file ${pattern})
    file(READ ${file} text)
    string(APPEND texts "constexpr std::string_view k${name}Text = R\"text(${text})text\";\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@texts@" @ONLY)
endfunction()

embed_texts(tiled_texts.inc targets/cpu/tiled/*.c Tiles Attention AttentionForward AttentionBackward DepthwiseBackward Product)
embed_texts(cuda_texts.inc targets/cuda/device/*.cuh Elements Memory Reductions HeadLoss)
target_include_directories(graphkiln_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
