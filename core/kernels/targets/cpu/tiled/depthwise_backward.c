// The gradients of a convolution in which each channel has a filter of its own, in f32. GRADIENT, INPUT and
// INPUT_GRADIENT are dense with channels last. Each row of GRADIENT serves both results while it is in cache.

// Channels go by groups of this many vectors, whose sums are independent.
#define GROUP 4

typedef struct {
  const f32 *gradient, *input;
  f32* of_input;
  f32 *filters, *partial;  // By tap and channel, and the second by image before that.
  i64 images, channels, padded_channels, tile;
  i64 size[2], result_size[2], taps[2];  // Height and width, as are the settings.
  struct Settings {
    i64 stride[2], padding[2], dilation[2];
  } settings;
} Depthwise;

// One tap of `vectors` vectors of channels, along `count` pixels of one row. The last vector has `lanes` of
// them.
INLINE void add_tap(const Depthwise* d, const f32* gradient, i64 pixel, i64 count, const f32* filter,
                    f32* partial, int vectors, i64 lanes) {
  const i64 channels = d->channels, step = d->settings.stride[1] * channels;
  const f32* input = d->input + pixel;
  f32* of_input = d->of_input + pixel;
  V weights[GROUP], sums[GROUP];
  UNROLLED for (int v = 0; v < vectors; ++v) weights[v] = AT(f32, filter + v * LANES), sums[v] = splat(0);
  for (; count-- > 0; gradient += channels, input += step, of_input += step) {
    UNROLLED for (int v = 0; v < vectors; ++v) {
      const V slope = load_f32(gradient + v * LANES, lanes);
#ifdef WEIGHT_GRADIENT
      sums[v] = multiply_add(slope, load_f32(input + v * LANES, lanes), sums[v]);
#endif
#ifdef INPUT_GRADIENT
      store_f32(of_input + v * LANES, lanes,
                multiply_add(slope, weights[v], load_f32(of_input + v * LANES, lanes)));
#endif
    }
  }
  UNROLLED for (int v = 0; v < vectors; ++v) AT(f32, partial + v * LANES) += sums[v];
}

static void add_row(const Depthwise* d, i64 image, i64 row, i64 first_channel, i64 end_channel) {
  const struct Settings s = d->settings;
  for (i64 i = 0; i < d->taps[0]; ++i) {
    const i64 y = row * s.stride[0] - s.padding[0] + i * s.dilation[0];
    for (i64 j = 0; j < d->taps[1] && 0 <= y && y < d->size[0]; ++j) {
      // The pixels whose tap lies inside the image.
      const i64 shift = j * s.dilation[1] - s.padding[1], first = parts(most(-shift, 0), s.stride[1]);
      const i64 count = least(parts(most(d->size[1] - shift, 0), s.stride[1]), d->result_size[1]) - first;
      const f32* gradient =
          d->gradient + ((image * d->result_size[0] + row) * d->result_size[1] + first) * d->channels;
      const i64 pixel = ((image * d->size[0] + y) * d->size[1] + first * s.stride[1] + shift) * d->channels;
      const i64 tap = (i * d->taps[1] + j) * d->padded_channels;
      f32* partial = d->partial + image * d->taps[0] * d->taps[1] * d->padded_channels + tap;
      i64 c = first_channel;
      for (; c + GROUP * LANES <= end_channel; c += GROUP * LANES)
        add_tap(d, gradient + c, pixel + c, count, d->filters + tap + c, partial + c, GROUP, LANES);
      for (; c < end_channel; c += LANES)
        add_tap(d, gradient + c, pixel + c, count, d->filters + tap + c, partial + c, 1,
                least(end_channel - c, LANES));
    }
  }
}

// A task is one tile of one image's channels.
static void differentiate(i64 first, i64 end, void* given) {
  const Depthwise* d = given;
  const i64 tiles = parts(d->channels, d->tile), taps = d->taps[0] * d->taps[1];
  for (i64 task = first; task < end; ++task) {
    const i64 image = task / tiles, channel = task % tiles * d->tile,
              count = least(d->tile, d->channels - channel);
    for (i64 tap = 0; tap < taps; ++tap)
      clear(d->partial + (image * taps + tap) * d->padded_channels + channel, round_up(count, LANES));
    for (i64 row = 0, cleared = 0; row <= d->result_size[0]; ++row) {
#ifdef INPUT_GRADIENT
      // Rows are cleared just before they are added to.
      const i64 reach = row * d->settings.stride[0] + (d->taps[0] - 1) * d->settings.dilation[0] + 1 -
                        d->settings.padding[0];
      for (; cleared < (row < d->result_size[0] ? least(reach, d->size[0]) : d->size[0]) * d->size[1];
           ++cleared)
        clear(d->of_input + (image * d->size[0] * d->size[1] + cleared) * d->channels + channel, count);
#endif
      if (row < d->result_size[0]) add_row(d, image, row, channel, channel + count);
    }
  }
}

int kernel(char* const* data, const i64* numbers, ParallelFor* parallel_for) {
  const Layout *layouts = (const Layout*)numbers, input = layouts[INPUT], weight = layouts[WEIGHT];
  const i64 images = input.size[0], channels = input.size[1], padded = round_up(channels, LANES),
            taps = weight.size[2] * weight.size[3];
  Depthwise d = {(f32*)data[GRADIENT],
                 (f32*)data[INPUT],
                 0,
                 allocate((1 + images) * taps * padded * sizeof(f32)),
                 0,
                 images,
                 channels,
                 padded,
                 round_up(parts(most(channels, 1), parts(16, most(images, 1))), GROUP * LANES),
                 {input.size[2], input.size[3]},
                 {layouts[GRADIENT].size[2], layouts[GRADIENT].size[3]},
                 {weight.size[2], weight.size[3]},
                 *(const struct Settings*)(layouts + TENSORS)};
  if (!d.filters) return NO_MEMORY;
  d.partial = d.filters + taps * padded;
#ifdef INPUT_GRADIENT
  d.of_input = (f32*)data[INPUT_GRADIENT];
#endif
  for (i64 tap = 0; tap < taps; ++tap) {
    const f32* from = (f32*)data[WEIGHT] + tap / weight.size[3] * weight.stride[2] +
                      tap % weight.size[3] * weight.stride[3];
    for (i64 c = 0; c < channels; c += LANES)
      AT(f32, d.filters + tap * padded + c) =
          gather_f32(from + c * weight.stride[0], weight.stride[0], least(channels - c, LANES));
  }
  const int failed = parallel_for(0, images * parts(channels, d.tile), 1, differentiate, &d);
#ifdef WEIGHT_GRADIENT
  for (i64 tap = 0; tap < taps; ++tap) {
    for (i64 c = 0; c < channels; c += LANES) {
      Wide sum = term_sum(splat(0));
      for (i64 image = 0; image < images; ++image)
        sum = join_sum(sum, term_sum(AT(f32, d.partial + (image * taps + tap) * padded + c)));
      scatter_f32((f32*)data[WEIGHT_GRADIENT] + c * taps + tap, taps, least(channels - c, LANES),
                  k_sum(images, sum));
    }
  }
#endif
  free(d.filters);
  return failed;
}
