// Reductions among a block's threads. Sizes alone decide the order of their terms, so each run gives the same
// bits. Every thread of a block has to make each call.

template <class T>
struct Sum {
  typedef T Value;
  static INLINE T neutral() { return 0; }
  static INLINE T join(T a, T b) { return a + b; }
};
template <>
INLINE i64 Sum<i64>::join(i64 a, i64 b) {
  return k_add(a, b);
}

INLINE f32 highest(f32) { return __uint_as_float(0x7f800000); }
INLINE i64 highest(i64) { return 0x7fffffffffffffff; }
template <class T>
struct Max {
  typedef T Value;
  static INLINE T neutral() { return -highest(T()) - 1; }
  static INLINE T join(T a, T b) { return k_maximum(a, b); }
};
template <class T>
struct Min {
  typedef T Value;
  static INLINE T neutral() { return highest(T()); }
  static INLINE T join(T a, T b) { return k_minimum(a, b); }
};

// Over each run of kRow neighbouring threads, which all get the result.
template <class R, int kRow, int kThreads>
INLINE typename R::Value fold_row(typename R::Value a) {
  UNROLLED for (int distance = (kRow < 32 ? kRow : 32) / 2; distance > 0; distance /= 2) {
    a = R::join(a, __shfl_xor_sync(0xffffffff, a, distance));
  }
  if constexpr (kRow > 32) {
    __shared__ typename R::Value of_warp[kThreads / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = a;
    __syncthreads();
    a = R::neutral();
    UNROLLED for (int warp = 0; warp < kRow / 32; ++warp) {
      a = R::join(a, of_warp[threadIdx.x / kRow * (kRow / 32) + warp]);
    }
    __syncthreads();
  }
  return a;
}

// Over the threads that have one place in such runs. Those of the first run get the result.
template <class R, int kRow, int kThreads>
INLINE typename R::Value fold_column(typename R::Value a) {
  if constexpr (kRow < kThreads) {
    __shared__ typename R::Value of_thread[kThreads];
    of_thread[threadIdx.x] = a;
    __syncthreads();
    if (threadIdx.x < kRow) {
      for (int run = 1; run < kThreads / kRow; ++run) a = R::join(a, of_thread[run * kRow + threadIdx.x]);
    }
    __syncthreads();
  }
  return a;
}

// Of what an earlier stage left: every `step`th of `count` partial results, which lie `stride` apart.
template <class R, class Partial>
INLINE typename R::Value join_partials(const Partial* partials, i64 stride, int first, int step, i64 count) {
  typename R::Value a = R::neutral();
  _Pragma("unroll 8") for (i64 at = first; at < count; at += step) a = R::join(a, partials[at * stride]);
  return a;
}

// In one pass and double precision, which is good while the mean is within some 100,000 deviations of 0.
INLINE f64 variance(f64 count, f64 sum, f64 squares) {
  const f64 share = 1 / count, mean = sum * share, rest = squares * share - mean * mean;
  return rest < 0 ? 0 : rest;
}
