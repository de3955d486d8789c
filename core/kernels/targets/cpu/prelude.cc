#include "core/kernels/targets/cpu/prelude.h"

#include <fmt/format.h>

#include "core/kernels/targets/cpu/prelude/parts.h"

namespace graphkiln::kernels::cpu {

// It includes no header: immintrin.h alone would take longer to read than a kernel takes to compile.
std::string PreludeFor(int lanes) {
  const std::string settings = fmt::format("#define LANES {}\n#define MOST_CHUNKS {}\n#define LEAST_ROWS {}",
                                           lanes, kMostChunks, kLeastRowsInChunk);
  return settings + R"c(
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline, unused))
#define VECTOR(T, count) T __attribute__((vector_size(sizeof(T) * (count))))
typedef long long i64;
typedef int i32;
typedef float f32;
typedef double f64;
typedef unsigned short bf16;
typedef unsigned char boolean;
typedef VECTOR(f32, LANES) V; /* Any value but an integer: a narrow float is rounded, and a bool is 0 or 1. */
typedef VECTOR(i32, LANES) Bits;
typedef VECTOR(unsigned, LANES) Unsigned;
typedef VECTOR(f64, LANES / 2) Half;
typedef struct { Half low, high; } Wide;

/* The lower half's lanes, each with these bits flipped. */
#if LANES == 16
#define FLIPPED(b) 0 ^ (b), 1 ^ (b), 2 ^ (b), 3 ^ (b), 4 ^ (b), 5 ^ (b), 6 ^ (b), 7 ^ (b)
#define LIBMVEC(arguments, name) _ZGVeN16##arguments##_##name##f
#elif LANES == 8
#define FLIPPED(b) 0 ^ (b), 1 ^ (b), 2 ^ (b), 3 ^ (b)
#define LIBMVEC(arguments, name) _ZGVdN8##arguments##_##name##f
#else
#define FLIPPED(b) 0 ^ (b), 1 ^ (b)
#endif
#define LOW FLIPPED(0)
#define HIGH FLIPPED(LANES / 2)
#define LANE ((Bits){LOW, HIGH})
#if __has_builtin(__builtin_shufflevector)
#define SHUFFLE __builtin_shufflevector
#define HALVES(Pair, all) (Pair){SHUFFLE(all, all, LOW), SHUFFLE(all, all, HIGH)}
#define JOINED(T, low, high) SHUFFLE(low, high, LOW, HIGH)
#else /* GCC 11's shuffle keeps the number of lanes. */
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (typeof(_Generic((a)[0], f64: (VECTOR(i64, LANES / 2)){0}, default: LANE))){__VA_ARGS__})
#define HALVES(Pair, all) (union { typeof(all) whole; Pair pair; }){all}.pair
#define JOINED(T, low, high) (union { VECTOR(T, LANES / 2) halves[2]; VECTOR(T, LANES) whole; }){{low, high}}.whole
#endif

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 parts(i64 whole, i64 part) { return (whole + part - 1) / part; }
INLINE V splat(f32 x) { return x - (V){0}; }
INLINE V pick(Bits test, V a, V b) { return (V)((test & (Bits)a) | (~test & (Bits)b)); }
INLINE V truth(Bits test) { return (V)(test & (Bits)splat(1)); }
INLINE V keep(V x, i64 lanes, f32 otherwise) { return pick(LANE < (i32)lanes, x, splat(otherwise)); }

/* Elementwise primitives. */
INLINE V k_add(V a, V b) { return a + b; }
INLINE V k_sub(V a, V b) { return a - b; }
INLINE V k_mul(V a, V b) { return a * b; }
INLINE V k_div(V a, V b) { return a / b; }
INLINE V k_neg(V a) { return -a; }
INLINE V k_abs(V a) { return (V)((Bits)a & 0x7fffffff); }
INLINE V k_maximum(V a, V b) { return pick(b != b, b, pick(a < b, b, a)); }
INLINE V k_minimum(V a, V b) { return pick(b != b, b, pick(b < a, b, a)); }
INLINE V k_less(V a, V b) { return truth(a < b); }
INLINE V k_less_equal(V a, V b) { return truth(a <= b); }
INLINE V k_equal(V a, V b) { return truth(a == b); }
INLINE V k_where(V test, V a, V b) { return pick(test != 0, a, b); }
INLINE V k_copy_f32(V a) { return a; }
INLINE V k_copy_boolean(V a) { return truth(a != 0); }
INLINE V k_copy_bf16(V a) {
  const Unsigned bits = (Unsigned)a;
  return pick(a != a, splat(__builtin_nanf("")), (V)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000));
}

/* Memory. `lanes` is from 1 to LANES. */
#define GET(T) INLINE f32 get_##T(const T* p) { return (f32)*p; }
GET(f32) GET(f64)
INLINE f32 get_boolean(const boolean* p) { return *p != 0; } /* Any byte but 0 is true. */
INLINE f32 get_bf16(const bf16* p) { return (union { unsigned bits; f32 x; }){(unsigned)*p << 16}.x; }
INLINE void put_f32(f32* p, f32 x) { *p = x; }
INLINE void put_boolean(boolean* p, f32 x) { *p = x != 0; }
INLINE void put_bf16(bf16* p, f32 x) { *p = (union { f32 x; unsigned bits; }){x}.bits >> 16; }
#define GATHER(T) OUTLINE V gather_##T(const T* p, i64 stride, i64 lanes) { \
  V r = {0}; for (i64 l = 0; l < lanes; ++l) r[l] = get_##T(p + l * stride); return r; }
#define SCATTER(T) OUTLINE void scatter_##T(T* p, i64 stride, i64 lanes, V x) { \
  for (i64 l = 0; l < lanes; ++l) put_##T(p + l * stride, x[l]); }
GATHER(f32) GATHER(f64) GATHER(boolean) GATHER(bf16)
SCATTER(f32) SCATTER(boolean) SCATTER(bf16)
#define AT(T, p) (((struct __attribute__((packed, may_alias)) { VECTOR(T, LANES) x; }*)(p))->x)
#define CONVERT(x, T) __builtin_convertvector(x, VECTOR(T, LANES))
#define LOAD(T, whole) INLINE V load_##T(const T* p, i64 lanes) { \
  return __builtin_expect(lanes == LANES, 1) ? (V)(whole) : gather_##T(p, 1, lanes); }
#define STORE(T, whole) INLINE void store_##T(T* p, i64 lanes, V x) { \
  if (__builtin_expect(lanes == LANES, 1)) AT(T, p) = whole; else scatter_##T(p, 1, lanes, x); }
LOAD(f64, CONVERT(AT(f64, p), f32))
LOAD(boolean, truth(CONVERT(CONVERT(AT(boolean, p), bf16), i32) != 0)) LOAD(bf16, (V)(CONVERT(AT(bf16, p), unsigned) << 16))
STORE(boolean, CONVERT(CONVERT((x != 0) & 1, bf16), boolean)) STORE(bf16, CONVERT((Unsigned)x >> 16, bf16))
#if LANES == 16
/* Only a row's end is masked: on Zen 5, masked accesses stream from memory at under half the speed. */
INLINE V load_f32(const f32* p, i64 lanes) {
  return __builtin_expect(lanes == LANES, 1) ? AT(f32, p) : __builtin_ia32_loadups512_mask(p, (V){0}, (1 << lanes) - 1);
}
INLINE void store_f32(f32* p, i64 lanes, V x) {
  if (__builtin_expect(lanes == LANES, 1)) AT(f32, p) = x; else __builtin_ia32_storeups512_mask(p, x, (1 << lanes) - 1);
}
#else
LOAD(f32, AT(f32, p)) STORE(f32, x)
#endif
INLINE V positions(i64 first, i64 stride) { return CONVERT((i32)first + LANE * (i32)stride, f32); }

/* Reductions. Sums are in double precision, so a variance in one pass is good while the mean is within
   some 100,000 deviations of 0. */
INLINE Wide widen(V x) {
  const VECTOR(f64, LANES) all = CONVERT(x, f64);
  return HALVES(Wide, all);
}
INLINE V narrow(Half low, Half high) {
  typedef VECTOR(f32, LANES / 2) Part;
  return JOINED(f32, __builtin_convertvector(low, Part), __builtin_convertvector(high, Part));
}
INLINE Wide join_sum(Wide a, Wide b) { return (Wide){a.low + b.low, a.high + b.high}; }
INLINE Wide join_max(Wide a, Wide b) { return (Wide){(Half)k_maximum((V)a.low, (V)b.low)}; }
INLINE Wide join_min(Wide a, Wide b) { return (Wide){(Half)k_minimum((V)a.low, (V)b.low)}; }
INLINE Wide term_sum(V x) { return widen(x); }
INLINE Wide term_squares(V x) { const Wide w = widen(x); return (Wide){w.low * w.low, w.high * w.high}; }
INLINE Wide term_max(V x) { return (Wide){(Half)x}; }
INLINE Wide fold_sum(Wide a) {
  Half all = a.low + a.high;
  all += SHUFFLE(all, all, FLIPPED(1));
  if (LANES > 4) all += SHUFFLE(all, all, FLIPPED(2 % (LANES / 2)));
  if (LANES > 8) all += SHUFFLE(all, all, FLIPPED(4 % (LANES / 2)));
  return (Wide){all, all};
}
#define MEET(f, b) x = f(x, SHUFFLE(x, x, FLIPPED(b % LANES), FLIPPED(b % LANES ^ LANES / 2)));
#define FOLD(name, f) INLINE Wide fold_##name(Wide a) { \
  V x = (V)a.low; MEET(f, 1) MEET(f, 2) MEET(f, 4) MEET(f, 8) return term_max(x); }
FOLD(max, k_maximum) FOLD(min, k_minimum)
#define join_squares join_sum
#define fold_squares fold_sum
#define term_min term_max
#define NEUTRAL_sum 0.f
#define NEUTRAL_squares 0.f
#define NEUTRAL_max -__builtin_inff()
#define NEUTRAL_min __builtin_inff()
INLINE V k_sum(f64 count, Wide a) { return narrow(a.low, a.high); }
INLINE V k_mean(f64 count, Wide a) { return narrow(a.low * (1 / count), a.high * (1 / count)); }
INLINE V k_max(f64 count, Wide a) { return (V)a.low; }
INLINE V k_min(f64 count, Wide a) { return (V)a.low; }
INLINE Half variance(f64 count, Half sum, Half squares) {
  const Half mean = sum * (1 / count), rest = squares * (1 / count) - mean * mean;
  return (Half)((Bits)rest & ~(Bits)(rest < 0));
}
INLINE Half root(Half a) { for (int l = 0; l < LANES / 2; ++l) a[l] = __builtin_sqrt(a[l]); return a; }
INLINE V k_variance(f64 count, Wide a, Wide squares) {
  return narrow(variance(count, a.low, squares.low), variance(count, a.high, squares.high));
}
INLINE V k_deviation(f64 count, Wide a, Wide squares) {
  return narrow(root(variance(count, a.low, squares.low)), root(variance(count, a.high, squares.high)));
}

/* A task is one batch, one chunk of its rows, and one tile of their width. Sizes alone decide these, so results do
   not depend on the number of threads. */
typedef void Work(i64 first, i64 end, void* job);
typedef int ParallelFor(i64 first, i64 end, i64 grain, Work* work, void* job);
typedef struct {
  char* const* data;
  const i64* n;
  i64 batches, rows, width, depth; /* A row is `depth` runs of `width` elements. */
  i64 chunk, chunks, tile, tiles, vectors;
  Wide* partial; /* By task, accumulator and vector. */
  int* fault; /* Set by a gather whose index is out of range. */
} Job;
void* aligned_alloc(unsigned long, unsigned long);
void free(void*);

/* Each chunk has accumulators of its own. So there are 8 tasks, and more only where they still get 256 rows. */
INLINE i64 chunk_for_columns(i64 rows, i64 groups) {
  return most(most(least(parts(rows, parts(8, groups)), 256), LEAST_ROWS), parts(rows, parts(MOST_CHUNKS, groups)));
}

INLINE int run(Job job, int whole_rows, i64 accumulators, Work* work, Work* finish, ParallelFor* parallel_for) {
  job.tile = most(whole_rows ? job.width : least(job.width, 4096), 1);
  job.tiles = most(parts(job.width, job.tile), 1);
  job.vectors = parts(job.tile, LANES);
  const i64 row = job.tile * most(job.depth, 1), groups = job.batches * job.tiles;
  job.chunk = parts(16384, row);
  if (accumulators) job.chunk = most(job.chunk, chunk_for_columns(job.rows, most(groups, 1)));
  job.chunks = most(parts(job.rows, job.chunk), 1);
  if (groups == 0) return 0;
  if (accumulators && !(job.partial = aligned_alloc(sizeof(Wide), groups * job.chunks * accumulators * job.vectors * sizeof(Wide))))
    return 1;
  int failed = parallel_for(0, groups * job.chunks, parts(32768, most(least(job.chunk, job.rows), 1) * row), work, &job);
  if (!accumulators) return failed;
  failed |= parallel_for(0, groups, parts(32768, job.chunks * job.tile), finish, &job);
  free(job.partial);
  return failed;
}
)c" + std::string(MathsPrelude()) +
         std::string(HalfPrelude()) + std::string(IntegerPrelude()) + std::string(GatherPrelude()) +
         std::string(RandomPrelude());
}

}  // namespace graphkiln::kernels::cpu
