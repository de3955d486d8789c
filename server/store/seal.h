// What only holders of the replicas' secret can compute: the names in the store, and the tag on each value.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace graphkiln {

class Seal {
 public:
  explicit Seal(std::string secret);

  // "graphkiln:<the format's version>:<8 digits that stand for the secret>:". Replicas with another secret
  // can use the same store, and share nothing with these.
  const std::string& prefix() const { return prefix_; }
  // "<prefix><kind>:<HMAC-SHA-256 of the subject>".
  std::string Name(std::string_view kind, std::string_view subject) const;

  // The content, and then an HMAC-SHA-256 of it and the name.
  std::string Close(std::string_view name, std::string content) const;
  // Nothing unless Close gave this very value for this very name.
  std::optional<std::string> Open(std::string_view name, std::string value) const;

 private:
  std::string Sign(std::string_view text) const;
  std::string TagOf(std::string_view name, std::string_view content) const;

  std::string secret_;
  std::string prefix_;
};

}  // namespace graphkiln
