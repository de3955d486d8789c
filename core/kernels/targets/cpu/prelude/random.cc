// Counter-based random bits.
#include "core/kernels/targets/cpu/prelude/parts.h"

namespace graphkiln::kernels::cpu {

// The multipliers are those of MurmurHash3's finaliser. The seed's lower half comes in twice, so that no two
// seeds give the same bits in another order.
std::string_view RandomPrelude() {
  return R"c(
INLINE Unsigned upper(I x) { return (Unsigned)shorten((I){(Long)((ULong)x.low >> 32), (Long)((ULong)x.high >> 32)}); }
INLINE Unsigned scramble(Unsigned x, Unsigned key) {
  x = (x ^ x >> 16) * 0x85ebca6bu + key;
  return (x ^ x >> 13) * 0xc2b2ae35u;
}
INLINE Bits random_bits(Unsigned seed_low, Unsigned seed_high, Unsigned counter_low, Unsigned counter_high) {
  return (Bits)(scramble(scramble(counter_low ^ seed_low, seed_high) + counter_high, seed_low) >> 1);
}
INLINE V i_bernoulli(I seed, I counter, I threshold) {
  return truth(random_bits((Unsigned)shorten(seed), upper(seed), (Unsigned)shorten(counter), upper(counter)) < shorten(threshold));
}
)c";
}

}  // namespace graphkiln::kernels::cpu
