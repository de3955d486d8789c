// Elementary functions. Of glibc's vector library they use only what its first version had.
#include "core/kernels/targets/cpu/prelude/parts.h"

namespace graphkiln::kernels::cpu {

// The polynomials are minimax fits of the result's relative error, which they keep below 2^-27.
std::string_view MathsPrelude() {
  return R"c(
/* The compiler is told not to contract, and has no builtin for this that all of its versions share. */
INLINE V multiply_add(V a, V b, V c) {
#if LANES == 4
  return a * b + c;
#else
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#endif
}

#define EACH_LANE(value) V r; for (int l = 0; l < LANES; ++l) r[l] = value; return r;
INLINE V k_sqrt(V a) { EACH_LANE(__builtin_sqrtf(a[l])) }
#ifdef LIBMVEC
#define MATHS(as, name) V LIBMVEC(v, name)(V) __attribute__((const)); INLINE V as(V a) { return LIBMVEC(v, name)(a); }
V LIBMVEC(vv, pow)(V, V) __attribute__((const));
INLINE V k_pow(V a, V b) { return LIBMVEC(vv, pow)(a, b); }
#else
#define MATHS(as, name) OUTLINE V as(V a) { EACH_LANE(__builtin_##name##f(a[l])) }
OUTLINE V k_pow(V a, V b) { EACH_LANE(__builtin_powf(a[l], b[l])) }
#endif
MATHS(k_log, log)
/* The library's last bit may carry these past 1, where acos or sqrt(1 - x * x) would give NaN. */
#define WITHIN_ONE(name) MATHS(any_##name, name) INLINE V k_##name(V a) { \
  const V x = any_##name(a); return pick(k_abs(x) > 1, (V)((Bits)x & (Bits)splat(-1)), x); }
WITHIN_ONE(sin) WITHIN_ONE(cos)

INLINE V at_most(V a, f32 limit) { return pick(a > limit, splat(limit), a); } /* NaN stays. */
INLINE V signed_as(V size, V sign) { return (V)((Bits)k_abs(size) | ((Bits)sign & (Bits)splat(-0.f))); }
INLINE V power_of_two(Bits n) { return (V)((Unsigned)(n + 127) << 23); }
#define HORNER(sum, x, coefficient) sum = multiply_add(sum, x, splat(coefficient));

/* exp(x) is 2^n (1 + rest). */
typedef struct { Bits n; V rest; } Reduced;
INLINE Reduced reduce_exp(V x) {
  const V shifted = multiply_add(x, splat(0x1.715476p0f), splat(0x1.8p23f)), n = shifted - 0x1.8p23f;
  const V r = multiply_add(n, splat(0x1.bd0106p-13f), multiply_add(n, splat(-0x1.63p-1f), x));
  V p = splat(0.00019762454f);
  HORNER(p, r, 0.00139323215f) HORNER(p, r, 0.00833354518f) HORNER(p, r, 0.0416664928f)
  HORNER(p, r, 0.166666657f) HORNER(p, r, 0.5f)
  return (Reduced){(Bits)((Unsigned)shifted - (Unsigned)splat(0x1.8p23f)), multiply_add(r * r, p, r)};
}
/* 2^n comes in two factors, since it may be out of range where the result is not. An underflow is slow on some
   processors, and half of a masked softmax would be one. */
INLINE V k_exp(V a) {
  const Bits is_zero = a < -104.f;
  const Reduced e = reduce_exp(at_most(pick(is_zero, splat(0), a), 89));
  const V first = power_of_two(e.n >> 1);
  return pick(is_zero, splat(0), multiply_add(first, e.rest, first) * power_of_two(e.n - (e.n >> 1)));
}
INLINE V small_expm1(V a) { /* For at most 80 either way. */
  const Reduced e = reduce_exp(a);
  return multiply_add(power_of_two(e.n), e.rest, power_of_two(e.n) - 1);
}
INLINE V k_expm1(V a) { return signed_as(pick(a > 20, k_exp(a), small_expm1(-at_most(-at_most(a, 20), 20))), a); }
INLINE V k_tanh(V a) {
  const V e = small_expm1(2 * at_most(k_abs(a), 10));
  return signed_as(e / (e + 2), a);
}
INLINE V k_erf(V a) { /* 1 - erf(t) is exp(-t - t p(t)). */
  const V t = at_most(k_abs(a), 4);
  V p = splat(-9.38822177e-06f);
  HORNER(p, t, 0.000118863609f) HORNER(p, t, -0.000637370802f) HORNER(p, t, 0.00167568738f)
  HORNER(p, t, -0.000169511753f) HORNER(p, t, -0.0191478208f) HORNER(p, t, 0.102776304f)
  HORNER(p, t, 0.636619568f) HORNER(p, t, 0.128379166f)
  return signed_as(small_expm1(multiply_add(-t, p, -t)), a);
}
INLINE V k_log1p(V a) { /* The second term makes up for the rounding of the sum. */
  const V sum = 1 + a, lost = (a - (sum - 1)) / sum;
  return signed_as(k_log(sum) + pick(lost == lost, lost, splat(0)), a);
}
)c";
}

}  // namespace graphkiln::kernels::cpu
