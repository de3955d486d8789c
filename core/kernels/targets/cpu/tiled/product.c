// RESULT = LEFT RIGHT + BIAS, in f32. Each operand lies by rows or by columns.
//
// The gradient of a padded token, or of one whose label is ignored, is a row of zeros, and no work goes into
// those. Results are still what IEEE arithmetic gives, but for the order of sums and the sign of a zero.

// A block of the right operand stays in the outer caches while all rows pass it, and a tile's rows in the
// first.
#define DEPTH 384
#define WIDTH (LANES == 16 ? 384 : 768)
#define HEIGHT 48
// These strides keep neighbouring panels and rows out of each other's cache sets.
#define PANEL ((DEPTH + 1) * COLUMNS)
#define LEFT_ROW (DEPTH + 16)
#define PACKED_LEFT (HEIGHT / ROWS * LANES * LEFT_ROW)

typedef struct {
  const f32 *left, *right, *bias;
  f32* result;
  i64 left_row, left_step, right_step, right_column,
      bias_column;  // Strides. A step is along the summed axis.
  i64 height, width, depth;
  i64 *rows, *steps;  // Those that are computed, of which there are `height` and `depth`.
  i64 block_width, block_depth;
  int status;
} Product;

static void pack_right_rows(const Product* p, f32* to, const f32* right, i64 width, const i64* steps,
                            i64 depth) {
  for (i64 k = 0; k < depth; ++k) {
    const f32* from = right + steps[k] * p->right_step;
    const f32* ahead = right + steps[least(k + 4, depth - 1)] * p->right_step;
    for (i64 j = 0; j < round_up(width, COLUMNS); j += LANES) {
      __builtin_prefetch(ahead + j);
      AT(f32, to + j / COLUMNS * PANEL + k * COLUMNS + j % COLUMNS) =
          j < width ? load_f32(from + j, least(width - j, LANES)) : splat(0);
    }
  }
}

static void pack_right_columns(const Product* p, f32* to, const f32* from, i64 width, i64 depth) {
  const i64 stride = p->right_column;
  for (i64 j = 0; j < round_up(width, COLUMNS); j += LANES, from += LANES * stride) {
    f32* panel = to + j / COLUMNS * PANEL + j % COLUMNS;
    i64 k = 0;
    for (; k + LANES <= depth && j + LANES <= width; k += LANES) {
      UNROLLED for (int l = 0; l < LANES; ++l) __builtin_prefetch(from + (l + LANES) * stride + k);
      transpose_square(panel + k * COLUMNS, COLUMNS, from + k, stride);
    }
    for (; k < depth; ++k)
      AT(f32, panel + k * COLUMNS) = gather_f32(from + k, stride, least(width - j, LANES));
  }
}

// A tile's rows become the first lanes of a vector for each step.
static void pack_left_columns(const Product* p, f32* to, i64 row, i64 height, const i64* steps, i64 depth) {
  for (i64 k = 0; k < depth; ++k) {
    const f32* from = p->left + steps[k] * p->left_step + row;
    const f32* ahead = p->left + steps[least(k + 8, depth - 1)] * p->left_step + row;
    UNROLLED for (int r = 0; r <= HEIGHT; r += 16) __builtin_prefetch(ahead + r);
    for (i64 r = 0; r < height; r += ROWS)
      AT(f32, to + (r / ROWS * LEFT_ROW + k) * LANES) = load_f32(from + r, least(p->height - row - r, LANES));
  }
}

// `to` has a pointer for each of the tile's rows. `ahead` are the rows of the left operand that come next.
OUTLINE void multiply_strip(const f32* left, int is_by_rows, const f32* right, f32* const* to, i64 width,
                            i64 depth, int adds, const f32* const* ahead) {
  f32 edge[ROWS][COLUMNS], *edge_rows[ROWS];
  for (i64 j = 0, fetched = 0; j < width; j += COLUMNS, right += PANEL) {
    const int is_whole = j + COLUMNS <= width;
    if (!is_whole)
      for (int r = 0; r < ROWS; ++r) edge_rows[r] = edge[r];
    UNROLLED for (int r = 0; r < ROWS; ++r) __builtin_prefetch(to[r] + j + COLUMNS - 1, 1);
    if (is_by_rows) {
      for (const i64 end = least(fetched + 32, depth); fetched < end; fetched += 16)
        UNROLLED for (int r = 0; r < ROWS; ++r) __builtin_prefetch(ahead[r] + fetched, 0, 2);
      multiply_tile(left, LEFT_ROW, 1, right, COLUMNS, depth, is_whole ? to : edge_rows, is_whole * j,
                    is_whole & adds);
    } else {
      multiply_tile(left, 1, LANES, right, COLUMNS, depth, is_whole ? to : edge_rows, is_whole * j,
                    is_whole & adds);
    }
    for (int r = 0; r < ROWS && !is_whole; ++r)
      for (i64 l = j; l < width; ++l) to[r][l] = adds ? to[r][l] + edge[r][l - j] : edge[r][l - j];
  }
}

// One block of the right operand, with the rows from `top` until just before `bottom`.
static void multiply_block(const Product* p, f32* scratch, i64 column, i64 k, i64 top, i64 bottom) {
  f32 *spare = scratch, *left = spare + WIDTH, *right = left + PACKED_LEFT;
  const i64 width = least(p->block_width, p->width - column), depth = least(p->block_depth, p->depth - k);
  if (p->right_column == 1) {
    pack_right_rows(p, right, p->right + column, width, p->steps + k, depth);
  } else {
    pack_right_columns(p, right, p->right + column * p->right_column + k, width, depth);
  }
  for (i64 row = top; row < bottom; row += ROWS) {
    const i64 place = p->left_step == 1 ? 0 : (row - top) % HEIGHT;
    if (p->left_step != 1 && place == 0)
      pack_left_columns(p, left, row, least(HEIGHT, bottom - row), p->steps + k, depth);
    f32* to[ROWS];
    const f32* ahead[ROWS];
    for (int r = 0; r < ROWS; ++r) {
      const i64 own = p->rows[least(row + r, bottom - 1)];
      to[r] = row + r < bottom ? p->result + own * p->width + column : spare;
      ahead[r] = p->left + p->rows[least(row + r + ROWS, bottom - 1)] * p->left_row + k;
      if (p->left_step == 1)
        __builtin_memcpy(left + r * LEFT_ROW, p->left + own * p->left_row + k, depth * sizeof(f32));
    }
    multiply_strip(left + place / ROWS * LEFT_ROW * LANES, p->left_step == 1, right, to, width, depth, k > 0,
                   ahead);
    for (i64 j = 0; p->bias && k + depth == p->depth && j < width; j += LANES) {
      const i64 lanes = least(width - j, LANES);
      const V bias = p->bias_column == 1
                         ? load_f32(p->bias + column + j, lanes)
                         : gather_f32(p->bias + (column + j) * p->bias_column, p->bias_column, lanes);
      for (int r = 0; r < ROWS; ++r) store_f32(to[r] + j, lanes, load_f32(to[r] + j, lanes) + bias);
    }
  }
}

// A task is one tile's rows in one block of columns. No sum depends on how threads share these out.
static void multiply_tasks(i64 first, i64 end, void* given) {
  Product* p = given;
  f32* scratch = allocate((WIDTH + PACKED_LEFT + p->block_width / COLUMNS * PANEL) * sizeof(f32));
  if (!scratch) return (void)(p->status = NO_MEMORY);
  clear(scratch, WIDTH);
  const i64 strips = parts(p->height, ROWS);
  for (i64 task = first, next; task < end; task = next) {
    next = least(end, (task / strips + 1) * strips);
    const i64 top = task % strips * ROWS, bottom = least(p->height, top + (next - task) * ROWS);
    for (i64 k = 0; k < p->depth; k += p->block_depth)
      multiply_block(p, scratch, task / strips * p->block_width, k, top, bottom);
  }
  free(scratch);
}

INLINE int is_zero(const f32* floats, i64 count) { return *floats == 0 && magnitude(floats, count) == 0; }
INLINE int is_finite(const f32* floats, i64 count) { return magnitude(floats, count) < INFINITY; }

// Where the left operand lies by rows, these mark each row of zeros with -1.
static void find_zero_rows(i64 first, i64 end, void* given) {
  const Product* p = given;
  for (i64 row = first; row < end; ++row)
    if (is_zero(p->left + row * p->left_row, p->depth)) p->rows[row] = -1;
}

// Where both operands lie step by step, these mark each step that adds nothing.
static void find_idle_steps(i64 first, i64 end, void* given) {
  const Product* p = given;
  for (i64 step = first; step < end; ++step) {
    const f32 *left = p->left + step * p->left_step, *right = p->right + step * p->right_step;
    if (is_zero(left, p->height) ? is_finite(right, p->width)
                                 : is_zero(right, p->width) && is_finite(left, p->height))
      p->steps[step] = -1;
  }
}

// Moves the marked ones to the end, and gives how many are to be computed: the others and one of those.
static i64 partition(i64* items, i64 count) {
  i64 kept = 0, *marked = items + count, *next = marked;
  for (i64 i = 0; i < count; ++i) *(items[i] < 0 ? next++ : items + kept++) = i;
  __builtin_memcpy(items + kept, marked, (count - kept) * sizeof(i64));
  return least(kept + 1, count);
}

// All rows of zeros have the result of the one that was computed.
static void copy_zero_rows(i64 first, i64 end, void* given) {
  const Product* p = given;
  for (i64 i = first; i < end; ++i)
    __builtin_memcpy(p->result + p->rows[i] * p->width, p->result + p->rows[p->height - 1] * p->width,
                     p->width * sizeof(f32));
}

typedef struct {
  i64 most_percent;  // Of the work. If more is left, the kernel declines.
  i64 threads;       // That are expected. No result depends on it.
} Settings;

int kernel(char* const* data, const i64* numbers, ParallelFor* parallel_for) {
  const Layout *layouts = (const Layout*)numbers, left = layouts[0], right = layouts[1];
  const Settings settings = *(const Settings*)(layouts + 3);
  const i64 height = left.size[2], depth = left.size[3], width = right.size[3];
  Product p = {(f32*)data[0],        (f32*)data[1],  (f32*)data[2],   (f32*)data[3],
               left.stride[2],       left.stride[3], right.stride[2], right.stride[3],
               layouts[2].stride[3], height,         width,           depth};
  if (!height || !width || !depth || (p.left_row != 1 && p.left_step != 1) ||
      (p.right_step != 1 && p.right_column != 1))
    return DECLINED;
  if (!(p.rows = allocate(2 * (height + depth) * sizeof(i64)))) return NO_MEMORY;
  p.steps = p.rows + 2 * height;
  for (i64 row = 0; row < height; ++row) p.rows[row] = row;
  for (i64 step = 0; step < depth; ++step) p.steps[step] = step;
  if (p.left_step == 1) {
    p.status |= parallel_for(0, height, 64, find_zero_rows, &p);
    p.height = partition(p.rows, height);
  } else if (p.right_column == 1) {
    p.status |= parallel_for(0, depth, 64, find_idle_steps, &p);
    p.depth = partition(p.steps, depth);
  }
  if (100 * p.height * p.depth > settings.most_percent * height * depth) {
    p.status = DECLINED;
  } else {
    // Each thread packs the rows and the columns of its share, and so that should be about square.
    i64 blocks = parts(width, WIDTH);
    while ((blocks + 1) * blocks * p.height < settings.threads * width) ++blocks;
    p.block_width = round_up(parts(width, blocks), COLUMNS);
    p.block_depth = round_up(parts(p.depth, parts(p.depth, DEPTH)), LANES);
    int failed = parallel_for(0, parts(width, p.block_width) * parts(p.height, ROWS), 8, multiply_tasks, &p);
    failed |= parallel_for(p.height, height, 64, copy_zero_rows, &p);
    p.status |= failed;
  }
  free(p.rows);
  return p.status;
}
