// Element types and their arithmetic. NVRTC gets no headers, so that a server needs only its library.
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

typedef long long i64;
typedef unsigned long long u64;
typedef int i32;
typedef unsigned u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef float f32;  // Any value but an integer: a narrow float is rounded, and a bool is 0 or 1.
typedef double f64;

#ifdef __CUDACC__  // An emulator brings its own instructions.
INLINE u16 round_to_bf16(f32 x) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
INLINE u16 round_to_f16(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
INLINE f32 widen_f16(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
INLINE f32 k_maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE f32 k_minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// Each dtype has the bits that memory holds, and the value that a kernel computes with.
#define DTYPE(Name, Stored, Computed, decoded, encoded)    \
  struct Name {                                            \
    typedef Stored Bits;                                   \
    typedef Computed Value;                                \
    static INLINE Value decode(Bits x) { return decoded; } \
    static INLINE Bits encode(Value x) { return encoded; } \
  };
DTYPE(F64, u64, f32, (f32)__longlong_as_double((i64)x), (u64)__double_as_longlong(x))
DTYPE(F32, u32, f32, __uint_as_float(x), __float_as_uint(x))
DTYPE(BF16, u16, f32, __uint_as_float((u32)x << 16), round_to_bf16(x))
DTYPE(F16, u16, f32, widen_f16(x), round_to_f16(x))
DTYPE(BOOL, u8, f32, x != 0, x != 0)
DTYPE(I64, u64, i64, (i64)x, (u64)x)
DTYPE(I32, u32, i64, (i32)x, (u32)x)
DTYPE(I16, u16, i64, (short)x, (u16)x)
DTYPE(I8, u8, i64, (signed char)x, (u8)x)
DTYPE(U8, u8, i64, x, (u8)x)

template <class D>
INLINE typename D::Value rounded(typename D::Value x) {
  return D::decode(D::encode(x));
}

template <class T>
INLINE T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
INLINE T parts(T whole, i32 part) {
  return (whole + part - 1) / part;
}

// Primitives. Integers wrap around, and an extreme keeps a NaN.
#define UNARY(name, T, result) \
  INLINE T k_##name(T a) { return result; }
#define BINARY(name, T, Result, result) \
  INLINE Result k_##name(T a, T b) { return result; }
#define ARITHMETIC(name, op) BINARY(name, f32, f32, a op b) BINARY(name, i64, i64, (i64)((u64)a op(u64) b))
#define COMPARISON(name, op) BINARY(name, f32, f32, a op b) BINARY(name, i64, f32, a op b)
// clang-format off
ARITHMETIC(add, +) ARITHMETIC(sub, -) ARITHMETIC(mul, *)
COMPARISON(less, <) COMPARISON(less_equal, <=) COMPARISON(equal, ==)
BINARY(div, f32, f32, a / b) BINARY(pow, f32, f32, powf(a, b))
BINARY(and, i64, i64, a & b) BINARY(or, i64, i64, a | b) BINARY(xor, i64, i64, a ^ b)
BINARY(maximum, i64, i64, a < b ? b : a) BINARY(minimum, i64, i64, b < a ? b : a)
UNARY(neg, f32, -a) UNARY(neg, i64, (i64)-(u64)a) UNARY(abs, f32, fabsf(a)) UNARY(abs, i64, a < 0 ? k_neg(a) : a)
UNARY(sqrt, f32, sqrtf(a)) UNARY(exp, f32, expf(a)) UNARY(expm1, f32, expm1f(a)) UNARY(log, f32, logf(a))
UNARY(log1p, f32, log1pf(a)) UNARY(tanh, f32, tanhf(a)) UNARY(erf, f32, erff(a)) UNARY(sin, f32, sinf(a))
UNARY(cos, f32, cosf(a))

template <class T> INLINE T k_where(f32 test, T a, T b) { return test != 0 ? a : b; }
// clang-format on

// The same hash as on the CPU, so that a seed gives one mask on any device.
INLINE u32 scramble(u32 x, u32 key) {
  x = (x ^ x >> 16) * 0x85ebca6bu + key;
  return (x ^ x >> 13) * 0xc2b2ae35u;
}
INLINE f32 k_bernoulli(i64 seed, i64 counter, i64 threshold) {
  const u32 mixed = scramble((u32)counter ^ (u32)seed, (u32)((u64)seed >> 32)) + (u32)((u64)counter >> 32);
  return (i32)(scramble(mixed, (u32)seed) >> 1) < (i32)threshold;
}
