// Ops that reuse each element many times, and so go tile by tile. No loop nest says that: a target has a
// kernel of its own for each, which takes its tensors by name.
#pragma once

#include "core/kernels/ir/expr.h"

namespace graphkiln::kernels {

// All that decides the code of such a kernel.
struct TiledKernel {
  struct Tensor {
    std::string name;
    DType dtype = DType::kF32;
    bool is_written = false;
  };

  Prim prim = Prim::kNone;
  std::vector<Tensor> tensors;  // The inputs, and then the outputs.
  std::vector<std::pair<std::string, int64_t>> flags;
  size_t parameter_count = 0;
};

std::string ToString(const TiledKernel& kernel);

// Builds the node of a tiled op.
class TiledCall {
 public:
  TiledCall(ExprBuilder& builder, Prim prim) : builder_(builder), prim_(prim) {}

  void Read(std::string_view name, const Expr& tensor);
  // After all inputs. Its axes lie in `order`, from the outermost, or else row-major.
  Expr Write(std::string_view name, DType dtype, const Dims& shape, const Axes& order = {});
  // A flag is compiled in, and a setting is given at each launch.
  void SetFlag(std::string_view name, int64_t value);
  void AddSetting(int64_t number) { settings_.push_back(number); }
  void AddRealSetting(double number);
  // `operations` are its multiply-adds.
  void Emit(double operations) &&;

 private:
  ExprBuilder& builder_;
  Prim prim_;
  ValueList inputs_, outputs_;
  std::vector<std::string> names_;
  std::vector<int64_t> settings_;
  Attributes flags_;
};

// Of a tiled node whose operands have their layouts.
TiledKernel TiledKernelOf(const Graph& graph, NodeId node);
// What a launch of that is given: four sizes and four strides for each tensor, and then the settings.
Dims TiledNumbersOf(const Graph& graph, const Node& node);

}  // namespace graphkiln::kernels
