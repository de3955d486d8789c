#include "core/ir/names.h"

#include <string>

#include <fmt/core.h>

namespace graphkiln {

NamePool::Query NamePool::Ask(std::string_view text) const {
  return {static_cast<uint32_t>(std::hash<std::string_view>()(text)), text, *this};
}

Name NamePool::Intern(std::string_view text) {
  if (text.empty()) return {};
  const Query query = Ask(text);
  const auto add = [&](const auto& construct) {
    char* copy = static_cast<char*>(storage_->allocate(text.size(), 1));
    construct(Entry{query.hash, texts_.Add({copy, text.copy(copy, text.size())})});
  };
  return index_.lazy_emplace(query, add)->name;
}

Name NamePool::Find(std::string_view text) const {
  const auto found = index_.find(Ask(text));
  return found == index_.end() ? Name() : found->name;
}

Name NamePool::Fresh(std::string_view stem) {
  std::string candidate(stem);
  while (candidate.empty() || Find(candidate)) candidate = fmt::format("{}_{}", stem, next_suffix_++);
  return Intern(candidate);
}

}  // namespace graphkiln
