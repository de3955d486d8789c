// What ATen ops mean, as formulas. There is a file for each family.
#pragma once

#include "core/kernels/aten/call.h"

namespace graphkiln::kernels {

// One for each output. Each is then rounded to the output's type, and reshaped or broadcast to its shape.
struct Results : std::vector<Expr> {
  using std::vector<Expr>::vector;
  // NOLINTNEXTLINE(google-explicit-constructor): most ops have one.
  Results(const Expr& only) : std::vector<Expr>{only} {}
};

enum class Gives : uint8_t { kFloats, kFloatsOrBools, kFloatsOrIntegers, kAnyStorable, kAnything };

struct Formula {
  std::string_view ops;  // With spaces between. Only another domain than ATen's is named.
  std::string_view
      signature;  // Likewise, in the schema's order. An argument that is not listed keeps the op.
  std::function<Results(const AtenCall&)> expand;
  Gives gives = Gives::kFloats;
  bool draws = false;  // Its op is random, and has no other effect.
};

using Formulas = std::vector<Formula>;

// For an op that would need a kernel of its own. With fewer elements PyTorch takes microseconds, and no job
// would win back the time to compile.
inline void RequireWorthOfKernel(double elements) {
  constexpr double kLeastElements = 4096;
  Require(elements >= kLeastElements, "it is too small to be worth a kernel");
}

namespace formulas {

// Whether a library reads the call's result, or a view of it. A kernel would then save no pass over memory.
bool IsReadByLibrary(const AtenCall& c);
// The call stays with PyTorch, and its result takes the layout of its first input, an image.
Results FollowingFirstInput(const AtenCall& c);

Formulas Arithmetic();
Formulas Logic();
Formulas Activations();
Formulas Reductions();
Formulas Norms();
Formulas Losses();
Formulas Movement();
Formulas Indexing();
Formulas Random();
Formulas Products();
Formulas Images();
Formulas FusedAttention();

}  // namespace formulas
}  // namespace graphkiln::kernels
