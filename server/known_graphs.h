// Spares a request whose graph has come before the work of reading it, just to find its key in the cache.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "server/parts/lru.h"

namespace graphkiln {

struct GraphIdentity {
  std::string digest;  // Of the graph as we would encode it.
  std::string name;
  size_t nodes = 0;
};

// By the digest of a graph's bytes as they came. Thread-safe.
class KnownGraphs {
 public:
  std::optional<GraphIdentity> Find(const std::string& raw_digest) {
    const std::scoped_lock lock(mutex_);
    const GraphIdentity* found = graphs_.Find(raw_digest);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }

  void Add(const std::string& raw_digest, const GraphIdentity& identity) {
    constexpr size_t kEntryBytes = 384;
    const std::scoped_lock lock(mutex_);
    graphs_.Put(raw_digest, identity, kEntryBytes + identity.name.size());
  }

 private:
  std::mutex mutex_;
  Lru<GraphIdentity> graphs_{size_t{8} << 20U};  // Guarded by mutex_.
};

}  // namespace graphkiln
