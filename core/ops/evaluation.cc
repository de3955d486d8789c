#include "core/ops/evaluation.h"

#include <algorithm>
#include <cstring>

namespace graphkiln::ops {
namespace {

// One axis of a copy, in elements of the source.
struct Walk {
  int64_t count = 1;
  int64_t stride = 0;
  int64_t position = 0;
};

// In tiles, so that a transpose uses each cache line whole.
template <int64_t kWidth>
void CopyPlane(const char* from, Walk rows, Walk columns, char* to) {
  const int64_t tile = columns.stride > 1 ? 32 : std::max(rows.count, columns.count);
  for (int64_t top = 0; top < rows.count; top += tile) {
    for (int64_t left = 0; left < columns.count; left += tile) {
      const int64_t right = std::min(left + tile, columns.count);
      for (int64_t row = top; row < std::min(top + tile, rows.count); ++row) {
        for (int64_t column = left; column < right; ++column) {
          std::memcpy(to + (row * columns.count + column) * kWidth,
                      from + (row * rows.stride + column * columns.stride) * kWidth, kWidth);
        }
      }
    }
  }
}

auto PlaneCopier(int64_t width) {
  switch (width) {
    case 1: return CopyPlane<1>;
    case 2: return CopyPlane<2>;
    case 4: return CopyPlane<4>;
    default: return CopyPlane<8>;
  }
}

}  // namespace

size_t BytesFromAxis(const Tensor& tensor, size_t axis) {
  size_t bytes = BitWidth(tensor.dtype) / 8;
  for (; axis < tensor.shape.size(); ++axis) bytes *= tensor.shape[axis];
  return bytes;
}

Numbers Strides(const Numbers& shape) {
  Numbers strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Tensor CopyStrided(const Tensor& source, Numbers shape, const Numbers& strides, int64_t offset) {
  // Axes that walk the source as one are joined, so that rows are long.
  std::vector<Walk> walks(2);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (walks.back().stride == shape[axis] * strides[axis]) {
      walks.back() = {walks.back().count * shape[axis], strides[axis]};
    } else {
      walks.push_back({shape[axis], strides[axis]});
    }
  }
  const Walk columns = walks.back();
  const Walk rows = walks[walks.size() - 2];
  walks.resize(walks.size() - 2);
  std::ranges::reverse(walks);  // The innermost moves first.

  Tensor result{source.dtype, std::move(shape)};
  const int64_t width = BitWidth(source.dtype) / 8;
  const auto copy_plane = PlaneCopier(width);
  std::string bytes(BytesFromAxis(result, 0), '\0');
  for (size_t done = 0; done < bytes.size(); done += rows.count * columns.count * width) {
    copy_plane(source.bytes.view().data() + offset * width, rows, columns, &bytes[done]);
    for (Walk& walk : walks) {
      offset += walk.stride;
      if (++walk.position < walk.count) break;
      offset -= walk.stride * std::exchange(walk.position, 0);
    }
  }
  result.bytes = Bytes(std::move(bytes));
  return result;
}

Numbers Offsets(const Numbers& shape, const Numbers& strides) {
  Numbers offsets = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Numbers finer;
    finer.reserve(offsets.size() * shape[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

Tensor TakeAlong(const Tensor& source, size_t axis, const Numbers& positions, std::string_view fill) {
  Tensor result{source.dtype, source.shape};
  result.shape[axis] = std::ssize(positions);
  const size_t total = BytesFromAxis(result, 0);
  const size_t block = BytesFromAxis(source, axis);
  const size_t row = BytesFromAxis(source, axis + 1);
  std::string bytes;
  bytes.reserve(total);
  for (size_t start = 0; bytes.size() < total; start += block) {
    for (const int64_t position : positions) {
      if (position >= 0) bytes += source.bytes.view().substr(start + position * row, row);
      for (size_t done = 0; position < 0 && done < row; done += fill.size()) bytes += fill;
    }
  }
  result.bytes = Bytes(std::move(bytes));
  return result;
}

std::optional<int64_t> Position(int64_t index, int64_t length) {
  if (index < -length || index >= length) return std::nullopt;
  return index < 0 ? index + length : index;
}

std::optional<size_t> RunAgainst(const Numbers& small, const Numbers& large) {
  size_t run = 1;
  auto ours = small.rbegin();
  auto theirs = large.rbegin();
  for (; theirs != large.rend() && (ours == small.rend() || *ours == 1); ++theirs) {
    run *= *theirs;
    if (ours != small.rend()) ++ours;
  }
  ours = std::mismatch(ours, small.rend(), theirs, large.rend()).first;
  return std::all_of(ours, small.rend(), [](int64_t size) { return size == 1; }) ? std::optional(run)
                                                                                 : std::nullopt;
}

Tensor BroadcastTo(const Tensor& source, const Numbers& shape) {
  if (source.shape == shape) return source;
  Numbers strides = Strides(source.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (source.shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return CopyStrided(source, shape, strides);
}

}  // namespace graphkiln::ops
