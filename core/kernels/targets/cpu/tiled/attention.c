// What attention's forward and backward kernels share. They take BLOCK queries at a time through all the keys
// that those can see, so a thread holds that many rows of scores, and all arithmetic is in f32.
//
// Tensors are [batch, head, position, feature]. Neighbouring heads of QUERY may share one head of KEY and
// VALUE. MASK1 to MASK3 change the scores in turn: floats are added, and a mask of bools replaces them by a
// number.

#define BLOCK 48
// Further below its row's largest, a score's weight is too small for a normal float, and is taken as 0.
#define NEGLIGIBLE -87.3f

typedef struct {
  i64 scale;  // The bits of a float, as are the other factors and replacements. -1 asks for the usual one.
  i64 dropout_scale, dropout_threshold;
  struct {
    i64 replaces_where, replacement;
  } masks[3];
} Settings;

typedef struct {
  char* const* data;
  const Layout* layouts;
  Settings settings;
  i64 batches, heads, key_heads, queries, keys, features, value_features;
  i64 feature_stride, key_stride;  // Of rows in a thread's own memory.
  i64 tasks, taken;
  int status;
} Attention;

// A place among the scores.
typedef struct {
  i64 batch, head, query;
} Row;

// The keys that a block of queries can see are a list of these, which ends with an empty one.
typedef struct {
  i64 first, end;
} Span;
#define EACH_SPAN(span, spans) for (const Span* span = spans; span->first < span->end; ++span)
#define EACH_VECTOR(key, spans) \
  EACH_SPAN (span, spans)       \
    for (i64 key = span->first, end = span->end; key < end; key += LANES)

// An odd number of cache lines, so that rows fall into different sets. A tile may read past the last element.
INLINE i64 stride_for(i64 count) { return (round_up(count, COLUMNS) / 16 + 1 | 1) * 16; }

static Attention describe(char* const* data, const i64* numbers) {
  const Layout* layouts = (const Layout*)numbers;
  const i64 *query = layouts[QUERY].size, *value = layouts[VALUE].size;
  return (Attention){data,
                     layouts,
                     *(const Settings*)(layouts + TENSORS),
                     query[0],
                     query[1],
                     value[1],
                     query[2],
                     value[2],
                     query[3],
                     value[3],
                     stride_for(most(query[3], value[3])),
                     stride_for(value[2])};
}

INLINE f32 scale_of(const Attention* a) {
  return a->settings.scale < 0 ? 1 / __builtin_sqrt(a->features) : real(a->settings.scale);
}

INLINE i64 offset_of(const Layout* layout, Row row) {
  return row.batch * layout->stride[0] + row.head * layout->stride[1] + row.query * layout->stride[2];
}
#define ROW_OF(a, NAME, row) ((NAME##_TYPE*)(a)->data[NAME] + offset_of((a)->layouts + NAME, row))
#define READ(T, from, stride, lanes) \
  (stride == 1 ? OF_TYPE(load, T)(from, lanes) : OF_TYPE(gather, T)(from, stride, lanes))

// The result, the queries, the keys, the values and their gradients all have one type.
typedef QUERY_TYPE Element;

OUTLINE void read_rows(const Attention* a, f32* to, int tensor, Row row, i64 count, f32 factor) {
  const Layout layout = a->layouts[tensor];
  const Element* from = (const Element*)a->data[tensor] + offset_of(&layout, row);
  for (; count-- > 0; from += layout.stride[2], to += a->feature_stride) {
    i64 i = 0;
    for (; i < layout.size[3]; i += LANES) {
      __builtin_prefetch(from + 4 * layout.stride[2] + i);
      AT(f32, to + i) =
          READ(QUERY_TYPE, from + i * layout.stride[3], layout.stride[3], least(layout.size[3] - i, LANES)) *
          factor;
    }
    for (; i < a->feature_stride; i += LANES) AT(f32, to + i) = splat(0);
  }
}

OUTLINE void write_row(const Attention* a, const f32* from, int tensor, Row row, f32 factor) {
  const i64 count = a->layouts[tensor].size[3];
  Element* to = (Element*)a->data[tensor] + offset_of(a->layouts + tensor, row);
  for (i64 i = 0; i < count; i += LANES)
    OF_TYPE(store, QUERY_TYPE)(to + i, least(count - i, LANES),
                               OF_TYPE(k_copy, QUERY_TYPE)(AT(f32, from + i) * factor));
}

// From a row for each key to a row for each feature.
OUTLINE void transpose_keys(const Attention* a, f32* to, const f32* from, i64 features) {
  for (i64 key = 0; key < a->keys; key += LANES)
    for (i64 i = 0; i < features; i += LANES)
      transpose_square(to + i * a->key_stride + key, a->key_stride, from + key * a->feature_stride + i,
                       a->feature_stride);
}

// Columns go by whole tiles, so the rows of `to` and `right` have room for that.
OUTLINE void multiply(f32* to, i64 to_step, const f32* left, i64 row_step, i64 depth_step, const f32* right,
                      i64 right_step, i64 rows, i64 columns, i64 depth, int adds) {
  f32 spare[COLUMNS] = {0};
  for (i64 column = 0; column < columns; column += COLUMNS) {
    for (i64 row = 0; row < rows; row += ROWS) {
      f32* tile[ROWS];
      UNROLLED for (int r = 0; r < ROWS; ++r) tile[r] =
          row + r < rows ? to + (row + r) * to_step + column : spare;
      multiply_tile(left + row * row_step, row_step, depth_step, right + column, right_step, depth, tile, 0,
                    adds);
    }
  }
}

// to = left keys', where `keys` has a row for each feature.
INLINE void multiply_by_keys(const Attention* a, f32* to, const f32* left, const f32* keys, i64 rows,
                             i64 features, const Span* spans) {
  EACH_SPAN (span, spans)
    multiply(to + span->first, a->key_stride, left, a->feature_stride, 1, keys + span->first, a->key_stride,
             rows, span->end - span->first, features, 0);
}

// to = weights values, where `values` has a row for each key. Short sums round less.
INLINE void mix_keys(const Attention* a, f32* to, const f32* weights, const f32* values, i64 rows,
                     i64 features, const Span* spans) {
  clear(to, rows * a->feature_stride);
  EACH_SPAN (span, spans) {
    for (i64 key = span->first, end; key < span->end; key = end) {
      end = least(round_up(key + 1, 256), span->end);
      multiply(to, a->feature_stride, weights + key, a->key_stride, 1, values + key * a->feature_stride,
               a->feature_stride, rows, features, end - key, 1);
    }
  }
}

#define IS_BOOL(n) (sizeof(MASK##n##_TYPE) == 1)
// Does `statement` for each vector `x` of a row, which it may change, and the `mask` for that. These macros
// stand where `a`, `scores`, `row` and `spans` are as in mask_row.
#define WITH_MASK(n, statement)                                                                            \
  {                                                                                                        \
    const MASK##n##_TYPE* from = (MASK##n##_TYPE*)a->data[MASK##n] + offset_of(a->layouts + MASK##n, row); \
    const i64 stride = a->layouts[MASK##n].stride[3];                                                      \
    EACH_VECTOR (key, spans) {                                                                             \
      const V mask = READ(MASK##n##_TYPE, from + key * stride, stride, least(end - key, LANES));           \
      V x = AT(f32, scores + key);                                                                         \
      statement;                                                                                           \
      AT(f32, scores + key) = x;                                                                           \
    }                                                                                                      \
  }
#define REPLACE(n, replacement)                                                              \
  {                                                                                          \
    const V where = splat(a->settings.masks[n - 1].replaces_where), by = splat(replacement); \
    WITH_MASK(n, x = pick(mask == where, by, x))                                             \
  }
#define APPLY_MASK(n)                                      \
  if (IS_BOOL(n))                                          \
    REPLACE(n, real(a->settings.masks[n - 1].replacement)) \
  else                                                     \
    WITH_MASK(n, x += mask)

// Applies the masks to a row of scores, and gives its largest. That passes over a NaN.
OUTLINE f32 mask_row(const Attention* a, f32* restrict scores, Row row, const Span* spans) {
#ifdef MASK1
  APPLY_MASK(1)
#endif
#ifdef MASK2
  APPLY_MASK(2)
#endif
#ifdef MASK3
  APPLY_MASK(3)
#endif
  const i64 seen = IS_CAUSAL ? least(row.query + 1, a->keys) : a->keys;
  V top = splat(-INFINITY), other = top;
  EACH_VECTOR (key, spans) {
    if (key + LANES > seen) AT(f32, scores + key) = keep(AT(f32, scores + key), seen - key, -INFINITY);
    const V x = AT(f32, scores + key), earlier = top;
    top = other, other = pick(x > earlier, x, earlier);  // Two chains hide the latency.
  }
  return largest(k_maximum(top, other));
}

// What a thread has found out about the masks. Heads mostly share those, so it is kept for each block of
// queries.
typedef struct {
  struct Survey {
    i64 offsets[3];  // Of the masks' rows.
    f32 bound;       // 0 before the first.
    int is_finite;
  }* surveys;
  unsigned char* live_tiles;
  Span* spans;
} Visibility;

// Marks the tiles of keys in which a row of the block could have any weight, if no score exceeds `bound`
// before it is masked. Masks keep the order of scores, so it is enough to put the two extremes through them.
// Gives 0 if a row has NaN, infinity or no finite score.
static int survey_masks(const Attention* a, unsigned char* live_tiles, f32* scratch, Row row, i64 rows,
                        f32 bound) {
  const Span all[] = {{0, a->keys}, {0}};
  f32 *scores = scratch, *is_live = scratch + a->key_stride;
  clear(is_live, a->key_stride);
  for (; rows-- > 0; ++row.query) {
    EACH_VECTOR (key, all) AT(f32, scores + key) = splat(-bound);
    const f32 floor = mask_row(a, scores, row, all);
    EACH_VECTOR (key, all) AT(f32, scores + key) = splat(bound);
    if (!(mask_row(a, scores, row, all) - floor < INFINITY)) return 0;
    Bits has_nan = {0};
    EACH_VECTOR (key, all) {
      const V x = AT(f32, scores + key) - floor;
      has_nan |= x != x;
      AT(i32, is_live + key) |= x >= NEGLIGIBLE;
    }
    if (any(has_nan)) return 0;
  }
  for (i64 key = 0; key < a->keys; key += COLUMNS)
    live_tiles[key / COLUMNS] = any(AT(i32, is_live + key) | AT(i32, is_live + key + LANES));
  return 1;
}

// Where a number is not finite, every key counts, so that NaN spreads as it would through whole matrices.
// Then this gives 0. Bounds go by powers of 16, so that heads share surveys, and yet no result depends on an
// earlier one.
OUTLINE int find_spans(const Attention* a, Visibility* v, f32* scratch, Row row, i64 rows, f32 bound) {
  v->spans[0] = (Span){0, a->keys}, v->spans[1] = (Span){0};
  if (!(bound < INFINITY)) return 0;
#ifndef MASK1
  if (IS_CAUSAL) v->spans->end = least(row.query + rows, a->keys);
#else
  struct Survey wanted = {.bound = 256}, *known = v->surveys + row.query / BLOCK;
  while (wanted.bound < bound) wanted.bound *= 16;
  unsigned char* live_tiles = v->live_tiles + row.query / BLOCK * parts(a->keys, COLUMNS);
  for (int mask = 0; mask < MASKS; ++mask) wanted.offsets[mask] = offset_of(a->layouts + MASK1 + mask, row);
  if (known->bound != wanted.bound ||
      __builtin_memcmp(known->offsets, wanted.offsets, sizeof wanted.offsets)) {
    wanted.is_finite = survey_masks(a, live_tiles, scratch, row, rows, wanted.bound);
    *known = wanted;
  }
  if (!known->is_finite) return 0;
  Span* next = v->spans;
  for (i64 key = 0; key < a->keys; key += COLUMNS) {
    if (!live_tiles[key / COLUMNS]) continue;
    if (next == v->spans || next[-1].end < key) next++->first = key;
    next[-1].end = least(key + COLUMNS, a->keys);
  }
  *next = (Span){0};
#endif
  return 1;
}

// With room for rounding. It is NaN unless `others` is finite too.
INLINE f32 bound_of_scores(const Attention* a, const f32* queries, i64 rows, f32 largest_key, f32 others) {
  return 2 * a->features * magnitude(queries, rows * a->feature_stride) * largest_key + 0 * others;
}

// exp(x) for x <= 0, within one unit in the last place: 2^n times a polynomial in x - n log(2).
INLINE V exp_of_negative(V x) {
  const V shifted = multiply_add(x, splat(0x1.715476p0f), splat(0x1.8000fep23f)),
          n = shifted - 0x1.8000fep23f;
  const V r = multiply_add(n, splat(0x1.bd0106p-13f), multiply_add(n, splat(-0x1.63p-1f), x));
  const V square = r * r, low = multiply_add(r, splat(1 / 6.f), splat(.5f));
  const V middle = multiply_add(r, splat(1 / 120.f), splat(1 / 24.f)),
          high = multiply_add(r, splat(1 / 5040.f), splat(1 / 720.f));
  const V sum =
      1 + multiply_add(square * square, multiply_add(square, high, middle), multiply_add(square, low, r));
  return (V)(~(x < NEGLIGIBLE) & (Bits)(sum * (V)((Unsigned)shifted << 23)));
}

// What is taken from a row's scores. Where all are -inf, softmax gives NaN, and PyTorch's own attention
// zeros.
INLINE f32 shift_for(f32 largest_score) { return IS_SAFE && largest_score == -INFINITY ? 0 : largest_score; }
INLINE f32 inverse_of(f64 sum) { return sum == 0 ? 0 : 1 / sum; }

// Dropout's mask is that of a kernel which counts through the whole matrix of scores.
typedef struct {
  u64 seed, counter;
  i32 threshold;
} Draws;

INLINE Draws draws_for(const Attention* a, Row row) {
#ifdef SEED
  return (Draws){*(u64*)a->data[SEED], ((row.batch * a->heads + row.head) * a->queries + row.query) * a->keys,
                 a->settings.dropout_threshold};
#endif
  return (Draws){0};
}

INLINE Bits is_kept(Draws draws, i64 key) {
#ifdef SEED
  const Unsigned zero = {0}, low = (unsigned)(draws.counter + key) + (Unsigned)LANE;
  const Unsigned high = (unsigned)(draws.counter + key >> 32) - (Unsigned)(low < (Unsigned)LANE);
  return random_bits(zero + (unsigned)draws.seed, zero + (unsigned)(draws.seed >> 32), low, high) <
         draws.threshold;
#endif
  return ~(Bits){0};
}

// The parts of a thread's memory that have a row for each key, and for each feature.
INLINE i64 floats_by_key(const Attention* a) { return round_up(a->keys, COLUMNS) * a->feature_stride; }
INLINE i64 floats_by_feature(const Attention* a) { return a->feature_stride * a->key_stride; }
INLINE f32* take(f32** memory, i64 floats) { return (*memory += floats) - floats; }

// So many floats, and after them what `v` points to.
static f32* new_scratch(Attention* a, i64 floats, Visibility* v) {
  const i64 tiles = parts(a->keys, COLUMNS), blocks = MASKS ? parts(a->queries, BLOCK) : 0;
  const i64 bytes = floats * sizeof(f32) + (tiles + 2) * sizeof(Span) + blocks * (sizeof *v->surveys + tiles);
  f32* memory = allocate(bytes);
  if (!memory) return a->status = NO_MEMORY, memory;
  __builtin_memset(memory, 0, bytes);  // Tiles read past the ends of rows, where a subnormal would be slow.
  v->spans = (Span*)(memory + floats);
  v->surveys = (struct Survey*)(v->spans + tiles + 2);
  v->live_tiles = (unsigned char*)(v->surveys + blocks);
  return memory;
}
