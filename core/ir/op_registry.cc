#include "core/ir/op_registry.h"

namespace graphkiln {

void OpRegistry::AddDomain(std::string_view domain, int first_version, int last_version) {
  domains_[std::string(domain)] = {first_version, last_version};
}

void OpRegistry::Add(std::string_view domain, std::string_view name, const OpDef& def) {
  domains_[std::string(domain)].ops[std::string(name)].push_back(def);
}

bool OpRegistry::Covers(std::string_view domain, int64_t version) const {
  const auto found = domains_.find(domain);
  return found != domains_.end() && found->second.first_version <= version &&
         version <= found->second.last_version;
}

const OpDef* OpRegistry::Find(std::string_view domain, std::string_view name, int64_t version) const {
  if (!Covers(domain, version)) return nullptr;
  const auto& ops = domains_.find(domain)->second.ops;
  const auto entries = ops.find(name);
  if (entries == ops.end()) return nullptr;
  const OpDef* newest = nullptr;
  for (const OpDef& def : entries->second) {
    if (def.since <= version) newest = &def;
  }
  return newest;
}

}  // namespace graphkiln
