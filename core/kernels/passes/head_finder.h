// Finds a head, which is a product that gives a logit for each class, with the log-softmax and the loss that
// follow it, and with their gradients. Classes are the last axis throughout.
#pragma once

#include "core/kernels/passes/matching.h"

namespace graphkiln::kernels {

struct HeadAndLoss {
  // A factor for each row, one for each class, or their product. Both are as they were before they were
  // repeated.
  struct Term {
    bool exists() const { return by_row || by_class; }

    ValueId by_row, by_class;
  };

  NodeId product;
  ValueId bias;                 // The product's own, or one that is added to it. There may be none.
  ValueId logits;               // With that.
  std::vector<NodeId> to_loss;  // Casts, slices and the like, from the logits to the log-softmax's input.
  ValueId log_probabilities;
  NodeId pick;                     // Gathers one class of each row.
  NodeId sum;                      // Over each row, as label smoothing takes it. There may be none.
  ValueId class_weights;           // Of that sum.
  bool has_other_readers = false;  // Of the logits.

  // The gradient of the log-probabilities is `picked` at each row's class, plus `spread` everywhere.
  ValueId classes;  // With none, there is no backward pass.
  Term picked, spread;
  std::vector<NodeId> to_head;  // From the gradient of the log-softmax's input to that of the logits.
  ValueId added;                // To that on its way, for the logits' other readers.
  NodeId to_inputs, to_weight, to_bias;  // Each only if it is wanted.
  bool gives_weight_by_class = false;    // `to_weight` has a row for each class, and not a column.

  std::vector<NodeId> BackwardEnds() const;
};

// Only if nothing else needs the log-probabilities or the gradient of the logits.
std::optional<HeadAndLoss> FindHeadBefore(const Matcher& matcher, NodeId pick);

}  // namespace graphkiln::kernels
