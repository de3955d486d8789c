// What NVRTC builds in, so that the host's compiler takes a kernel's text as it is.
#pragma once

#include "threads.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.
#define __builtin_assume(fact)
#define __syncthreads emulator::Barrier
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define assert(holds) ((holds) ? void() : emulator::FailAssertion())

extern "C" {
float fabsf(float), sqrtf(float), expf(float), expm1f(float), logf(float), log1pf(float), tanhf(float),
    erff(float);
float sinf(float), cosf(float), powf(float, float);
double sqrt(double);
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

template <class T>
T __shfl_xor_sync(unsigned /*all*/, T mine, int lane_mask) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &mine, sizeof mine);
  bits = emulator::Exchange(bits, lane_mask);
  __builtin_memcpy(&mine, &bits, sizeof mine);
  return mine;
}

inline unsigned short round_to_f16(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}
inline float widen_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short round_to_bf16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float k_maximum(float a, float b) { return a < b || b != b ? b : a; }
inline float k_minimum(float a, float b) { return b < a || b != b ? b : a; }

template <class Argument>
Argument ArgumentOf(void (*)(Argument));

// Follows the kernel's text, and gives what the driver's stand-in looks for.
#define EXPORT_KERNEL                                                         \
  extern "C" const unsigned long argument_bytes = sizeof(ArgumentOf(kernel)); \
  extern "C" void run_thread(const void* argument) {                          \
    kernel(*static_cast<const decltype(ArgumentOf(kernel))*>(argument));      \
  }
