// What the tiled kernels share. Each follows the prelude, its own definitions and this file.

// A tile of a product lives in registers: ROWS rows of two vectors.
#define ROWS (LANES == 4 ? 4 : LANES * 3 / 4)
#define COLUMNS (2 * LANES)
#define UNROLLED _Pragma("GCC unroll 16")
#define INFINITY __builtin_inff()
#define PASTE(a, b) a##b
#define OF_TYPE(function, T) PASTE(function##_, T)

enum { DONE, NO_MEMORY, OUT_OF_RANGE, DECLINED };

// A launch's numbers are one of these for each tensor, and then its settings. A tensor of lower rank has axes
// of size 1 in front.
typedef struct {
  i64 size[4], stride[4];
} Layout;

INLINE f32 real(i64 bits) { return (Pun){.bits = bits}.x; }
INLINE i64 round_up(i64 count, i64 step) { return parts(count, step) * step; }
INLINE void* allocate(i64 bytes) { return aligned_alloc(64, round_up(bytes + 1, 64)); }
INLINE void clear(f32* floats, i64 count) { __builtin_memset(floats, 0, count * sizeof(f32)); }
// Threads ignore the share that parallel_for gives them, and take tasks as they come free. Masks make tasks
// unequal, and a processor that is shared makes threads so.
INLINE i64 next_task(i64* taken) { return __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED); }

INLINE f32 largest(V x) { return ((V)fold_max(term_max(x)).low)[0]; }
INLINE f64 total(V x) { return fold_sum(widen(x)).low[0]; }
INLINE int any(Bits test) {
  i64 all = 0;
  UNROLLED for (int l = 0; l < LANES / 2; ++l) all |= ((Long)test)[l];
  return all != 0;
}

// The largest absolute value, or NaN if there is one. Without their signs, floats are ordered as their bits.
OUTLINE f32 magnitude(const f32* floats, i64 count) {
  Bits top = {0};
  for (i64 i = 0; i < count; i += LANES) {
    const Bits bits = (Bits)k_abs(load_f32(floats + i, least(count - i, LANES)));
    top = (Bits)pick(bits > top, (V)bits, (V)top);
  }
  return largest((V)top);
}

#if LANES == 16
#define ZIP(n)                                                                                         \
  n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, n + 22, \
      n + 7, n + 23
#elif LANES == 8
#define ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#else
#define ZIP(n) n, n + 4, n + 1, n + 5
#endif

// Of LANES rows and columns.
INLINE void transpose_square(f32* to, i64 to_stride, const f32* from, i64 from_stride) {
  V square[LANES];
  UNROLLED for (int i = 0; i < LANES; ++i) square[i] = AT(f32, from + i * from_stride);
  UNROLLED for (int round = 1; round < LANES; round *= 2) {
    V next[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; ++i) {
      next[2 * i] = SHUFFLE(square[i], square[i + LANES / 2], ZIP(0));
      next[2 * i + 1] = SHUFFLE(square[i], square[i + LANES / 2], ZIP(LANES / 2));
    }
    UNROLLED for (int i = 0; i < LANES; ++i) square[i] = next[i];
  }
  UNROLLED for (int i = 0; i < LANES; ++i) AT(f32, to + i * to_stride) = square[i];
}

// Each row has variables of its own, since GCC would keep an array in memory.
#if ROWS == 12
#define EACH_ROW(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11)
#elif ROWS == 6
#define EACH_ROW(f) f(0) f(1) f(2) f(3) f(4) f(5)
#else
#define EACH_ROW(f) f(0) f(1) f(2) f(3)
#endif
#define CLEAR_ROW(r) V low##r = {0}, high##r = {0};
#define MULTIPLY_ROW(r)                                          \
  low##r = multiply_add(splat(left[r * row_step]), low, low##r); \
  high##r = multiply_add(splat(left[r * row_step]), high, high##r);
#define ADD_ROW(r) low##r += AT(f32, to[r] + column), high##r += AT(f32, to[r] + column + LANES);
#define STORE_ROW(r) AT(f32, to[r] + column) = low##r, AT(f32, to[r] + column + LANES) = high##r;

// Multiplies ROWS rows on the left by a panel of `depth` rows of COLUMNS floats. The product replaces what
// the rows `to` hold from `column` on, or is added to that.
INLINE void multiply_tile(const f32* left, i64 row_step, i64 depth_step, const f32* panel, i64 panel_step,
                          i64 depth, f32* const* restrict to, i64 column, int adds) {
  EACH_ROW(CLEAR_ROW)
  _Pragma("GCC unroll 2") for (i64 k = 0; k < depth; ++k, panel += panel_step, left += depth_step) {
    const V low = AT(f32, panel), high = AT(f32, panel + LANES);
    EACH_ROW(MULTIPLY_ROW)
  }
  if (adds) {
    EACH_ROW(ADD_ROW)
  }
  EACH_ROW(STORE_ROW)
}
