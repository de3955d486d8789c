#include "core/formats/stored.h"

#include "core/formats/messages.h"
#include "core/formats/wire.h"
#include "graphkiln/v1/stored.pb.h"

namespace graphkiln {
namespace {

constexpr std::string_view kFirstField = "\x0a\x09graphkiln";

OnArena<v1::StoredFile> NewFile() {
  OnArena<v1::StoredFile> file;
  file->set_magic("graphkiln");
  file->set_version(kStoredVersion);
  return file;
}

StatusOr<OnArena<v1::StoredFile>> Open(std::string_view bytes) {
  if (!IsStoredFile(bytes)) return Invalid("this is not a file that graphkiln stored");
  OnArena<v1::StoredFile> file;
  const bool whole = Parse(bytes, *file);
  if (file->version() > kStoredVersion) {
    return Invalid("the file has format version {}, and this release reads up to {}", file->version(),
                   kStoredVersion);
  }
  if (!whole || file->content_case() == v1::StoredFile::CONTENT_NOT_SET)
    return Invalid("the file is cut short or damaged");
  return file;
}

}  // namespace

bool IsStoredFile(std::string_view bytes) { return bytes.starts_with(kFirstField); }

StatusOr<std::string> StoreGraph(const Graph& graph) {
  const OnArena<v1::StoredFile> file = NewFile();
  ToProto(graph, *file->mutable_graph());
  return Serialize(*file);
}

StatusOr<Graph> LoadGraph(std::string_view bytes, const OpRegistry& registry) {
  GK_ASSIGN_OR_RETURN(const OnArena<v1::StoredFile> file, Open(bytes));
  if (!file->has_graph()) return Invalid("the file holds a request and not a graph; use `graphkiln replay`");
  return FromProto(file->graph(), registry);
}

std::string StoreRequest(std::string_view request) {
  const OnArena<v1::StoredFile> file = NewFile();
  file->set_request(std::string(request));
  return file->SerializeAsString();
}

StatusOr<std::string> LoadRequest(std::string_view bytes) {
  GK_ASSIGN_OR_RETURN(const OnArena<v1::StoredFile> file, Open(bytes));
  if (!file->has_request())
    return Invalid("the file holds a graph and not a request; use `graphkiln compile`");
  return file->request();
}

}  // namespace graphkiln
