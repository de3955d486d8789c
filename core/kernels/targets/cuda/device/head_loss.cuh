// What a head and its loss do with one tile of logits, between the products. A block takes one row. LOGITS
// and ADDED are dtypes, and the job's runtime/cuda/head_loss.py gives the tensors, of which some may be null.
constexpr int kThreads = 256, kLanes = 16 / sizeof(LOGITS::Bits);

enum { TILE, CLASSES, WEIGHTS, ROWS, ADDED_TILE, BY_ROW, BUFFERS };
enum {
  WIDTH,
  FIRST_CLASS,
  ALL_CLASSES,
  ROW_STRIDE,
  CLASS_STRIDE,
  NUMBERS
};  // The strides of TILE or ADDED_TILE.
typedef Launch<BUFFERS, NUMBERS, 1> HeadLaunch;

template <class D>
INLINE Vector<D, kLanes> load_classes(const typename D::Bits* row, i64 first, i64 stride, int lanes) {
  Vector<D, kLanes> vector;
  stride == 1 ? vector.load(row + first, lanes) : vector.load(row + first * stride, stride, lanes);
  return vector;
}

// BY_ROW goes on from tile to tile. ROWS has each row's place among the logits.
INLINE void add_tile(const HeadLaunch::Call& call) {
  struct Totals {
    f64 largest, exponentials, picked, weighted;
  };
  const i64 width = call.n[WIDTH], stride = call.n[CLASS_STRIDE];
  const i64 row = call.data[ROWS] ? ((const i64*)call.data[ROWS])[blockIdx.x] : blockIdx.x;
  const LOGITS::Bits* logits = in_global<LOGITS::Bits>(call.data[TILE]) + row * call.n[ROW_STRIDE];
  const f32* weights = (const f32*)call.data[WEIGHTS];
  Totals& totals = in_global<Totals>(call.data[BY_ROW])[blockIdx.x];

  f32 largest = (f32)totals.largest, exponentials = 0;
  f64 weighted = 0;
  for (i64 first = threadIdx.x * kLanes; first < width; first += kThreads * kLanes) {
    const int lanes = (int)least<i64>(width - first, kLanes);
    const auto vector = load_classes<LOGITS>(logits, first, stride, lanes);
    const f32 earlier = largest;
    UNROLLED for (int l = 0; l < kLanes; ++l) largest =
        l < lanes ? k_maximum(largest, vector.get(l)) : largest;
    exponentials *= expf(earlier - largest);
    UNROLLED for (int l = 0; l < kLanes; ++l) {
      if (l < lanes) exponentials += expf(vector.get(l) - largest);
      if (l < lanes && weights) weighted += (f64)vector.get(l) * weights[first + l];
    }
  }
  const f32 of_row = fold_row<Max<f32>, kThreads, kThreads>(largest);
  exponentials = fold_row<Sum<f32>, kThreads, kThreads>(exponentials * expf(largest - of_row));
  weighted = fold_row<Sum<f64>, kThreads, kThreads>(weighted);
  if (threadIdx.x > 0) return;
  totals.exponentials = totals.exponentials * expf((f32)totals.largest - of_row) + exponentials;
  totals.largest = of_row;
  totals.weighted += weighted;
  const i64 wanted = in_global<i64>(call.data[CLASSES])[blockIdx.x];
  check((u64)wanted < (u64)call.n[ALL_CLASSES]);
  const i64 place = wanted - call.n[FIRST_CLASS];
  if ((u64)place < (u64)width) totals.picked = LOGITS::decode(logits[place * stride]);
}

// Turns a dense tile into its gradient.
INLINE void differentiate_tile(const HeadLaunch::Call& call) {
  struct Slopes {
    f32 largest, factor, picked, spread;
  };
  const i64 width = call.n[WIDTH],
            place = in_global<i64>(call.data[CLASSES])[blockIdx.x] - call.n[FIRST_CLASS];
  LOGITS::Bits* logits = in_global<LOGITS::Bits>(call.data[TILE]) + blockIdx.x * width;
  const f32* weights = (const f32*)call.data[WEIGHTS];
  const ADDED::Bits* added = (const ADDED::Bits*)call.data[ADDED_TILE];
  const Slopes slopes = in_global<Slopes>(call.data[BY_ROW])[blockIdx.x];
  const bool has_loss = slopes.picked != 0 || slopes.spread != 0;

  for (i64 first = threadIdx.x * kLanes; first < width; first += kThreads * kLanes) {
    const int lanes = (int)least<i64>(width - first, kLanes);
    Vector<LOGITS, kLanes> vector, gradient;
    Vector<ADDED, kLanes> addend;
    if (has_loss) vector.load(logits + first, lanes);
    if (added)
      addend =
          load_classes<ADDED>(added + blockIdx.x * call.n[ROW_STRIDE], first, call.n[CLASS_STRIDE], lanes);
    UNROLLED for (int l = 0; l < kLanes; ++l) {
      f32 slope = has_loss ? expf(vector.get(l) - slopes.largest) * slopes.factor : 0;
      if (first + l == place) slope += slopes.picked;
      if (l < lanes && weights && has_loss) slope += slopes.spread * weights[first + l];
      gradient.set(l, slope + addend.get(l));
    }
    gradient.store(logits + first, lanes);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) kernel(const __grid_constant__ HeadLaunch launch) {
  launch.stage == 0 ? add_tile(launch.calls[0]) : differentiate_tile(launch.calls[0]);
}
