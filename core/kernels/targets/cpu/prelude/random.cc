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
INLINE V i_bernoulli(I seed, I counter, I threshold) {
  const Unsigned low = (Unsigned)shorten(seed);
  const Unsigned bits = scramble(scramble((Unsigned)shorten(counter) ^ low, upper(seed)) + upper(counter), low);
  return truth((Bits)(bits >> 1) < shorten(threshold));
}
)c";
}

}  // namespace graphkiln::kernels::cpu
