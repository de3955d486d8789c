#pragma once

#include <cstdint>

namespace graphkiln {

// How often the backward pass computes a forward value again.
enum class Repeat : uint8_t {
  kNever,
  kOnce,        // Before its first reader, and it is then held until its last.
  kPerStretch,  // In each stretch of adjacent fusible nodes that needs it, so it is never held.
};

}  // namespace graphkiln
