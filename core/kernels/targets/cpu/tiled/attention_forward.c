// RESULT = dropout(softmax(masks(QUERY KEY' scale))) VALUE. LOG_SUMS gets the log-sum-exp of each row.

// Turns a row of scores into weights that are yet to be divided by their sum, and gives that.
INLINE f64 weigh_row(const Attention* a, f32* scores, Row row, const Span* spans) {
  const f32 shift = shift_for(mask_row(a, scores, row, spans));
  const Draws draws = draws_for(a, row);
  V sums = {0};
  EACH_VECTOR(key, spans) {
    const V weights = exp_of_negative(AT(f32, scores + key) - shift);
    sums += weights;
    AT(f32, scores + key) = (V)((Bits)weights & is_kept(draws, key));
  }
  const f64 sum = total(sums);
  *ROW_OF(a, LOG_SUMS, row) = sum == 0 ? 0 : shift + __builtin_logf(sum);
  return sum;
}

// A task is one block of one head's queries.
static void attend(i64 first, i64 end, void* given) {
  Attention* a = given;
  const i64 of_block = BLOCK * a->feature_stride, blocks = parts(a->queries, BLOCK);
  f32 *scratch = new_scratch(a, floats_by_key(a) + floats_by_feature(a) + 2 * of_block + BLOCK * a->key_stride), *rest = scratch;
  if (!scratch) return;
  f32 *values = take(&rest, floats_by_key(a)), *keys = take(&rest, floats_by_feature(a));
  f32 *queries = take(&rest, of_block), *results = take(&rest, of_block), *scores = take(&rest, BLOCK * a->key_stride);
  Span* spans = (Span*)rest;

  f32 largest_key = 0, largest_value = 0;
  for (i64 task = first, held = -1; task < end; ++task) {
    const Row row = {task / blocks / a->heads, task / blocks % a->heads, task % blocks * BLOCK};
    const Row shared = {row.batch, row.head / (a->heads / a->key_heads)};
    if (held != shared.batch * a->key_heads + shared.head) {
      held = shared.batch * a->key_heads + shared.head;
      read_rows(a, values, KEY, shared, a->keys, 1);
      largest_key = magnitude(values, floats_by_key(a));
      transpose_keys(a, keys, values, a->features);
      read_rows(a, values, VALUE, shared, a->keys, 1);
      largest_value = magnitude(values, floats_by_key(a));
    }
    const i64 rows = least(a->queries - row.query, BLOCK);
    read_rows(a, queries, QUERY, row, rows, real(a->settings.scale));
    find_spans(a, spans, scores, row, rows, bound_of_scores(a, queries, rows, largest_key, largest_value));
    multiply_by_keys(a, scores, queries, keys, rows, a->features, spans);
    f32 factors[BLOCK];
    for (i64 r = 0; r < rows; ++r)
      factors[r] = inverse_of(weigh_row(a, scores + r * a->key_stride, (Row){row.batch, row.head, row.query + r}, spans));
    mix_keys(a, results, scores, values, rows, a->value_features, spans);
    for (i64 r = 0; r < rows; ++r)
      write_row(a, results + r * a->feature_stride, RESULT, (Row){row.batch, row.head, row.query + r}, factors[r] * real(a->settings.dropout_scale));
  }
  free(scratch);
}

int kernel(char* const* data, const i64* numbers, ParallelFor* parallel_for) {
  Attention a = describe(data, numbers);
  const int failed = parallel_for(0, a.batches * a.heads * parts(a.queries, BLOCK), 1, attend, &a);
  return failed | a.status;
}
