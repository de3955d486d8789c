// What each op means, by domain, name and opset version.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/tensor.h"
#include "core/ir/traits.h"

namespace graphkiln {

class OpCall;

inline constexpr std::string_view kOnnxDomain;
inline constexpr size_t kMany = std::numeric_limits<size_t>::max();

struct Arity {
  size_t least = 1;
  size_t most = least;
};

// A few positions among an op's inputs.
class InputSet {
 public:
  constexpr InputSet(std::initializer_list<size_t> positions = {}) {
    for (const size_t position : positions) bits_ |= 1U << position;
  }
  constexpr bool contains(size_t position) const { return position < 32 && (bits_ & (1U << position)) != 0; }

 private:
  uint32_t bits_ = 0;
};

struct OpDef {
  int since = 1;  // This entry holds from that opset version until the op's next entry.
  Arity inputs;
  Arity outputs;
  Traits traits = kPure;

  // Sets what it can prove of the results' types. Fails only if the op could never run on these inputs.
  Status (*infer)(OpCall& call) = nullptr;
  // Computes the only result, once `infer` has found its whole type. Declines where that is not defined.
  std::optional<Tensor> (*evaluate)(const OpCall& call) = nullptr;
  // Whether it may decline for some elements of inputs of these types, although a runtime would not fail.
  bool (*may_decline)(const OpCall& call) = nullptr;

  InputSet settings;   // Inputs that say what to do (shapes, axes), so passes need their values.
  InputSet type_only;  // Inputs whose elements are never read.
  InputSet omissible;  // Inputs that may be left out although they come before `inputs.least`.
  InputSet updated;    // Inputs that a runtime may change in place, if the node has more than one output.
};

class OpRegistry {
 public:
  // Outside these versions, every op of the domain is unknown: it might mean something else.
  void AddDomain(std::string_view domain, int first_version, int last_version);
  // An op's entries are added oldest first.
  void Add(std::string_view domain, std::string_view name, const OpDef& def);

  bool Covers(std::string_view domain, int64_t version) const;
  // Null for an op that the registry lacks.
  const OpDef* Find(std::string_view domain, std::string_view name, int64_t version) const;

 private:
  struct Domain {
    int first_version = 0;
    int last_version = 0;
    std::map<std::string, std::vector<OpDef>, std::less<>> ops;
  };
  std::map<std::string, Domain, std::less<>> domains_;
};

}  // namespace graphkiln
