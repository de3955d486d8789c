#include "core/ops/evaluation.h"

#include <cstring>

namespace graphkiln::ops {
namespace {

template <int64_t kWidth>
void CopyRow(const char* from, int64_t stride, int64_t count, char* to) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kWidth, from + i * stride * kWidth, kWidth);
}

auto RowCopier(int64_t width) {
  switch (width) {
    case 1: return CopyRow<1>;
    case 2: return CopyRow<2>;
    case 4: return CopyRow<4>;
    default: return CopyRow<8>;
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
  struct Walk {
    int64_t count;
    int64_t stride;
    int64_t position = 0;
  };
  std::vector<Walk> walks = {{1, 0}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (walks.back().stride == shape[axis] * strides[axis]) {
      walks.back() = {walks.back().count * shape[axis], strides[axis]};
    } else {
      walks.push_back({shape[axis], strides[axis]});
    }
  }
  const Walk row = walks.back();
  walks.pop_back();

  Tensor result{source.dtype, std::move(shape)};
  const int64_t width = BitWidth(source.dtype) / 8;
  const auto copy_row = RowCopier(width);
  std::string bytes(BytesFromAxis(result, 0), '\0');
  for (size_t done = 0; done < bytes.size(); done += row.count * width) {
    copy_row(source.bytes.view().data() + offset * width, row.stride, row.count, &bytes[done]);
    for (auto walk = walks.rbegin(); walk != walks.rend(); ++walk) {
      offset += walk->stride;
      if (++walk->position < walk->count) break;
      offset -= walk->stride * std::exchange(walk->position, 0);
    }
  }
  result.bytes = Bytes(std::move(bytes));
  return result;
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
