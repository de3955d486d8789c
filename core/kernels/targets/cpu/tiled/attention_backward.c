// From GRADIENT, that of attention's result, gives QUERY_GRADIENT, KEY_GRADIENT and VALUE_GRADIENT. It
// computes each row's weights again, and needs nothing that the forward kernel made.
//
// MASK_GRADIENT is that of the scores as they are after LEARNT_MASK masks. If it has one batch, it is the sum
// over all.

typedef struct {
  f32 *keys, *keys_by_feature, *values_by_feature, *of_keys, *of_values;
  f32 *queries, *gradients, *of_queries, *weights, *of_scores;
  Visibility visibility;
  f32 largest_key, largest_value;
} Scratch;

#ifdef MASK_GRADIENT
#define SUMS_BATCHES(a) ((a)->layouts[MASK_GRADIENT].size[0] == 1)
#else
#define SUMS_BATCHES(a) 0
#endif

INLINE void add_to_mask_gradient(const Attention* a, const f32* scores, Row row, const Span* spans) {
#ifdef MASK_GRADIENT
  if (SUMS_BATCHES(a)) row.batch = 0;
  f32* to = ROW_OF(a, MASK_GRADIENT, row);
  EACH_VECTOR (key, spans) {
    const i64 lanes = least(end - key, LANES);
    store_f32(to + key, lanes, load_f32(to + key, lanes) + AT(f32, scores + key));
  }
#endif
}

#define UNDO_MASK(n)                                                 \
  if (LEARNT_MASK == n) add_to_mask_gradient(a, scores, row, spans); \
  if (IS_BOOL(n)) REPLACE(n, 0)

// `weights` comes with a row of scores, and leaves with what the values were multiplied by. `scores` comes
// with the gradient of that, and leaves with the gradient of the scores.
OUTLINE void differentiate_row(const Attention* a, f32* restrict weights, f32* restrict scores, Row row,
                               const Span* spans) {
  const f32 shift = shift_for(mask_row(a, weights, row, spans));
  const Draws draws = draws_for(a, row);
  const Bits sign = (Bits)splat(-0.f);
  V sums = {0}, weighted = {0};
  EACH_VECTOR (key, spans) {
    const Bits kept = is_kept(draws, key);
    const V weight = exp_of_negative(AT(f32, weights + key) - shift),
            slope = AT(f32, scores + key) * truth(kept);
    sums += weight, weighted = multiply_add(weight, slope, weighted);
    AT(f32, weights + key) = (V)((Bits)weight | ~kept & sign);  // The sign remembers the draw.
    AT(f32, scores + key) = slope;
  }
  const f64 sum = total(sums);
  const f32 factor = inverse_of(sum) * real(a->settings.dropout_scale),
            mean = sum == 0 ? 0 : total(weighted) / sum;
  EACH_VECTOR (key, spans) {
    const V marked = AT(f32, weights + key), weight = k_abs(marked) * factor;
    AT(f32, scores + key) = weight * (AT(f32, scores + key) - mean);
    AT(f32, weights + key) = weight * truth((Bits)marked >= 0);
  }
#ifdef MASK3
  UNDO_MASK(3)
#endif
#ifdef MASK2
  UNDO_MASK(2)
#endif
#ifdef MASK1
  UNDO_MASK(1)
#endif
  if (LEARNT_MASK == 0) add_to_mask_gradient(a, scores, row, spans);
}

// to += weights' block, where `to` has a row for each key.
INLINE void mix_queries(const Attention* a, f32* to, const f32* weights, const f32* block, i64 rows,
                        i64 features, const Span* spans) {
  EACH_SPAN (span, spans)
    multiply(to + span->first * a->feature_stride, a->feature_stride, weights + span->first, 1, a->key_stride,
             block, a->feature_stride, span->end - span->first, features, rows, 1);
}

static void differentiate_block(const Attention* a, Scratch* s, Row row) {
  const Span* spans = s->visibility.spans;
  const i64 all = least(a->queries - row.query, BLOCK), stride = a->feature_stride;
  const f32 scale = scale_of(a);
  read_rows(a, s->queries, QUERY, row, all, scale);
  read_rows(a, s->gradients, GRADIENT, row, all, 1);
  const f32 bound = bound_of_scores(a, s->queries, all, s->largest_key,
                                    s->largest_value + magnitude(s->gradients, all * stride));
  i64 rows = all;
  // Padding comes last, and has no gradient.
  if (find_spans(a, &s->visibility, s->weights, row, all, bound))
    while (rows > 0 && magnitude(s->gradients + (rows - 1) * stride, stride) == 0) --rows;

  multiply_by_keys(a, s->weights, s->queries, s->keys_by_feature, rows, a->features, spans);
  multiply_by_keys(a, s->of_scores, s->gradients, s->values_by_feature, rows, a->value_features, spans);
  for (i64 r = 0; r < rows; ++r)
    differentiate_row(a, s->weights + r * a->key_stride, s->of_scores + r * a->key_stride,
                      (Row){row.batch, row.head, row.query + r}, spans);
  mix_queries(a, s->of_values, s->weights, s->gradients, rows, a->value_features, spans);
  mix_queries(a, s->of_keys, s->of_scores, s->queries, rows, a->features, spans);
  mix_keys(a, s->of_queries, s->of_scores, s->keys, rows, a->features, spans);
  clear(s->of_queries + rows * stride, (all - rows) * stride);
  for (i64 r = 0; r < all; ++r)
    write_row(a, s->of_queries + r * stride, QUERY_GRADIENT, (Row){row.batch, row.head, row.query + r},
              scale);
}

// For one head of keys and values, and all the heads of queries that share it.
static void differentiate_head(const Attention* a, Scratch* s, Row shared) {
  read_rows(a, s->keys, VALUE, shared, a->keys, 1);  // Only on their way to being transposed.
  s->largest_value = magnitude(s->keys, floats_by_key(a));
  transpose_keys(a, s->values_by_feature, s->keys, a->value_features);
  read_rows(a, s->keys, KEY, shared, a->keys, 1);
  s->largest_key = magnitude(s->keys, floats_by_key(a));
  transpose_keys(a, s->keys_by_feature, s->keys, a->features);
  clear(s->of_keys, floats_by_key(a));
  clear(s->of_values, floats_by_key(a));
  const i64 group = a->heads / a->key_heads;
  for (Row row = {shared.batch, shared.head * group}; row.head < (shared.head + 1) * group; ++row.head) {
    row.query = 0;
#ifdef MASK_GRADIENT
    if (!SUMS_BATCHES(a) || row.batch == 0) clear(ROW_OF(a, MASK_GRADIENT, row), a->queries * a->keys);
#endif
    for (; row.query < a->queries; row.query += BLOCK) differentiate_block(a, s, row);
  }
  for (; shared.query < a->keys; ++shared.query) {
    write_row(a, s->of_keys + shared.query * a->feature_stride, KEY_GRADIENT, shared, 1);
    write_row(a, s->of_values + shared.query * a->feature_stride, VALUE_GRADIENT, shared, 1);
  }
}

// A task is one head of keys in one batch, or in all batches where these add to the same gradient of a mask.
static void differentiate(i64 first, i64 end, void* given) {
  Attention* a = given;
  const i64 of_block = BLOCK * a->feature_stride, of_scores = BLOCK * a->key_stride;
  Scratch s;
  f32 *memory = new_scratch(a, 3 * floats_by_key(a) + 2 * floats_by_feature(a) + 3 * of_block + 2 * of_scores,
                            &s.visibility),
      *rest = memory;
  if (!memory) return;
  s.keys = take(&rest, floats_by_key(a)), s.of_keys = take(&rest, floats_by_key(a)),
  s.of_values = take(&rest, floats_by_key(a));
  s.keys_by_feature = take(&rest, floats_by_feature(a)),
  s.values_by_feature = take(&rest, floats_by_feature(a));
  s.weights = take(&rest, of_scores), s.of_scores = take(&rest, of_scores);
  s.queries = take(&rest, of_block), s.gradients = take(&rest, of_block),
  s.of_queries = take(&rest, of_block);
  for (i64 task; (task = next_task(&a->taken)) < a->tasks;) {
    const i64 batch = task / a->key_heads, last = SUMS_BATCHES(a) ? a->batches : batch + 1;
    for (Row shared = {batch, task % a->key_heads}; shared.batch < last; ++shared.batch)
      differentiate_head(a, &s, shared);
  }
  free(memory);
}

int kernel(char* const* data, const i64* numbers, ParallelFor* parallel_for) {
  Attention a = describe(data, numbers);
  a.tasks = (SUMS_BATCHES(&a) ? 1 : a.batches) * a.key_heads;
  const int failed = parallel_for(0, a.tasks, 1, differentiate, &a);
  return failed | a.status;
}
