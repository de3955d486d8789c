// Loads, stores and rounds float16. Not every supported compiler has _Float16, or the same builtins for it.
#include "core/kernels/targets/cpu/prelude/parts.h"

namespace graphkiln::kernels::cpu {

std::string_view HalfPrelude() {
  return R"c(
typedef unsigned short f16;
typedef union { f32 x; unsigned bits; } Pun;
INLINE f32 get_f16(const f16* p) {
  const unsigned rest = *p & 0x7fff;
  Pun a = {.bits = (rest << 13) + (rest < 0x7c00 ? 112 << 23 : 224 << 23)};
  if (rest < 0x400) a.x = (i32)rest * 0x1p-24f;
  a.bits |= (unsigned)(*p & 0x8000) << 16;
  return a.x;
}
/* To the nearest, and from halfway to the even one. Adding a half does that to a subnormal. */
INLINE void put_f16(f16* p, f32 x) {
  const unsigned bits = (Pun){x}.bits, rest = bits & 0x7fffffff;
  unsigned half = (rest - (112 << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  if (rest < 113 << 23) half = (Pun){__builtin_fabsf(x) + .5f}.bits - (126 << 23);
  if (rest >= 143 << 23) half = x != x ? 0x7e00 : 0x7c00;
  *p = half | (bits >> 16 & 0x8000);
}
typedef VECTOR(f16, LANES) Halves;
#if LANES > 4
INLINE V from_halves(Halves h) { V x; __asm__("vcvtph2ps %1, %0" : "=v"(x) : "v"(h)); return x; }
INLINE Halves to_halves(V x) { Halves h; __asm__("vcvtps2ph $0, %1, %0" : "=v"(h) : "v"(x)); return h; }
#else
OUTLINE V from_halves(Halves h) { EACH_LANE(get_f16(&(f16){h[l]})) }
OUTLINE Halves to_halves(V x) { f16 all[LANES]; for (int l = 0; l < LANES; ++l) put_f16(all + l, x[l]); return AT(f16, all); }
#endif
#define USE_f16 GATHER(f16) SCATTER(f16) LOAD(f16, from_halves(AT(f16, p))) STORE(f16, to_halves(x))
INLINE V k_copy_f16(V a) { return from_halves(to_halves(a)); }
)c";
}

}  // namespace graphkiln::kernels::cpu
