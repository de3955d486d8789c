#include "core/formats/onnx/commit.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "core/base/digest.h"
#include "core/base/file_uses.h"
#include "core/formats/messages.h"
#include "core/formats/onnx.h"
#include "core/formats/onnx/splice.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {
namespace {

namespace fs = std::filesystem;

constexpr size_t kInterimDigits = 8;

fs::path InterimPrefix(const fs::path& model) { return ExternalDataPath(model) += ".interim-"; }

// Two writers of one model must not interleave their renames. Nothing is held where a file system has no
// locks.
class CommitLock {
 public:
  explicit CommitLock(const fs::path& model)
      : path_(model.parent_path() /
              fmt::format(".graphkiln-lock-{:.16}", Digest(model.filename().native()))) {
    // The holder removes the file, so one who has waited for it starts again.
    do {
      file_ =
          FileDescriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
    } while (file_.Lock() && file_.is_removed());
  }
  ~CommitLock() {
    if (file_) unlink(path_.c_str());
  }

 private:
  fs::path path_;
  FileDescriptor file_;
};

// Whether new data under its final name could pass for that of the model which is at `path` now.
bool CouldBeMistaken(const fs::path& path) {
  const fs::path data = ExternalDataPath(path);
  std::error_code error;
  if (!fs::exists(path, error)) return false;
  if (fs::exists(data, error)) return true;
  const StatusOr<Bytes> earlier = Bytes::MapFile(path);
  return !earlier.ok() || earlier->view().find(data.filename().native()) != std::string_view::npos;
}

// Copies a model whose external data is all in one file, and gives that file another name.
Status CopyWithLocation(const Bytes& model, const std::string& location, AtomicFile& copy) {
  std::vector<std::string_view> payloads;
  const auto relocate = [&](std::string_view tensor, Spliced& out) -> Status {
    while (!tensor.empty()) {
      GK_ASSIGN_OR_RETURN(const Field field, TakeField(tensor));
      StringStringEntryProto entry;
      if (field.number == TensorProto::kRawDataFieldNumber && field.has_length) {
        out.AppendHole(field.number, payloads.size(), field.content.size());
        payloads.push_back(field.content);
      } else if (field.number == TensorProto::kExternalDataFieldNumber && Parse(field.content, entry) &&
                 entry.key() == "location") {
        entry.set_value(location);
        out.AppendField(field.number, entry.SerializeAsString());
      } else {
        out.Append(field.whole);
      }
    }
    return OkStatus();
  };
  GK_ASSIGN_OR_RETURN(const Spliced spliced, RewriteTensors(model.view(), relocate));
  return spliced.WriteTo(copy, [&](size_t tag) { return copy.Append(model.Slice(payloads[tag])); });
}

// Makes `path` hold a copy of the new model whose data has a name of its own, which frees the final name. A
// hard link would be cheaper, but the onnx package refuses data that has two.
Status CommitInterimCopy(const fs::path& path, const AtomicFile& model, const AtomicFile& data) {
  fs::path interim = InterimPrefix(path);
  interim += fmt::format("{:0{}x}", std::random_device()(), kInterimDigits);

  GK_ASSIGN_OR_RETURN(const Bytes data_bytes, Bytes::MapFile(data.partial_path()));
  GK_ASSIGN_OR_RETURN(AtomicFile data_copy, AtomicFile::Create(ExternalDataPath(path)));
  GK_RETURN_IF_ERROR(data_copy.Append(data_bytes));
  GK_ASSIGN_OR_RETURN(const Bytes model_bytes, Bytes::MapFile(model.partial_path()));
  GK_ASSIGN_OR_RETURN(AtomicFile model_copy, AtomicFile::Create(path));
  GK_RETURN_IF_ERROR(CopyWithLocation(model_bytes, interim.filename(), model_copy));

  GK_RETURN_IF_ERROR(AtFile(interim, data_copy.CommitAs(interim)));
  const Status committed = model_copy.Commit();
  if (!committed.ok()) unlink(interim.c_str());
  return committed;
}

void RemoveInterimData(const fs::path& path, std::span<const fs::path> still_needed) {
  const fs::path prefix = InterimPrefix(path);
  for (const fs::path& file : FilesStartingWith(prefix)) {
    const std::string ending = file.filename().native().substr(prefix.filename().native().size());
    if (ending.size() == kInterimDigits &&
        ending.find_first_not_of("0123456789abcdef") == std::string::npos &&
        std::ranges::none_of(still_needed, [&](const fs::path& needed) { return IsSameFile(file, needed); }))
      unlink(file.c_str());
  }
}

}  // namespace

Status VisitDraft(const fs::path& path, AtomicFile& model, std::optional<AtomicFile>& data,
                  const DraftVisitor& visit) {
  GK_RETURN_IF_ERROR(model.Finish());
  if (!data) return visit(model.partial_path());
  GK_RETURN_IF_ERROR(AtFile(ExternalDataPath(path), data->Finish()));
  GK_ASSIGN_OR_RETURN(const Bytes model_bytes, Bytes::MapFile(model.partial_path()));
  GK_ASSIGN_OR_RETURN(AtomicFile copy, AtomicFile::Create(path));
  GK_RETURN_IF_ERROR(CopyWithLocation(model_bytes, data->partial_path().filename(), copy));
  GK_RETURN_IF_ERROR(copy.Finish());
  return visit(copy.partial_path());
}

Status CommitModel(const fs::path& path, AtomicFile model, std::optional<AtomicFile> data,
                   std::span<const fs::path> still_needed) {
  const fs::path data_path = ExternalDataPath(path);
  GK_RETURN_IF_ERROR(model.Finish());
  if (data) GK_RETURN_IF_ERROR(AtFile(data_path, data->Finish()));
  if (model.partial_path().empty()) return data ? AtFile(data_path, data->Commit()) : OkStatus();

  const CommitLock lock(path);
  if (data) {
    if (!data->partial_path().empty() && CouldBeMistaken(path))
      GK_RETURN_IF_ERROR(CommitInterimCopy(path, model, *data));
    GK_RETURN_IF_ERROR(AtFile(data_path, data->Commit()));
  }
  GK_RETURN_IF_ERROR(model.Commit());
  RemoveInterimData(path, still_needed);
  return OkStatus();
}

}  // namespace graphkiln::onnx
