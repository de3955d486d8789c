#include "core/ops/standard_ops.h"

#include "core/ops/families.h"

namespace graphkiln {

const OpRegistry& StandardOps() {
  static const OpRegistry kRegistry = [] {
    using namespace ops;
    OpRegistry registry;
    registry.AddDomain(kOnnxDomain, kFirstOnnxOpset, kLastOnnxOpset);
    OnnxOps onnx(registry);
    for (const auto add :
         {AddArithmeticOps, AddAttentionOps,     AddCastOps,      AddControlFlowOps, AddConvolutionOps,
          AddGeneratorOps,  AddImageOps,         AddIndexingOps,  AddLayoutOps,      AddLogicOps,
          AddMatrixOps,     AddNormalizationOps, AddRecurrentOps, AddReductionOps,   AddReshapeOps,
          AddSequenceOps,   AddSignalOps,        AddSlicingOps,   AddStringOps,      AddUnaryOps}) {
      add(onnx);
    }
    return registry;
  }();
  return kRegistry;
}

}  // namespace graphkiln
