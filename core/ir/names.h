// Interned strings.
#pragma once

#include <memory>
#include <memory_resource>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/base/ids.h"

namespace graphkiln {

// "None" is the empty string.
using Name = Id<struct NameTag>;

class NamePool {
 public:
  Name Intern(std::string_view text);
  // `stem` itself if nobody has used it, otherwise with a number after it.
  Name Fresh(std::string_view stem);

  // "None" if nobody has used it.
  Name Find(std::string_view text) const;

  // Valid for as long as the pool.
  std::string_view text(Name name) const { return name ? texts_[name.index()] : std::string_view(); }
  size_t size() const { return texts_.size(); }

 private:
  std::unique_ptr<std::pmr::monotonic_buffer_resource> storage_ =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  std::vector<std::string_view> texts_;
  absl::flat_hash_map<std::string_view, Name> index_;
  size_t next_suffix_ = 1;
};

}  // namespace graphkiln
