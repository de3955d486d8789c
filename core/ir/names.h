// Interned strings.
#pragma once

#include <memory>
#include <memory_resource>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "core/base/ids.h"

namespace graphkiln {

// "None" is the empty string.
using Name = Id<struct NameTag>;

class NamePool {
 public:
  // For a name that nothing is looked up by, as a node's. It skips the table, in which a large graph misses
  // the cache, and so equal text need not give an equal Name.
  Name Store(std::string_view text);

  // Growing a large table costs as much as filling it.
  void Reserve(size_t names) { index_.reserve(names); }

  // Starts the cache miss that interning a new name will cost.
  void Prefetch(std::string_view text) const { index_.prefetch(Ask(text)); }

  Name Intern(std::string_view text);
  // `stem` itself if nobody has used it, otherwise with a number after it.
  Name Fresh(std::string_view stem);

  // "None" if it was never interned.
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
  Name Copy(std::string_view text);

  std::unique_ptr<std::pmr::monotonic_buffer_resource> storage_ =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  Arena<Name, std::string_view> texts_;
  absl::flat_hash_set<Entry, Hash, Equal> index_;
  std::vector<Name> stored_;  // Not in the index until Fresh needs to know of them.
  size_t next_suffix_ = 1;
};

}  // namespace graphkiln
