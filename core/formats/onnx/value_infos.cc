#include "core/formats/onnx/value_infos.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "core/formats/fields.h"
#include "core/formats/onnx/conversions.h"
#include "core/formats/onnx/lookalikes.h"
#include "core/ir/namesakes.h"
#include "core/ir/search.h"
#include "core/ops/analysis/runtime_view.h"

namespace graphkiln::onnx {

ValueInfos::ValueInfos(const Graph& graph, StatedShapes stated)
    : graph_(graph), is_stated_(graph.value_capacity()) {
  if (stated == StatedShapes::kNone) return;
  for (const ValueId input : graph.region(kMainRegion).params) {
    for (const Dim& size : graph.type(input).shape.value_or(Dims())) {
      const std::optional<std::string> name = size.AsDeclared().symbol();
      if (name) input_names_.insert(*name);
      if (name && Namesake::Of(*size.symbol()).numbers != Namesake().numbers) shared_names_.insert(*name);
    }
  }
  if (stated == StatedShapes::kAll && ChooseAll()) return;
  if (shared_names_.empty()) return;
  for (const ValueId value : FindLookalikes(graph)) is_stated_[value] = true;
}

bool ValueInfos::ChooseAll() {
  const SideTable<NodeId, Secrecy> secrecy = FindShapesToKeepFromRuntimes(graph_);
  bool has_all = true;
  for (const NodeId id : AllNodes(graph_)) {
    if (graph_.node(id).stage == Stage::kLoad) continue;
    for (const ValueId value : graph_.node(id).outputs) {
      if (!value || graph_.value(value).is_result()) continue;
      const Type& type = graph_.type(value);
      const bool is_secret =
          secrecy[id] == Secrecy::kShape || (secrecy[id] == Secrecy::kNamesakes && HasSharedName(type));
      is_stated_[value] = !is_secret && type.shape && type.dtype != DType::kUnknown;
      has_all &= !is_secret;
    }
  }
  return has_all;
}

bool ValueInfos::HasSharedName(const Type& type) const {
  const auto is_own = [&](const std::string& symbol) {
    return !shared_names_.contains(Namesake::Of(symbol).name);
  };
  return type.shape && std::ranges::any_of(*type.shape, [&](const Dim& size) {
           return size.known() && !size.AllSymbols(is_own);
         });
}

std::string ValueInfos::NameOf(const Dim& size) const {
  // Such a symbol's number is a digest, which proves nothing.
  if (!size.AllSymbols([](const std::string& symbol) { return Namesake::Of(symbol).name != kZeroOrOne; }))
    return "";
  std::string name = size.ToString();
  if (const std::optional<std::string> symbol = size.symbol()) {
    const Namesake namesake = Namesake::Of(*symbol);
    if (!shared_names_.contains(namesake.name) && namesake.symbol() == Namesake{namesake.name}.symbol())
      return namesake.name;
    // The first has its number too: among the inputs, the bare name stands for them all.
    name = namesake.name + '~' + absl::StrJoin(namesake.numbers, ",");
  }
  return input_names_.contains(name) ? "" : name;
}

void ValueInfos::WriteType(ValueId value, TypeProto& proto) const {
  const Type& type = graph_.type(value);
  if (!proto.has_tensor_type()) proto.Clear();
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  if (shape.dim_size() != std::ssize(*type.shape)) shape.clear_dim();
  for (int axis = 0; axis < std::ssize(*type.shape); ++axis) {
    TensorShapeProto::Dimension& dim = axis < shape.dim_size() ? *shape.mutable_dim(axis) : *shape.add_dim();
    const Dim& size = (*type.shape)[axis];
    dim.clear_dim_value();
    dim.clear_dim_param();
    if (size.constant()) {
      dim.set_dim_value(*size.constant());
    } else if (const std::string name = NameOf(size); !name.empty()) {
      dim.set_dim_param(NameToOnnx(name));
    }
  }
}

// A graph has few types, so each is serialised once.
std::string ValueInfos::SerialisedEntry(ValueId value) {
  std::string& type_field = type_fields_[graph_.value(value).type];
  if (type_field.empty()) {
    TypeProto type;
    WriteType(value, type);
    AppendField(type_field, ValueInfoProto::kTypeFieldNumber, type.SerializeAsString());
  }
  const std::string name = NameToOnnx(graph_.name(value));
  std::string entry = FieldHeader(ValueInfoProto::kNameFieldNumber, name.size());
  entry.reserve(entry.size() + name.size() + type_field.size());
  entry.append(name).append(type_field);
  return entry;
}

}  // namespace graphkiln::onnx
