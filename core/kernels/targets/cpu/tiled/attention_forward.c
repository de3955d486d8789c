// RESULT = dropout(softmax(masks(QUERY KEY' scale))) VALUE. LOG_SUMS gets the log-sum-exp of each row.

// Turns a row of scores into weights that are yet to be divided by their sum, and gives that.
INLINE f64 weigh_row(const Attention* a, f32* scores, Row row, const Span* spans) {
  const f32 shift = shift_for(mask_row(a, scores, row, spans));
  const Draws draws = draws_for(a, row);
  V sums = {0};
  EACH_VECTOR (key, spans) {
    const V weights = exp_of_negative(AT(f32, scores + key) - shift);
    sums += weights;
    AT(f32, scores + key) = (V)((Bits)weights & is_kept(draws, key));
  }
  const f64 sum = total(sums);
  *ROW_OF(a, LOG_SUMS, row) = sum == 0 ? 0 : shift + __builtin_logf(sum);
  return sum;
}

typedef struct {
  f32 *values, *keys_by_feature, *queries, *results, *scores;
  Visibility visibility;
  f32 largest_key, largest_value;
} Scratch;

static void attend_block(const Attention* a, Scratch* s, Row row) {
  const i64 rows = least(a->queries - row.query, BLOCK);
  const Span* spans = s->visibility.spans;
  read_rows(a, s->queries, QUERY, row, rows, scale_of(a));
  find_spans(a, &s->visibility, s->scores, row, rows,
             bound_of_scores(a, s->queries, rows, s->largest_key, s->largest_value));
  multiply_by_keys(a, s->scores, s->queries, s->keys_by_feature, rows, a->features, spans);
  f32 factors[BLOCK];
  for (i64 r = 0; r < rows; ++r)
    factors[r] = inverse_of(
        weigh_row(a, s->scores + r * a->key_stride, (Row){row.batch, row.head, row.query + r}, spans));
  mix_keys(a, s->results, s->scores, s->values, rows, a->value_features, spans);
  for (i64 r = 0; r < rows; ++r)
    write_row(a, s->results + r * a->feature_stride, RESULT, (Row){row.batch, row.head, row.query + r},
              factors[r] * real(a->settings.dropout_scale));
}

// A task is so many of one head's queries.
#define TASK (8 * BLOCK)

static void attend(i64 first, i64 end, void* given) {
  Attention* a = given;
  const i64 of_block = BLOCK * a->feature_stride, of_head = parts(a->queries, TASK);
  Scratch s;
  f32 *memory = new_scratch(a, floats_by_key(a) + floats_by_feature(a) + 2 * of_block + BLOCK * a->key_stride,
                            &s.visibility),
      *rest = memory;
  if (!memory) return;
  s.values = take(&rest, floats_by_key(a)), s.keys_by_feature = take(&rest, floats_by_feature(a));
  s.queries = take(&rest, of_block), s.results = take(&rest, of_block),
  s.scores = take(&rest, BLOCK * a->key_stride);

  for (i64 task, held = -1; (task = next_task(&a->taken)) < a->tasks;) {
    Row row = {task / of_head / a->heads, task / of_head % a->heads, task % of_head * TASK};
    const Row shared = {row.batch, row.head / (a->heads / a->key_heads)};
    if (held != shared.batch * a->key_heads + shared.head) {
      held = shared.batch * a->key_heads + shared.head;
      read_rows(a, s.values, KEY, shared, a->keys, 1);  // Only on their way to being transposed.
      s.largest_key = magnitude(s.values, floats_by_key(a));
      transpose_keys(a, s.keys_by_feature, s.values, a->features);
      read_rows(a, s.values, VALUE, shared, a->keys, 1);
      s.largest_value = magnitude(s.values, floats_by_key(a));
    }
    for (const i64 last = least(row.query + TASK, a->queries); row.query < last; row.query += BLOCK)
      attend_block(a, &s, row);
  }
  free(memory);
}

int kernel(char* const* data, const i64* numbers, ParallelFor* parallel_for) {
  Attention a = describe(data, numbers);
  a.tasks = a.batches * a.heads * parts(a.queries, TASK);
  const int failed = parallel_for(0, a.tasks, 1, attend, &a);
  return failed | a.status;
}
