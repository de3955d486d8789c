#include "server/compile_request.h"

#include <algorithm>

#include "core/formats/wire.h"

namespace graphkiln {
namespace {

constexpr size_t kMaxBytesBesideGraph = size_t{1} << 20U;

Status NotARequest() { return Invalid("the request is not a valid graphkiln.v1.CompileRequest"); }

Status CheckSizeBesideGraph(std::string_view bytes) {
  for (size_t beside = 0; !bytes.empty();) {
    const StatusOr<Field> field = TakeField(bytes);
    if (!field.ok()) return NotARequest();
    beside += field->whole.size() -
              (field->number == v1::CompileRequest::kGraphFieldNumber ? field->content.size() : 0);
    if (beside > kMaxBytesBesideGraph)
      return Invalid("apart from its graph, the request is over the limit of {} bytes", kMaxBytesBesideGraph);
  }
  return OkStatus();
}

}  // namespace

StatusOr<ReceivedRequest> ReceiveRequest(std::string_view bytes, size_t max_nodes) {
  GK_RETURN_IF_ERROR(CheckSizeBesideGraph(bytes));
  v1::CompileRequest fields;
  std::optional<Pieces> graph = ParseExcept({bytes}, v1::CompileRequest::kGraphFieldNumber, fields);
  if (!graph) return NotARequest();
  if (std::max(fields.module().size(), fields.name().size()) > kMaxKeyBytes)
    return Invalid("the module or the name is over the limit of {} bytes", kMaxKeyBytes);
  if (!v1::CacheMode_IsValid(fields.cache()))
    return Invalid("cache mode {} is unknown", static_cast<int>(fields.cache()));
  GK_RETURN_IF_ERROR(CheckGraphSize(*graph, max_nodes));
  return ReceivedRequest{std::move(fields), *std::move(graph)};
}

}  // namespace graphkiln
