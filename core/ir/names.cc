#include "core/ir/names.h"

#include <string>
#include <utility>

#include <fmt/core.h>

namespace graphkiln {

NamePool::Query NamePool::Ask(std::string_view text) const {
  return {static_cast<uint32_t>(std::hash<std::string_view>()(text)), text, *this};
}

Name NamePool::Copy(std::string_view text) {
  char* copy = static_cast<char*>(storage_->allocate(text.size(), 1));
  return texts_.Add({copy, text.copy(copy, text.size())});
}

Name NamePool::Intern(std::string_view text) {
  if (text.empty()) return {};
  const Query query = Ask(text);
  return index_.lazy_emplace(query, [&](const auto& construct) { construct(Entry{query.hash, Copy(text)}); })
      ->name;
}

Name NamePool::Store(std::string_view text) {
  return text.empty() ? Name() : stored_.emplace_back(Copy(text));
}

Name NamePool::Find(std::string_view text) const {
  const auto found = index_.find(Ask(text));
  return found == index_.end() ? Name() : found->name;
}

Name NamePool::Fresh(std::string_view stem) {
  for (const Name name : std::exchange(stored_, {})) Intern(text(name));
  std::string candidate(stem);
  while (candidate.empty() || Find(candidate)) candidate = fmt::format("{}_{}", stem, next_suffix_++);
  return Intern(candidate);
}

}  // namespace graphkiln
