// Which installation of each kernel compiler is there now. An upgrade can replace one under a running server.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>

#include "core/kernels/targets/compiler.h"

namespace graphkiln {

// Thread-safe.
class CompilerIdentities {
 public:
  explicit CompilerIdentities(kernels::Toolchain toolchain) : toolchain_(std::move(toolchain)) {}

  // A digest. Fails only if it is stopped.
  StatusOr<std::string> Get(const kernels::Compiler& compiler, const std::stop_token& stop) {
    // What a wrapper calls can change while its own file stays the same.
    constexpr std::chrono::minutes kLifetime(1);
    const std::scoped_lock lock(mutex_);
    Identity& known = identities_[&compiler];
    std::string stamp = compiler.Stamp(toolchain_);
    if (stamp != known.stamp || std::chrono::steady_clock::now() >= known.expiry) {
      GK_ASSIGN_OR_RETURN(known.digest, compiler.Identify(toolchain_, stop));
      known.stamp = std::move(stamp);
      known.expiry = std::chrono::steady_clock::now() + kLifetime;
    }
    return known.digest;
  }

  // Whether code that has just been made can be kept under `digest`.
  bool IsStill(const kernels::Compiler& compiler, const std::string& digest, const std::stop_token& stop) {
    return Get(compiler, stop).value_or("") == digest;
  }

 private:
  struct Identity {
    std::string digest;
    std::string stamp;
    std::chrono::steady_clock::time_point expiry;
  };

  const kernels::Toolchain toolchain_;
  std::mutex mutex_;  // Guards the identities.
  std::map<const kernels::Compiler*, Identity> identities_;
};

}  // namespace graphkiln
