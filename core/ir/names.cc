#include "core/ir/names.h"

#include <string>

#include <fmt/core.h>

namespace graphkiln {

Name NamePool::Intern(std::string_view text) {
  if (text.empty()) return {};
  return index_
      .lazy_emplace(text,
                    [&](const auto& construct) {
                      char* copy = static_cast<char*>(storage_->allocate(text.size(), 1));
                      texts_.emplace_back(copy, text.copy(copy, text.size()));
                      construct(texts_.back(), Name(texts_.size() - 1));
                    })
      ->second;
}

Name NamePool::Find(std::string_view text) const {
  const auto found = index_.find(text);
  return found == index_.end() ? Name() : found->second;
}

Name NamePool::Fresh(std::string_view stem) {
  std::string candidate(stem);
  while (candidate.empty() || index_.contains(candidate))
    candidate = fmt::format("{}_{}", stem, next_suffix_++);
  return Intern(candidate);
}

}  // namespace graphkiln
