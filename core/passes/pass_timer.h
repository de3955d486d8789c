// Times each run of a pass.
#pragma once

#include <chrono>
#include <functional>
#include <utility>

#include "core/passes/pass_manager.h"

namespace graphkiln {

class PassTimer : public PassObserver {
 public:
  using Report = std::function<void(const PassRun&, std::chrono::microseconds)>;

  explicit PassTimer(Report report) : report_(std::move(report)) {}

  void BeforePass(const PassRun& /*run*/) override { start_ = std::chrono::steady_clock::now(); }
  void AfterPass(const PassRun& run) override {
    report_(run, std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - start_));
  }

 private:
  Report report_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace graphkiln
