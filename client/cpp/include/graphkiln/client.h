// The C++ client. Include this header alone: the others may move between releases.
#pragma once

#include "client/cpp/compile.h"
#include "client/cpp/connection.h"
#include "core/formats/text.h"
#include "core/ir/builder.h"
#include "core/ir/load_stage.h"
#include "core/ops/standard_ops.h"
