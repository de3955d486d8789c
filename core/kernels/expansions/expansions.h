// What ATen ops mean, as formulas. There is a file for each family.
#pragma once

#include "core/kernels/expansions/aten_call.h"

namespace graphkiln::kernels {

// One for each output. Each is then rounded to the output's type, and reshaped or broadcast to its shape.
struct Results : std::vector<Expr> {
  using std::vector<Expr>::vector;
  // NOLINTNEXTLINE(google-explicit-constructor): most ops have one.
  Results(const Expr& only) : std::vector<Expr>{only} {}
};

enum class Gives : uint8_t { kFloats, kFloatsOrBools, kAnything };

struct Expansion {
  std::string_view ops;  // With spaces between. Only another domain than ATen's is named.
  std::string_view
      signature;  // Likewise, in the schema's order. An argument that is not listed keeps the op.
  std::function<Results(const AtenCall&)> expand;
  Gives gives = Gives::kFloats;
};

using Expansions = std::vector<Expansion>;

namespace expansions {

Expansions Arithmetic();
Expansions Activations();
Expansions Reductions();
Expansions Norms();
Expansions Losses();
Expansions Movement();
Expansions LibraryCalls();

}  // namespace expansions
}  // namespace graphkiln::kernels
