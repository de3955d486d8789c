// Symbols for sizes that a model declares under one name, and that need not be equal. The first is "n", the
// second "n~2", and what those two broadcast to "n~1,2". A bound on "n" holds for them all.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace graphkiln {

// The name of sizes that inference cannot spell out, but knows to be 0 or 1.
inline constexpr std::string_view kZeroOrOne = "0 or 1";

struct Namesake {
  static Namesake Of(std::string_view symbol);
  std::string symbol() const;

  std::string name;
  std::vector<std::string> numbers = {"1"};
};

}  // namespace graphkiln
