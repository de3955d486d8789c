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
         {AddArithmeticOps, AddCastOps, AddControlFlowOps, AddConvolutionOps, AddGeneratorOps, AddIndexingOps,
          AddLayoutOps, AddLogicOps, AddMatrixOps, AddNormalizationOps, AddReductionOps, AddReshapeOps,
          AddUnaryOps, AddUninferredOps}) {
      add(onnx);
    }
    return registry;
  }();
  return kRegistry;
}

}  // namespace graphkiln
