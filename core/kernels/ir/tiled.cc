#include "core/kernels/ir/tiled.h"

#include <bit>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/kernels/ir/strided.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kTiledRank = 4;
constexpr std::string_view kTensorNames = "tensors";
constexpr std::string_view kSettings = "settings";
constexpr std::string_view kFlagPrefix = "flag.";

ValueList TensorsOf(const Node& node) {
  ValueList tensors = node.inputs;
  tensors.insert(tensors.end(), node.outputs.begin(), node.outputs.end());
  return tensors;
}

}  // namespace

std::string ToString(const TiledKernel& kernel) {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  for (const TiledKernel::Tensor& tensor : kernel.tensors)
    (tensor.is_written ? outputs : inputs)
        .push_back(tensor.name + ": " + std::string(ToString(tensor.dtype)));
  std::string text = fmt::format("{}({}) -> ({})\n", InfoOf(kernel.prim).name, fmt::join(inputs, ", "),
                                 fmt::join(outputs, ", "));
  for (const auto& [name, value] : kernel.flags) text += fmt::format("  {} = {}\n", name, value);
  return text;
}

void TiledCall::Read(std::string_view name, const Expr& tensor) {
  Require(tensor.shape().size() <= kTiledRank);
  names_.emplace_back(name);
  inputs_.push_back(tensor.value);
}

Expr TiledCall::Write(std::string_view name, DType dtype, const Dims& shape, const Axes& order) {
  const Type type =
      order.empty() ? Type{dtype, shape} : StridedType(dtype, shape, DenseStrides(shape, order));
  names_.emplace_back(name);
  outputs_.push_back(builder_.editor().NewValue(type, name));
  return {builder_, outputs_.back()};
}

void TiledCall::SetFlag(std::string_view name, int64_t value) {
  flags_.push_back({fmt::format("{}{}", kFlagPrefix, name), value});
}

void TiledCall::AddRealSetting(double number) {
  AddSetting(std::bit_cast<uint32_t>(static_cast<float>(number)));
}

void TiledCall::Emit(double operations) && {
  Attributes attributes = {{std::string(kTensorNames), std::move(names_)},
                           {std::string(kSettings), std::move(settings_)},
                           {std::string(kOperationsAttribute),
                            static_cast<int64_t>(std::min<double>(operations, kMaxValueBytes))}};
  attributes.insert(attributes.end(), flags_.begin(), flags_.end());
  builder_.editor().Define(prim_, std::move(inputs_), std::move(outputs_), std::move(attributes));
}

TiledKernel TiledKernelOf(const Graph& graph, NodeId node) {
  const Node& call = graph.node(node);
  TiledKernel kernel{.prim = PrimOf(graph, node), .parameter_count = TiledNumbersOf(graph, call).size()};
  const auto names = AttributeOr(call.attributes, kTensorNames, std::vector<std::string>());
  for (const ValueId tensor : TensorsOf(call)) {
    const size_t position = kernel.tensors.size();
    kernel.tensors.push_back({names.at(position), graph.type(tensor).dtype, position >= call.inputs.size()});
  }
  for (const Attribute& attribute : call.attributes) {
    if (attribute.name.starts_with(kFlagPrefix))
      kernel.flags.emplace_back(attribute.name.substr(kFlagPrefix.size()),
                                std::get<int64_t>(attribute.value));
  }
  return kernel;
}

Dims TiledNumbersOf(const Graph& graph, const Node& node) {
  Dims numbers;
  for (const ValueId value : TensorsOf(node)) {
    const Strided tensor = Strided::Whole(graph, value);
    numbers.insert(numbers.end(), kTiledRank - tensor.shape.size(), 1);
    numbers.insert(numbers.end(), tensor.shape.begin(), tensor.shape.end());
    numbers.insert(numbers.end(), kTiledRank - tensor.shape.size(), 0);
    numbers.insert(numbers.end(), tensor.strides.begin(), tensor.strides.end());
  }
  for (const int64_t setting : IntsOf(node, kSettings)) numbers.emplace_back(setting);
  return numbers;
}

}  // namespace graphkiln::kernels
