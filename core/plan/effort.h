// What a search may still spend. It is counted in steps of about a nanosecond, so that results repeat.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stop_token>
#include <utility>

namespace graphkiln {

class Effort {
 public:
  explicit Effort(int64_t steps, std::stop_token stop = {}) : left_(steps), stop_(std::move(stop)) {}

  void Spend(auto steps) { left_ -= static_cast<int64_t>(steps); }
  bool is_spent() const { return left_ <= 0 || stop_.stop_requested(); }
  int64_t left() const { return std::max<int64_t>(left_, 0); }

  // Gives work(share), where the share has that many steps. What it spends is spent here too.
  auto Lend(int64_t steps, auto work) {
    Effort share(steps, stop_);
    auto result = work(share);
    Spend(steps - share.left_);
    return result;
  }

 private:
  int64_t left_;
  std::stop_token stop_;
};

}  // namespace graphkiln
