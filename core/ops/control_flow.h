#pragma once

#include "core/ir/op_call.h"

namespace graphkiln::ops {

// The axis along which a Scan reads or writes that one of its scanned inputs or outputs.
int64_t ScanAxis(const OpCall& scan, std::string_view attribute, size_t position);

// Whether a Loop runs its body at least once.
bool IsSureToTurn(const OpCall& loop);

}  // namespace graphkiln::ops
