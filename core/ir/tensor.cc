#include "core/ir/tensor.h"

#include <bit>
#include <cstring>
#include <functional>
#include <numeric>
#include <type_traits>

#include "core/ir/narrow_floats.h"

namespace graphkiln {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor bytes are read in place");

// Any byte but 0 is true, which a C++ bool may not assume.
struct Bool {
  Bool() = default;
  template <typename T>
  explicit Bool(T value) : byte(value != 0 ? 1 : 0) {}
  explicit operator float() const { return byte != 0 ? 1 : 0; }
  uint8_t byte = 0;
};

// Calls `visit` with a value of the type that stores one element.
template <typename Visitor>
void WithStorage(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
    case DType::kF16: return visit(Float16{});
    case DType::kBF16: return visit(BFloat16{});
    case DType::kI8: return visit(int8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kBool: return visit(Bool{});
    default: return;
  }
}

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_class_v<From> || (std::is_class_v<To> && !std::is_same_v<To, Bool>)) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

// By bytes, since a mapped file aligns nothing.
template <typename To, typename From>
void ConvertAll(const void* sources, size_t count, void* targets) {
  const char* const from = static_cast<const char*>(sources);
  char* const to = static_cast<char*>(targets);
  if constexpr (std::is_same_v<To, From>) {
    std::copy_n(from, count * sizeof(To), to);
  } else {
    for (size_t i = 0; i < count; ++i) {
      From source;
      std::memcpy(&source, from + i * sizeof source, sizeof source);
      const To target = Convert<To>(source);
      std::memcpy(to + i * sizeof target, &target, sizeof target);
    }
  }
}

}  // namespace

size_t Tensor::count() const {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

std::optional<std::string> FindFault(const Tensor& tensor) {
  const Type type = tensor.type();
  if (tensor.dtype == DType::kUnknown) return "the tensor has no element type";
  if (auto fault = FindFault(type)) return fault;
  if (!(Product(*type.shape) * BitWidth(DType::kC128)).known()) return ToString(type) + " is too large";
  if (tensor.weight) return std::nullopt;

  if (tensor.dtype == DType::kString) {
    const auto strings = UnpackStrings(tensor.bytes);
    if (!strings || strings->size() != tensor.count()) {
      return fmt::format("{} needs {} strings, but the tensor has another number", ToString(type),
                         tensor.count());
    }
  } else if (const auto size = type.byte_size(); size && static_cast<size_t>(*size) != tensor.bytes.size()) {
    return fmt::format("{} needs {} bytes, but the tensor has {}", ToString(type), *size,
                       tensor.bytes.size());
  }
  return std::nullopt;
}

Fill FillOf(const Tensor& tensor) {
  if (tensor.weight) return tensor.weight->fill;
  const std::string_view all = tensor.bytes.view();
  if (!IsComputable(tensor.dtype) || all.empty()) return Fill::kOther;
  const std::string_view first = all.substr(0, BitWidth(tensor.dtype) / 8);
  if (!all.starts_with(all.substr(first.size()))) return Fill::kOther;
  if (first.find_first_not_of('\0') == std::string_view::npos) return Fill::kZeros;
  return first == MakeTensor<int64_t>(tensor.dtype, {}, {1}).bytes.view() ? Fill::kOnes : Fill::kOther;
}

template <typename T>
std::vector<T> ReadElements(const Tensor& tensor) {
  std::vector<T> elements;
  WithStorage(tensor.dtype, [&]<typename Stored>(Stored stored) {
    elements.resize(tensor.bytes.size() / sizeof stored);
    ConvertAll<T, Stored>(std::span(tensor.bytes.view()).data(), elements.size(), elements.data());
  });
  return elements;
}

template <typename T>
Tensor MakeTensor(DType dtype, std::vector<int64_t> shape, const std::vector<T>& elements) {
  std::string bytes;
  WithStorage(dtype, [&]<typename Stored>(Stored stored) {
    bytes.resize(elements.size() * sizeof stored);
    ConvertAll<Stored, T>(elements.data(), elements.size(), bytes.data());
  });
  return {dtype, std::move(shape), Bytes(std::move(bytes))};
}

template std::vector<float> ReadElements(const Tensor&);
template std::vector<double> ReadElements(const Tensor&);
template std::vector<int64_t> ReadElements(const Tensor&);
template Tensor MakeTensor(DType, std::vector<int64_t>, const std::vector<float>&);
template Tensor MakeTensor(DType, std::vector<int64_t>, const std::vector<double>&);
template Tensor MakeTensor(DType, std::vector<int64_t>, const std::vector<int64_t>&);

std::optional<double> OnlyElementOf(const Tensor& tensor) {
  if (tensor.weight || !IsComputable(tensor.dtype) || tensor.count() != 1) return std::nullopt;
  return ReadElements<double>(tensor)[0];
}

std::optional<std::vector<std::string_view>> UnpackStrings(const Bytes& bytes) {
  std::vector<std::string_view> strings;
  for (std::string_view rest = bytes.view(); !rest.empty();) {
    uint64_t length = 0;
    if (rest.size() < sizeof length) return std::nullopt;
    std::memcpy(&length, rest.data(), sizeof length);
    rest.remove_prefix(sizeof length);
    if (rest.size() < length) return std::nullopt;
    strings.push_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return strings;
}

Bytes PackStrings(std::span<const std::string_view> strings) {
  std::string bytes;
  for (const std::string_view text : strings) {
    const uint64_t length = text.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  }
  return Bytes(std::move(bytes));
}

}  // namespace graphkiln
