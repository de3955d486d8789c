// Which C compiler is installed now. An upgrade can replace it under a running server.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "core/kernels/targets/cpu/toolchain.h"

namespace graphkiln {

// Thread-safe.
class CompilerIdentity {
 public:
  explicit CompilerIdentity(kernels::Toolchain toolchain) : toolchain_(std::move(toolchain)) {}

  // A digest. Fails only if it is stopped.
  StatusOr<std::string> Get(const std::stop_token& stop) {
    // What a wrapper calls can change while its own file stays the same.
    constexpr std::chrono::minutes kLifetime(1);
    const std::scoped_lock lock(mutex_);
    std::string stamp = kernels::CompilerStamp(toolchain_);
    if (stamp != stamp_ || std::chrono::steady_clock::now() >= expiry_) {
      GK_ASSIGN_OR_RETURN(digest_, kernels::IdentifyCompiler(toolchain_, stop));
      stamp_ = std::move(stamp);
      expiry_ = std::chrono::steady_clock::now() + kLifetime;
    }
    return digest_;
  }

  // Whether code that has just been made can be kept under `digest`.
  bool IsStill(const std::string& digest, const std::stop_token& stop) {
    return Get(stop).value_or("") == digest;
  }

 private:
  const kernels::Toolchain toolchain_;
  std::mutex mutex_;  // Guards all below.
  std::string digest_;
  std::string stamp_;
  std::chrono::steady_clock::time_point expiry_;
};

}  // namespace graphkiln
