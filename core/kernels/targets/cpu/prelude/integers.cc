// Integers. What has a namesake for floats starts with `i_`.
#include "core/kernels/targets/cpu/prelude/parts.h"

namespace graphkiln::kernels::cpu {

std::string_view IntegerPrelude() {
  return R"c(
typedef unsigned long long u64;
typedef short i16;
typedef signed char i8;
typedef unsigned char u8;
/* In two halves, since GCC compares a vector that is wider than a register lane by lane. */
typedef VECTOR(i64, LANES / 2) Long;
typedef VECTOR(u64, LANES / 2) ULong;
typedef struct { Long low, high; } I; /* Any integer, with as many lanes as a V. */
#if LANES == 16
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#elif LANES == 8
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14
#else
#define EVEN 0, 2, 4, 6
#endif
typedef union { I all; i64 lane[LANES]; } Lanes;

INLINE I i_splat(i64 x) { return (I){x + (Long){0}, x + (Long){0}}; }
INLINE I extend(Bits x) {
  const VECTOR(i64, LANES) all = CONVERT(x, i64);
  return HALVES(I, all);
}
INLINE Bits shorten(I x) { return SHUFFLE((Bits)x.low, (Bits)x.high, EVEN); }

/* Unsigned, so that it wraps around. */
#define BINARY(name, T, op) INLINE I name(I a, I b) { return (I){(Long)((T)a.low op (T)b.low), (Long)((T)a.high op (T)b.high)}; }
BINARY(i_add, ULong, +) BINARY(i_sub, ULong, -) BINARY(i_mul, ULong, *)
BINARY(i_and, Long, &) BINARY(i_or, Long, |) BINARY(i_xor, Long, ^)
BINARY(below, Long, <) BINARY(same, Long, ==)
INLINE I i_pick(I test, I a, I b) { return i_xor(b, i_and(test, i_xor(a, b))); }
INLINE I i_keep(I x, i64 lanes, i64 otherwise) { return i_pick(extend(LANE < (i32)lanes), x, i_splat(otherwise)); }
INLINE I i_neg(I a) { return i_sub(i_splat(0), a); }
INLINE I i_abs(I a) { return i_pick(below(a, i_splat(0)), i_neg(a), a); }
INLINE I i_maximum(I a, I b) { return i_pick(below(a, b), b, a); }
INLINE I i_minimum(I a, I b) { return i_pick(below(b, a), b, a); }
INLINE V i_less(I a, I b) { return truth(shorten(below(a, b))); }
INLINE V i_less_equal(I a, I b) { return truth(~shorten(below(b, a))); }
INLINE V i_equal(I a, I b) { return truth(shorten(same(a, b))); }
INLINE I i_where(V test, I a, I b) { return i_pick(extend(test != 0), a, b); }
INLINE I i_positions(i64 first, i64 stride) { return i_add(i_splat(first), i_mul(extend(LANE), i_splat(stride))); }

/* Conversions. A float that is out of range, or NaN, gives the least integer, as the processor's do. */
INLINE I i_copy_i64(I a) { return a; }
INLINE I i_copy_i32(I a) { return extend(shorten(a)); }
INLINE I i_copy_i16(I a) { return extend((Bits)((Unsigned)shorten(a) << 16) >> 16); }
INLINE I i_copy_i8(I a) { return extend((Bits)((Unsigned)shorten(a) << 24) >> 24); }
INLINE I i_copy_u8(I a) { return i_and(a, i_splat(255)); }
INLINE V i_copy_boolean(I a) { return truth(~shorten(same(a, i_splat(0)))); }
INLINE V from_i32(I a) { return CONVERT(shorten(a), f32); }
INLINE V from_i64(I a) { return CONVERT(JOINED(i64, a.low, a.high), f32); }
INLINE I to_i32(V a) { return extend(CONVERT(pick(k_abs(a) < 0x1p31f, a, splat(-0x1p31f)), i32)); }
INLINE I to_i64(V a) {
  const VECTOR(i64, LANES) all = CONVERT(pick(k_abs(a) < 0x1p63f, a, splat(-0x1p63f)), i64);
  return HALVES(I, all);
}

#define HALF_AT(p) (((struct __attribute__((packed, may_alias)) { Long x; }*)(p))->x)
#define IN_MEMORY(T, loaded, store) \
  INLINE i64 get_##T(const T* p) { return *p; } \
  INLINE void put_##T(T* p, i64 x) { *p = x; } \
  OUTLINE I gather_##T(const T* p, i64 stride, i64 lanes) { \
    Lanes r = {0}; for (i64 l = 0; l < lanes; ++l) r.lane[l] = p[l * stride]; return r.all; } \
  OUTLINE void scatter_##T(T* p, i64 stride, i64 lanes, I x) { \
    const Lanes r = {x}; for (i64 l = 0; l < lanes; ++l) p[l * stride] = r.lane[l]; } \
  INLINE I load_##T(const T* p, i64 lanes) { return __builtin_expect(lanes == LANES, 1) ? loaded : gather_##T(p, 1, lanes); } \
  INLINE void store_##T(T* p, i64 lanes, I x) { if (__builtin_expect(lanes == LANES, 1)) store; else scatter_##T(p, 1, lanes, x); }
#define NARROW(T) IN_MEMORY(T, extend(CONVERT(CONVERT(AT(T, p), i16), i32)), AT(T, p) = CONVERT(CONVERT(shorten(x), i16), T))
#define USE_i64 IN_MEMORY(i64, ((I){HALF_AT(p), HALF_AT(p + LANES / 2)}), (HALF_AT(p) = x.low, HALF_AT(p + LANES / 2) = x.high))
#define USE_i32 IN_MEMORY(i32, extend(AT(i32, p)), AT(i32, p) = shorten(x))
#define USE_i16 NARROW(i16)
#define USE_i8 NARROW(i8)
#define USE_u8 NARROW(u8)

/* An accumulator has the room of one for floats. */
#define REDUCTION(name, f) \
  INLINE Wide term_##name(I x) { return (Wide){(Half)x.low, (Half)x.high}; } \
  INLINE I name(f64 count, Wide a) { return (I){(Long)a.low, (Long)a.high}; } \
  INLINE Wide join_##name(Wide a, Wide b) { return term_##name(f(name(0, a), name(0, b))); } \
  INLINE Wide fold_##name(Wide a) { \
    const Lanes r = {name(0, a)}; I x = i_splat(r.lane[0]); \
    for (int l = 1; l < LANES; ++l) x = f(x, i_splat(r.lane[l])); \
    return term_##name(x); }
#define USE_i_sum REDUCTION(i_sum, i_add)
#define USE_i_max REDUCTION(i_max, i_maximum)
#define USE_i_min REDUCTION(i_min, i_minimum)
#define NEUTRAL_i_sum 0
#define NEUTRAL_i_min 0x7fffffffffffffff
#define NEUTRAL_i_max (-NEUTRAL_i_min - 1)
)c";
}

}  // namespace graphkiln::kernels::cpu
