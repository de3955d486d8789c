// An argument of one of PyTorch's ops.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "core/ir/dim.h"

namespace graphkiln {

inline constexpr std::string_view kAtenDomain = "aten";
// From this version of that domain, arguments are typed. Before it, a text was an argument as Python prints
// it.
inline constexpr int64_t kTypedAtenOpset = 2;
inline constexpr int kMaxArgumentDepth = 8;

struct Argument {
  struct None {
    friend bool operator==(None, None) = default;
  };
  // Marks the place of the node's next input.
  struct Input {
    friend bool operator==(Input, Input) = default;
  };
  // One of PyTorch's named constants, such as the dtype "f32" or the memory format "channels_last".
  struct Constant {
    enum class Kind : uint8_t { kDType, kDevice, kLayout, kMemoryFormat };
    static constexpr std::array<std::string_view, 4> kKindNames = {"dtype", "device", "layout",
                                                                   "memory_format"};

    Kind kind = Kind::kDType;
    std::string name;

    friend bool operator==(const Constant&, const Constant&) = default;
  };
  using List = std::vector<Argument>;

  // A size that is a constant is an integer, and no Dim.
  static Argument Size(const Dim& size) {
    return size.constant() ? Argument{*size.constant()} : Argument{size};
  }

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  // Unknown unless it is an integer or a size.
  Dim size() const;
  // How many values of that kind it has, with those in its lists.
  template <typename T>
  size_t Count() const {
    size_t count = as<T>() ? 1 : 0;
    if (const List* items = as<List>()) {
      for (const Argument& item : *items) count += item.Count<T>();
    }
    return count;
  }

  std::variant<None, Input, bool, int64_t, double, std::string, Constant, Dim, List> value;

  friend bool operator==(const Argument& a, const Argument& b) { return a.value == b.value; }
};

// What a constant or a device may be called: lower-case letters, digits and '_', perhaps with ":<number>".
bool IsConstantName(std::string_view name);

}  // namespace graphkiln
