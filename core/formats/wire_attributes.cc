#include "core/formats/wire_attributes.h"

#include "core/base/text.h"
#include "core/formats/text/types.h"

namespace graphkiln {
namespace {

using ConstantKind = Argument::Constant::Kind;

void WriteConstant(const Argument::Constant& constant, v1::Argument& proto) {
  switch (constant.kind) {
    case ConstantKind::kDType: return proto.set_dtype(constant.name);
    case ConstantKind::kDevice: return proto.set_device(constant.name);
    case ConstantKind::kLayout: return proto.set_layout(constant.name);
    case ConstantKind::kMemoryFormat: return proto.set_memory_format(constant.name);
  }
}

void WriteArgument(const Argument& argument, v1::Argument& proto, const WriteSize& write_size) {
  std::visit(
      Overloaded{
          [&](Argument::None) { proto.mutable_none(); }, [&](Argument::Input) { proto.mutable_input(); },
          [&](bool flag) { proto.set_boolean(flag); }, [&](int64_t integer) { proto.set_integer(integer); },
          [&](double real) { proto.set_real(real); }, [&](const std::string& text) { proto.set_text(text); },
          [&](const Argument::Constant& constant) { WriteConstant(constant, proto); },
          [&](const Dim& size) { write_size(size, proto); },
          [&](const Argument::List& items) {
            v1::Argument::List& list = *proto.mutable_list();
            for (const Argument& item : items) WriteArgument(item, *list.add_items(), write_size);
          }},
      argument.value);
}

StatusOr<Argument> NamedConstant(ConstantKind kind, const std::string& name) {
  if (IsConstantName(name)) return Argument{Argument::Constant{kind, name}};
  return Invalid("{} is not the name of a {}", Cite(name),
                 Argument::Constant::kKindNames.at(static_cast<size_t>(kind)));
}

StatusOr<Argument> ArgumentFrom(const v1::Argument& proto, const ReadSize& read_size, int depth) {
  switch (proto.kind_case()) {
    case v1::Argument::kNone: return Argument();
    case v1::Argument::kInput: return Argument{Argument::Input()};
    case v1::Argument::kBoolean: return Argument{proto.boolean()};
    case v1::Argument::kInteger: return Argument{proto.integer()};
    case v1::Argument::kReal: return Argument{proto.real()};
    case v1::Argument::kText: return Argument{proto.text()};
    case v1::Argument::kDtype: return NamedConstant(ConstantKind::kDType, proto.dtype());
    case v1::Argument::kDevice: return NamedConstant(ConstantKind::kDevice, proto.device());
    case v1::Argument::kLayout: return NamedConstant(ConstantKind::kLayout, proto.layout());
    case v1::Argument::kMemoryFormat:
      return NamedConstant(ConstantKind::kMemoryFormat, proto.memory_format());
    case v1::Argument::kSize:
    case v1::Argument::kSizeNumber: {
      GK_ASSIGN_OR_RETURN(const Dim size, read_size(proto));
      return Argument::Size(size);
    }
    case v1::Argument::KIND_NOT_SET: return Invalid("an argument has no value");
    case v1::Argument::kList: break;
  }
  if (depth == kMaxArgumentDepth)
    return Invalid("a list nests deeper than the limit of {}", kMaxArgumentDepth);
  Argument::List items;
  for (const v1::Argument& item : proto.list().items()) {
    GK_ASSIGN_OR_RETURN(items.emplace_back(), ArgumentFrom(item, read_size, depth + 1));
  }
  return Argument{std::move(items)};
}

}  // namespace

void WriteSizeAsText(const Dim& size, v1::Argument& proto) { proto.set_size(size.ToString()); }
StatusOr<Dim> ReadSizeFromText(const v1::Argument& proto) { return text::ParseDim(proto.size()); }

void ToProto(const AttributeValue& value, v1::Attribute& proto, const WriteSize& write_size) {
  const auto fill = [](auto* list, const auto& items) {
    list->mutable_values()->Add(items.begin(), items.end());
  };
  std::visit(
      Overloaded{
          [&](int64_t integer) { proto.set_int_value(integer); },
          [&](double real) { proto.set_float_value(real); },
          [&](const std::string& string) { proto.set_string_value(string); },
          [&](const std::vector<int64_t>& items) { fill(proto.mutable_ints(), items); },
          [&](const std::vector<double>& items) { fill(proto.mutable_floats(), items); },
          [&](const std::vector<std::string>& items) { fill(proto.mutable_strings(), items); },
          [&](const Tensor& tensor) { ToProto(tensor, *proto.mutable_tensor()); },
          [&](const OpaqueAttribute& opaque) { proto.set_opaque(opaque.id); },
          [&](const Argument& argument) { WriteArgument(argument, *proto.mutable_argument(), write_size); },
          [](const std::vector<RegionId>&) {},
      },
      value);
}

StatusOr<AttributeValue> FromProto(const v1::Attribute& proto, const ReadSize& read_size) {
  const auto list = [](const auto& message) {
    return std::vector(message.values().begin(), message.values().end());
  };
  switch (proto.value_case()) {
    case v1::Attribute::kIntValue: return proto.int_value();
    case v1::Attribute::kFloatValue: return proto.float_value();
    case v1::Attribute::kStringValue: return proto.string_value();
    case v1::Attribute::kInts: return list(proto.ints());
    case v1::Attribute::kFloats: return list(proto.floats());
    case v1::Attribute::kStrings: return list(proto.strings());
    case v1::Attribute::kTensor: return FromProto(proto.tensor());
    case v1::Attribute::kOpaque: return OpaqueAttribute{proto.opaque()};
    case v1::Attribute::VALUE_NOT_SET: return Invalid("it has no value");
    case v1::Attribute::kArgument: break;
  }
  GK_ASSIGN_OR_RETURN(Argument argument, ArgumentFrom(proto.argument(), read_size, 0));
  return AsAttribute(std::move(argument));
}

void ToProto(const Tensor& tensor, v1::Tensor& proto) {
  proto.set_dtype(ToString(tensor.dtype));
  proto.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  if (tensor.weight) {
    proto.mutable_weight()->set_id(tensor.weight->id);
    proto.mutable_weight()->set_fill(static_cast<v1::Fill>(tensor.weight->fill));
  } else {
    proto.set_data(std::string(tensor.bytes.view()));
  }
}

StatusOr<Tensor> FromProto(const v1::Tensor& proto) {
  const std::optional<DType> dtype = ParseDType(proto.dtype());
  if (!dtype) return Invalid("{} is not an element type", Cite(proto.dtype()));
  Tensor tensor{*dtype, {proto.shape().begin(), proto.shape().end()}};
  if (proto.has_weight()) {
    // A fact that this release does not know is one that it does not rely on.
    const v1::Fill fill =
        v1::Fill_IsValid(proto.weight().fill()) ? proto.weight().fill() : v1::FILL_UNSPECIFIED;
    tensor.weight = {proto.weight().id(), static_cast<Fill>(fill)};
  } else {
    tensor.bytes = Bytes(proto.data());
  }
  return tensor;
}

}  // namespace graphkiln
