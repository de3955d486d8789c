#include "core/formats/onnx/external_data.h"

#include <optional>

#include <absl/strings/numbers.h>

#include "core/base/text.h"
#include "core/ir/tensor.h"

namespace graphkiln::onnx {
namespace {

namespace fs = std::filesystem;

bool LeadsOut(const fs::path& relative) {
  return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
}

std::optional<std::string> Entry(const TensorProto& tensor, std::string_view key) {
  for (const StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

StatusOr<size_t> SizeEntry(const TensorProto& tensor, std::string_view key, size_t fallback) {
  const std::optional<std::string> text = Entry(tensor, key);
  if (text && !absl::SimpleAtoi(*text, &fallback))
    return Invalid("the {} of its external data is {}, not a size", key, Cite(*text));
  return fallback;
}

}  // namespace

StatusOr<Bytes> ExternalFiles::Find(const TensorProto& tensor) {
  const std::string location = Entry(tensor, "location").value_or("");
  if (location.empty()) return Invalid("its external data has no location");
  if (!by_location_.contains(location)) {
    GK_ASSIGN_OR_RETURN(by_location_[location], At("external data " + Cite(location), Map(location)));
  }
  const Bytes& file = by_location_[location];

  const Type type = {DTypeFromOnnx(tensor.data_type()), Dims(tensor.dims().begin(), tensor.dims().end())};
  GK_ASSIGN_OR_RETURN(const size_t offset, SizeEntry(tensor, "offset", 0));
  GK_ASSIGN_OR_RETURN(const size_t length,
                      SizeEntry(tensor, "length", type.byte_size().value_or(file.size() - offset)));
  if (offset > file.size() || length > file.size() - offset) {
    return Invalid("external data {} is cut short: it has {} bytes, but {} are wanted at offset {}",
                   Cite(location), file.size(), length, offset);
  }
  return file.Slice(file.view().substr(offset, length));
}

StatusOr<Bytes> ExternalFiles::Map(const std::string& location) {
  if (location.find('\0') != std::string::npos || LeadsOut(fs::path(location).lexically_normal())) {
    return Invalid("the path is outside the model's folder");
  }
  std::error_code error;
  const fs::path folder = fs::absolute(model_, error).parent_path();
  const fs::path file = fs::canonical(folder / location, error);
  if (error) return Invalid("cannot read the file: {}", error.message());
  // Download caches keep both the model and its data as links into one other folder.
  if (LeadsOut(file.lexically_relative(fs::canonical(folder, error))) &&
      LeadsOut(file.lexically_relative(fs::canonical(model_, error).parent_path()))) {
    return Invalid("the path is a link to outside the model's folder");
  }
  paths_.push_back(file);
  return Bytes::MapFile(file);
}

void SetExternalPlace(TensorProto& tensor, const std::string& location, size_t offset, size_t length) {
  google::protobuf::RepeatedPtrField<StringStringEntryProto> entries;
  for (const auto& [key, value] : {std::pair("location", location),
                                   {"offset", std::to_string(offset)},
                                   {"length", std::to_string(length)}}) {
    StringStringEntryProto& entry = *entries.Add();
    entry.set_key(key);
    entry.set_value(value);
  }
  for (const StringStringEntryProto& entry : tensor.external_data()) {
    const std::string& key = entry.key();
    if (key != "location" && key != "offset" && key != "length" && key != "checksum") *entries.Add() = entry;
  }
  *tensor.mutable_external_data() = std::move(entries);
  tensor.set_data_location(TensorProto::EXTERNAL);
}

}  // namespace graphkiln::onnx
