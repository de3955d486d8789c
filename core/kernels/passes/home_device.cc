#include "core/kernels/passes/home_device.h"

#include <algorithm>
#include <map>

namespace graphkiln::kernels {
namespace {

constexpr std::string_view kCpu = "cpu";

void RenameDevices(Graph& graph, const std::map<std::string, std::string>& names) {
  for (size_t index = 0; index < graph.value_capacity(); ++index) {
    const ValueId value(index);
    const auto name = names.find(graph.type(value).device);
    if (name == names.end() || !graph.type(value).shape || graph.type(value).is_number() ||
        graph.constant(value) != nullptr)
      continue;
    Type type = graph.type(value);
    type.device = name->second;
    graph.SetType(value, type);
  }
}

}  // namespace

std::string FindHomeDevice(const Graph& graph, const Target& target) {
  std::map<std::string, size_t> counts = {{"", 0}};
  for (size_t index = 0; index < graph.value_capacity(); ++index) {
    const std::string& device = graph.type(ValueId(index)).device;
    if (device.substr(0, device.find(':')) == target.device() && device != kCpu) ++counts[device];
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

void HideHomeDevice(Graph& graph, const std::string& home) {
  if (!home.empty()) RenameDevices(graph, {{home, ""}, {"", std::string(kCpu)}});
}

void RestoreHomeDevice(Graph& graph, const std::string& home) {
  if (!home.empty()) RenameDevices(graph, {{"", home}, {std::string(kCpu), ""}});
}

}  // namespace graphkiln::kernels
