// Finds attention that is written out in primitives, with its gradients.
#pragma once

#include "core/kernels/passes/matching.h"

namespace graphkiln::kernels {

// The products are of batches of matrices. Between them, the batch may have more axes, and any float any
// width.
struct WrittenAttention {
  // What is done to the scores before the softmax.
  struct Step {
    enum class Does : uint8_t { kScale, kAdd, kReplace } does;
    double number = 0;  // The factor, or the replacement.
    ValueId mask;
    bool replaces_where = true;
  };
  // A gradient on the way back to the scores that others read too, as for a learnt bias.
  struct Tap {
    ValueId value;
    size_t steps = 0;  // It is that of the scores after so many.
    std::vector<NodeId> readers;
  };

  NodeId scores;  // query key'
  std::vector<Step> steps;
  ValueId probabilities;
  bool is_safe = false;
  ValueId kept;  // Dropout's mask.
  double dropout_scale = 1;
  NodeId mix;  // probabilities value

  ValueId gradient;                   // Of the result. With none, there is no backward pass.
  NodeId to_query, to_key, to_value;  // Each only if it is wanted.
  Tap tap;

  // What the backward op takes the place of.
  std::vector<NodeId> BackwardEnds() const;
};

// Only if nothing else needs a matrix of scores.
std::optional<WrittenAttention> FindAttentionEndingAt(const Matcher& matcher, NodeId mix);

}  // namespace graphkiln::kernels
