#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include <fmt/core.h>

namespace graphkiln::cli {

// One line on a terminal, which appears once a write has taken a while and goes when it ends.
class ProgressLine {
 public:
  static bool IsWanted() { return isatty(STDERR_FILENO) == 1; }

  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_shown_) std::fputs("\r\033[K", stderr);
  }

  void Show(size_t written, size_t total) {
    constexpr size_t kMegabyte = 1'000'000;
    const auto now = std::chrono::steady_clock::now();
    if (now < due_ || total == 0) return;
    due_ = now + kPeriod;
    is_shown_ = true;
    fmt::print(stderr, "\rwriting: {} of {} MB ({}%)", written / kMegabyte, total / kMegabyte,
               100 * written / total);
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{200};

  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now() + kPeriod;
  bool is_shown_ = false;
};

}  // namespace graphkiln::cli
