// The layouts that PyTorch's libraries are known to read rightly. A call that the kernel passes introduce or
// re-lay gets a copy of any other, which eager mode may never have given it.
#pragma once

#include "core/kernels/ir/strided.h"

namespace graphkiln::kernels {

inline Axes ChannelsLast() { return {0, 2, 3, 1}; }
Axes WithLastTwoSwapped(size_t rank);

// Matrices by rows or by columns, which may have gaps between them but do not overlap. A batch lies anyhow.
bool SuitsProduct(const Strided& operand);

// Images and weights lie densely, row-major or with channels last. PyTorch tells the format by the strides of
// axes of size 1 too, so this gives the operand with the very strides of that order, or nothing.
std::optional<Strided> InFormat(const Strided& operand, const Axes& order);

}  // namespace graphkiln::kernels
