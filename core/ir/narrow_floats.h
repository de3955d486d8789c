// The two 16-bit float formats. Conversion rounds to nearest even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace graphkiln {

template <int kFractionBits>
class NarrowFloat {
 public:
  NarrowFloat() = default;

  explicit NarrowFloat(float value) : bits_(std::signbit(value) ? kSign : 0) {
    if (!std::isfinite(value)) {
      bits_ |= kInfinity | (std::isnan(value) ? kOne / 2 : 0);
    } else if (value != 0) {
      // A fraction that rounds up to 2 carries into the exponent, and from the largest one into infinity.
      const int exponent = std::max(std::ilogb(value), kMinExponent);
      const auto steps =
          static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), kFractionBits - exponent)));
      bits_ |= std::min((exponent - kMinExponent) * kOne + steps, kInfinity);
    }
  }

  explicit operator float() const {
    const int magnitude = bits_ % kSign;
    float value = magnitude == kInfinity ? std::numeric_limits<float>::infinity()
                                         : std::numeric_limits<float>::quiet_NaN();
    if (magnitude < kInfinity) {
      const int above_least = std::max(magnitude / kOne - 1, 0);
      value = std::ldexp(static_cast<float>(magnitude - above_least * kOne),
                         above_least + kMinExponent - kFractionBits);
    }
    return bits_ >= kSign ? -value : value;
  }

 private:
  static constexpr int kSign = 0x8000;
  static constexpr int kOne = 1 << kFractionBits;  // The lowest bit of the exponent.
  static constexpr int kInfinity = kSign - kOne;
  static constexpr int kMinExponent = 2 - kSign / kOne / 2;

  uint16_t bits_ = 0;
};

using Float16 = NarrowFloat<10>;
using BFloat16 = NarrowFloat<7>;

}  // namespace graphkiln
