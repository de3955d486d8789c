// Each family of ONNX ops has a file, with traits, inference and evaluation side by side.
#pragma once

#include <initializer_list>
#include <string_view>

#include "core/ir/op_registry.h"

namespace graphkiln::ops {

class OnnxOps {
 public:
  explicit OnnxOps(OpRegistry& registry) : registry_(registry) {}

  void Add(std::string_view name, const OpDef& def) { registry_.Add(kOnnxDomain, name, def); }

  struct Introduced {
    std::string_view name;
    int since = 1;
  };
  // Ops that differ only in name and first opset.
  void AddEach(std::initializer_list<Introduced> ops, OpDef def) {
    for (const Introduced& op : ops) {
      def.since = op.since;
      Add(op.name, def);
    }
  }

 private:
  OpRegistry& registry_;
};

void AddArithmeticOps(OnnxOps& ops);
void AddAttentionOps(OnnxOps& ops);
void AddCastOps(OnnxOps& ops);
void AddControlFlowOps(OnnxOps& ops);
void AddConvolutionOps(OnnxOps& ops);
void AddGeneratorOps(OnnxOps& ops);
void AddImageOps(OnnxOps& ops);
void AddIndexingOps(OnnxOps& ops);
void AddLayoutOps(OnnxOps& ops);
void AddLogicOps(OnnxOps& ops);
void AddMatrixOps(OnnxOps& ops);
void AddNormalizationOps(OnnxOps& ops);
void AddRecurrentOps(OnnxOps& ops);
void AddReductionOps(OnnxOps& ops);
void AddReshapeOps(OnnxOps& ops);
void AddSequenceOps(OnnxOps& ops);
void AddSignalOps(OnnxOps& ops);
void AddSlicingOps(OnnxOps& ops);
void AddStringOps(OnnxOps& ops);
void AddUnaryOps(OnnxOps& ops);

}  // namespace graphkiln::ops
