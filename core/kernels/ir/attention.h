// dropout(softmax(masks(query key' * scale))) value, and its gradients, as tiled ops.
#pragma once

#include "core/kernels/ir/expr.h"

namespace graphkiln::kernels {

// With fewer, as in decoding, laying out the keys takes longer than the products.
inline constexpr double kLeastQueriesToTile = 16;
inline constexpr size_t kMostScoreMasks = 3;

// Tensors are [batch, head, position, feature]. Neighbouring heads of queries may share one head of keys and
// values.
struct Attention {
  // It has the scores' shape. Floats are added, and bools choose the scores that a number replaces.
  struct Mask {
    Expr tensor;
    bool replaces_where = true;
    double replacement = 0;
  };
  // As the primitive `bernoulli` gives it, when its counter runs through the scores.
  struct Dropout {
    Expr seed;
    int64_t threshold = 0;
    double scale = 1;
  };

  Expr query, key, value;
  std::optional<double> scale;  // By default, one over the root of the number of features.
  std::vector<Mask> masks;
  std::optional<Dropout> dropout;
  bool is_causal = false;  // No query sees a key of a later position.
  bool is_safe = false;    // A row whose scores are all -inf gives zeros, and not NaN.
};

// The gradient of the scores as they are after so many masks, which is that of a bias added there.
struct WantedMaskGradient {
  size_t masks = 0;
  bool sums_batches = false;
};

// The result, and each row's log-sum-exp as a column.
std::vector<Expr> Attend(const Attention& attention);
// The gradients of the query, the key and the value, and then any other that is wanted.
std::vector<Expr> AttendBackward(const Attention& attention, const Expr& gradient,
                                 const std::optional<WantedMaskGradient>& wanted = {});

}  // namespace graphkiln::kernels
