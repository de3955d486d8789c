// Interned strings.
#pragma once

#include <memory>
#include <memory_resource>
#include <string_view>

#include <absl/container/flat_hash_set.h>

#include "core/base/ids.h"

namespace graphkiln {

// "None" is the empty string.
using Name = Id<struct NameTag>;

class NamePool {
 public:
  // Growing a large table costs as much as filling it.
  void Reserve(size_t names) { index_.reserve(names); }

  Name Intern(std::string_view text);
  // `stem` itself if nobody has used it, otherwise with a number after it.
  Name Fresh(std::string_view stem);

  // "None" if nobody has used it.
  Name Find(std::string_view text) const;

  // Valid for as long as the pool.
  std::string_view text(Name name) const { return name ? texts_[name] : std::string_view(); }
  size_t size() const { return texts_.size(); }

 private:
  // Eight bytes, and the hash at hand: growing or probing a table of millions then reads no text.
  struct Entry {
    uint32_t hash;
    Name name;
  };
  struct Query {
    uint32_t hash;
    std::string_view text;
    const NamePool& pool;
  };
  struct Hash {
    using is_transparent = void;
    size_t operator()(const auto& key) const { return absl::Hash<uint32_t>()(key.hash); }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(const Entry& a, const Entry& b) const { return a.name == b.name; }
    bool operator()(const Entry& a, const Query& b) const {
      return a.hash == b.hash && b.pool.text(a.name) == b.text;
    }
  };

  Query Ask(std::string_view text) const;

  std::unique_ptr<std::pmr::monotonic_buffer_resource> storage_ =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  Arena<Name, std::string_view> texts_;
  absl::flat_hash_set<Entry, Hash, Equal> index_;
  size_t next_suffix_ = 1;
};

}  // namespace graphkiln
