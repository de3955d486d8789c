// Adds nodes to a region of a graph.
#pragma once

#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

// Calls nest freely: the first error is kept for status(), and what is built after it is of unknown type.
// An op is named "Relu", or "domain::Name" outside ONNX's domain.
class Builder {
 public:
  explicit Builder(Graph& graph, RegionId region = kMainRegion) : graph_(graph), region_(region) {}

  // These two apply to the nodes that follow.
  void set_scope(Name scope) { scope_ = scope; }
  void set_stage(Stage stage) { stage_ = stage; }

  ValueId Input(std::string_view name, const Type& type);
  ValueId Constant(Tensor tensor, std::string_view name = "constant");
  void Output(ValueId value) { graph_.AddResult(region_, value); }

  // A node with one output, whose type is inferred. Node and output share a name: `name`, or else the op's,
  // with a number after it if it is taken.
  ValueId Emit(std::string_view op, ValueList inputs, Attributes attributes = {}, std::string_view name = {});

  // The same for any op, registered or not, with the types of its outputs as the caller states them.
  ValueList Op(std::string_view op, ValueList inputs, const std::vector<Type>& types,
               Attributes attributes = {}, std::string_view name = {});

  const Status& status() const { return status_; }

 private:
  Graph& graph_;
  RegionId region_;
  Name scope_;
  Stage stage_ = Stage::kRun;
  Status status_;
};

}  // namespace graphkiln
