// An ATen node's arguments, by their names in its schema. Whatever is not as asked for throws Unsupported.
#pragma once

#include <functional>
#include <map>

#include "core/kernels/ir/expr.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

// What a formula may ask of the pass that applies it.
struct CallSite {
  const Target& target;
  const SideTable<ValueId, ValueId>& formulas;  // By ATen value, where it has one.
  std::function<Expr(ValueId)> read;            // An input's formula, or else the input.
};

class AtenCall {
 public:
  // `signature` has the names with spaces between.
  AtenCall(ExprBuilder& builder, NodeId node, std::string_view signature, const CallSite& site);

  ExprBuilder& builder() const { return builder_; }
  const Target& target() const { return site_.target; }
  NodeId node() const { return node_; }
  const Type& result(size_t position = 0) const;
  const Dims& shape(size_t position = 0) const { return *result(position).shape; }

  // False for None, and for an argument that is left to its default.
  bool has(std::string_view name) const;

  // A tensor or a number to compute with. Integers are converted as PyTorch does for the result's type.
  Expr operator[](std::string_view name) const;
  Expr Or(std::string_view name, double fallback) const;
  // A whole number or a size as an i64, if it is sure to lie in the range of `dtype`.
  Expr WholeNumber(std::string_view name, DType dtype) const;
  // Whether it is a number or a size, and no tensor.
  bool is_number(std::string_view name) const;
  // Of a tensor. A number is an f64, an i64 or a bool.
  DType dtype(std::string_view name) const;
  // Of any element type.
  Expr tensor(std::string_view name) const;
  // Whether that tensor is what an earlier formula had in `value`.
  bool Is(std::string_view name, ValueId value) const;
  // Without those that are empty.
  std::vector<Expr> tensors(std::string_view name) const;
  // Nothing for each None.
  std::vector<std::optional<Expr>> optional_tensors(std::string_view name) const;
  // Each of the node's inputs, in order.
  ValueList inputs() const;

  double number(std::string_view name, double fallback) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  // Empty if it is not given.
  Axes integers(std::string_view name) const;
  Dims sizes(std::string_view name) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return number(name, fallback ? 1 : 0) != 0;
  }
  std::string text(std::string_view name, const std::string& fallback) const;
  // How many items a list has, whether they are numbers or sizes.
  int64_t length(std::string_view name) const;

  // Counted from the front. A tensor of rank 0 has none.
  int64_t axis(std::string_view name, int64_t rank, int64_t fallback = 0) const;
  Axes axis_list(std::string_view name, int64_t rank) const;
  // Sorted. With none given, all.
  Axes reduced_axes(std::string_view name, int64_t rank) const;

 private:
  // An attribute, with the inputs that it marks; or one input; or neither, if it is left to its default.
  struct Parameter {
    std::optional<Argument> stated;
    std::span<const ValueId> inputs;
  };

  const Parameter& Find(std::string_view name) const;
  template <typename T>
  const T* Stated(std::string_view name) const {
    return Find(name).stated ? Find(name).stated->as<T>() : nullptr;
  }
  const Tensor* ScalarConstant(std::string_view name) const;
  DType ResultDType() const;
  std::optional<double> KnownNumber(std::string_view name) const;
  std::optional<int64_t> KnownInteger(std::string_view name) const;
  std::optional<Dim> KnownSize(std::string_view name) const;
  Expr Read(ValueId value) const;

  ExprBuilder& builder_;
  const Graph& graph_;
  NodeId node_;
  const CallSite& site_;
  std::map<std::string_view, Parameter> parameters_;
};

// Its element type and all of its sizes and strides are known.
bool IsKnownTensor(const Type& type);

}  // namespace graphkiln::kernels
