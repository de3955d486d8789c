// Which installation of each kernel compiler is there now. An upgrade can replace one under a running server.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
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
    if (std::optional<std::string> known = Find(compiler)) return *std::move(known);
    const std::scoped_lock one_at_a_time(identifying_);
    if (std::optional<std::string> known = Find(compiler)) return *std::move(known);
    std::string stamp = compiler.Stamp(toolchain_);
    std::unique_lock lock(mutex_);
    Identity& known = identities_[&compiler];
    known.expiry = std::chrono::steady_clock::now() + kLifetime;  // Others use the old digest meanwhile.
    lock.unlock();
    StatusOr<std::string> digest = compiler.Identify(toolchain_, stop);
    lock.lock();
    known = digest.ok() ? Identity{*digest, std::move(stamp), known.expiry} : Identity();
    return digest;
  }

  // The same, unless the compiler would have to run for it. This never waits for one.
  std::optional<std::string> Find(const kernels::Compiler& compiler) {
    const std::string stamp = compiler.Stamp(toolchain_);
    const std::scoped_lock lock(mutex_);
    const Identity& known = identities_[&compiler];
    const bool holds =
        !known.digest.empty() && stamp == known.stamp && std::chrono::steady_clock::now() < known.expiry;
    return holds ? std::optional(known.digest) : std::nullopt;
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
  std::mutex identifying_;
  std::mutex mutex_;  // Guards the identities.
  std::map<const kernels::Compiler*, Identity> identities_;
};

}  // namespace graphkiln
