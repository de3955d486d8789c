// libFuzzer's way in, built once for each target.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status =
      graphkiln::fuzz::GRAPHKILN_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  if (absl::IsInternal(status)) {
    fmt::print(stderr, "fault: {}\n", graphkiln::Message(status));
    std::abort();
  }
  return 0;
}
