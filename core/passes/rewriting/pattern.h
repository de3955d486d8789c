// The patterns of rewrites, such as "Mul(x, gate=HardSigmoid(x))".
//
//   x            any value, and the same one wherever the name comes again. `_` has no name.
//   #w           one that is known at load: a constant or a weight
//   b?           one that may be left out
//   0.5  ~1.414  a constant of one element that is that number, or is that but for rounding
//   Op(a, b)     the result of that op, whose first inputs match. A commutative op's match in either order.
//   A|B(a)       the same for either op; @elementwise(a) for any op with that trait
//   y=Op(a)      the same, with a name
//   p; q         either pattern
//   y := p; q    q, in which y stands for p. With several such parts of one name, it stands for any of them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/traits.h"

namespace graphkiln {

struct Term {
  std::string_view name;
  bool is_known_at_load = false;
  bool is_optional = false;
  std::optional<double> number;
  bool is_approximate = false;
  std::vector<std::string_view> ops;
  Traits trait = 0;
  std::vector<Term> inputs;
  std::vector<Term> alternatives;  // The parts that its name stands for.

  bool is_call() const { return !ops.empty() || trait != 0; }
};

// One term for each alternative. They refer to `text`.
StatusOr<std::vector<Term>> ParsePattern(std::string_view text);

}  // namespace graphkiln
