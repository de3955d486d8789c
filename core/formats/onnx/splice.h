// Rewrites the tensors of a serialised model without parsing it, and so without copying their bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/base/files.h"
#include "core/formats/fields.h"

namespace graphkiln::onnx {

// Serialised protobuf with holes, which are filled as it is written out.
class Spliced {
 public:
  struct Hole {
    size_t position;
    size_t tag;
  };

  void Append(std::string_view bytes) { bytes_ += bytes; }
  void AppendField(uint64_t number, std::string_view content) {
    graphkiln::AppendField(bytes_, number, content);
  }
  void AppendHole(uint64_t number, size_t tag, size_t size);
  // A field whose content is what `fill` appends.
  Status AppendMessage(uint64_t number, absl::FunctionRef<Status()> fill);

  // `fill` appends the content of the hole with that tag.
  Status WriteTo(AtomicFile& file, absl::FunctionRef<Status(size_t tag)> fill) const;

  const std::string& bytes() const { return bytes_; }
  size_t filled_size() const { return bytes_.size() + hole_bytes_; }

 private:
  std::string bytes_;
  std::vector<Hole> holes_;
  size_t hole_bytes_ = 0;
};

// Copies a ModelProto, but lets `rewrite` append each TensorProto in it, wherever that is.
using TensorRewrite = absl::FunctionRef<Status(std::string_view tensor, Spliced& out)>;
StatusOr<Spliced> RewriteTensors(std::string_view model, TensorRewrite rewrite);

}  // namespace graphkiln::onnx
