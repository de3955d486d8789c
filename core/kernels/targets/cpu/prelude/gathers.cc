// Loads at computed indices. An offset is negative once any index is out of range, and is then never read.
#include "core/kernels/targets/cpu/prelude/parts.h"

namespace graphkiln::kernels::cpu {

std::string_view GatherPrelude() {
  return R"c(
INLINE i64 locate(i64 offset, i64 index, i64 size, i64 stride) {
  return offset < 0 || index < 0 || index >= size ? -1 : offset + index * stride;
}
INLINE void report(int* fault) { if (fault) __atomic_store_n(fault, 2, __ATOMIC_RELAXED); }

/* An index that differs between lanes. */
typedef struct { Lanes index; i64 size, stride; } Axis;
#define USE_pluck(T, Value, Element) \
  INLINE Value pluck_##T(const T* p, i64 stride, i64 lanes, const Axis* axes, int count, Value fallback, int* fault) { \
    union { Value all; Element lane[LANES]; } r = {fallback}; \
    for (i64 l = 0; l < lanes; ++l) { \
      i64 at = l * stride; \
      for (int a = 0; a < count; ++a) at = locate(at, axes[a].index.lane[l], axes[a].size, axes[a].stride); \
      if (at < 0) report(fault); else r.lane[l] = get_##T(p + at); \
    } \
    return r.all; }

/* An index that counts the lanes from `first`. Those from `low` until just before `high` are in range. */
#define USE_window(T, Value, Element) \
  OUTLINE Value edge_##T(const T* p, i64 first, i64 stride, i64 low, i64 high, Value fallback) { \
    union { Value all; Element lane[LANES]; } r = {fallback}; \
    for (i64 l = low; l < high; ++l) r.lane[l] = get_##T(p + (first + l) * stride); \
    return r.all; } \
  INLINE Value window_##T(const T* p, i64 first, i64 size, i64 stride, i64 lanes, Value fallback) { \
    if (first >= size || first <= -lanes) return fallback; \
    if (stride == 1 && first >= 0 && first <= size - LANES) return load_##T(p + first, LANES); \
    return EDGE(p, edge_##T)(p, first, stride, most(-first, 0), least(size - first, lanes), fallback); }
#if LANES == 4
#define EDGE(p, otherwise) otherwise
#else
#define EDGE(p, otherwise) (stride == 1 ? _Generic(p, const f32*: masked, default: otherwise) : otherwise)
/* A masked load does not touch the lanes that it leaves out. */
static inline V masked(const f32* p, i64 first, i64 stride, i64 low, i64 high, V fallback) {
#if LANES == 16
  return __builtin_ia32_loadups512_mask(p + first, fallback, (1 << high) - (1 << low));
#else
  const Bits mask = (LANE >= (i32)low) & (LANE < (i32)high);
  return pick(mask, __builtin_ia32_maskloadps256((const V*)(p + first), mask), fallback);
#endif
}
#endif
)c";
}

}  // namespace graphkiln::kernels::cpu
