// A launch's arguments, and the ways to memory.

// One launch may serve several calls, each with a range of its blocks. The job writes these as 64-bit words,
// and gives a call that it does not need an end past every block.
template <int kBuffers, int kNumbers, int kCalls>
struct Launch {
  struct Call {
    i64 end_block;
    char* scratch;
    char* data[kBuffers];
    i64 n[kNumbers];
  };

  static_assert(kCalls <= 128);

  // Also gives this block's number within that call.
  INLINE const Call& find_call(i32& block) const {
    block = (i32)blockIdx.x;
    if (kCalls == 1) return calls[0];
    int at = 0;
    UNROLLED for (int step = 64; step > 0; step /= 2) {
      if (at + step < kCalls && block >= calls[at + step - 1].end_block) at += step;
    }
    if (at > 0) block -= (i32)calls[at - 1].end_block;
    return calls[at];
  }

  i64 stage;
  Call calls[kCalls];
};

template <class T>
INLINE T* in_global(char* address) {
  __builtin_assume(__isGlobal(address));
  return (T*)address;
}

// A thread's neighbouring elements. They stay packed until they are used, so that all loads are in flight at
// once.
template <class D, int kLanes>
struct Vector {
  typedef typename D::Bits Bits;
  static constexpr int kSize = sizeof(Bits), kBytes = kSize * kLanes, kAlignment = kBytes < 16 ? kBytes : 16;
  struct alignas(kAlignment) Words {
    u32 at[kBytes / 4];
  };

  INLINE Bits bits(int lane) const {
    const int word = lane * kSize / 4;
    if constexpr (kSize == 8) {
      return (u64)words.at[word + 1] << 32 | words.at[word];
    } else {
      return (Bits)(words.at[word] >> lane * kSize % 4 * 8);
    }
  }
  // Once for each lane.
  INLINE void set_bits(int lane, Bits x) {
    words.at[lane * kSize / 4] |= (u32)x << lane * kSize % 4 * 8;
    if constexpr (kSize == 8) words.at[2 * lane + 1] = (u32)(x >> 32);
  }
  INLINE typename D::Value get(int lane) const { return D::decode(bits(lane)); }
  INLINE void set(int lane, typename D::Value x) { set_bits(lane, D::encode(x)); }

  template <class Index>
  INLINE void load(const Bits* from, Index stride, int lanes) {
    UNROLLED for (int l = 0; l < kLanes; ++l) {
      if (l < lanes) set_bits(l, from[l * stride]);
    }
  }
  template <class Index>
  INLINE void store(Bits* to, Index stride, int lanes) const {
    UNROLLED for (int l = 0; l < kLanes; ++l) {
      if (l < lanes) to[l * stride] = bits(l);
    }
  }

  // Only a run knows how a tensor is aligned.
  static INLINE bool is_whole(const Bits* at, int lanes) {
    return lanes == kLanes && (u64)at % kAlignment == 0;
  }
  INLINE void load(const Bits* from, int lanes) {
    if (!is_whole(from, lanes)) return load(from, 1, lanes);
    words = *(const Words*)from;
  }
  INLINE void store(Bits* to, int lanes) const {
    if (!is_whole(to, lanes)) return store(to, 1, lanes);
    *(Words*)to = words;
  }

  Words words = {};
};

// In shared memory, for a tensor whose neighbours lie down a tile's 32 rows. A warp moves one column at a
// time.
template <class D, int kColumns>
struct Tile {
  typedef typename D::Bits Bits;

  template <bool kFills, class Index>
  INLINE void move(Bits* corner, Index column_stride, Index rows, Index columns) {
    const int row = threadIdx.x % 32;
    UNROLLED for (int turn = 0; turn < kColumns; turn += 8) {
      const int column = turn + threadIdx.x / 32;
      if (row >= rows || column >= columns) continue;
      Bits& element = corner[column * column_stride + row];
      if (kFills) at[row][column] = element;
      if (!kFills) element = at[row][column];
    }
  }

  Bits at[32][kColumns + (sizeof(Bits) < 4 ? 4 / sizeof(Bits) : 1)];  // Each row starts in another bank.
};

// An offset is negative once any index is out of range, and is then never read.
INLINE i64 locate(i64 offset, i64 index, i64 size, i64 stride) {
  return offset < 0 || (u64)index >= (u64)size ? -1 : offset + index * stride;
}
template <class D>
INLINE typename D::Value gather_or(const typename D::Bits* table, i64 offset, typename D::Value fallback) {
  return offset < 0 ? fallback : D::decode(table[offset]);
}
// A kernel asks this once, at its end. As in PyTorch's own kernels, the job hears of it at its next wait.
INLINE void check(bool graphkiln_index_is_in_range) { assert(graphkiln_index_is_in_range); }
