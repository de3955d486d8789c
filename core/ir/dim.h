// A dimension: a constant, an expression over named symbols, or unknown.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace graphkiln {

// An expression is a polynomial in normal form, so equal text means equal value. Symbols stand for sizes:
// any integer from 0 up. Arithmetic that overflows, or outgrows a fixed size, gives unknown.
class Dim {
 public:
  struct Quotient;
  // A symbol, or else a quotient. Factors compare by their printed form.
  struct Factor {
    std::string text;
    std::shared_ptr<const Quotient> quotient;

    std::string symbol() const;
    friend bool operator==(const Factor& a, const Factor& b) { return a.text == b.text; }
    friend auto operator<=>(const Factor& a, const Factor& b) { return a.text <=> b.text; }
  };
  // The coefficient of each product of sorted factors.
  using Terms = std::map<std::vector<Factor>, int64_t>;

  Dim() = default;
  Dim(int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor): shapes read {2, 3}.
  static Dim Symbol(std::string_view name);
  // A symbol that inference makes up for a size that it cannot express. Its name starts with '#', and it
  // means nothing outside one run of a pipeline.
  static Dim Local(std::string_view name);
  // The lesser of two sizes, neither of which is negative.
  static Dim Min(const Dim& a, const Dim& b);
  // What two sizes that are not constants broadcast to. Either may turn out to be 1.
  static Dim Broadcast(const Dim& a, const Dim& b);

  bool known() const { return constant_ || expression_; }
  std::optional<int64_t> constant() const { return constant_; }
  // Its name, if it is one symbol and no more.
  std::optional<std::string> symbol() const;
  // A symbol under the name that it shares with its namesakes. Anything else as it is.
  Dim AsDeclared() const;
  // The symbols and quotients, as printed, of a product that is 0 only if one of them is. Otherwise empty.
  std::vector<std::string> factors() const;
  // Of a dimension that is known.
  Terms terms() const;
  // Whether it is known, and `holds` is true of the name of each of its symbols.
  bool AllSymbols(const std::function<bool(const std::string&)>& holds) const;
  bool has_local() const { return expression_ && expression_->has_local; }
  bool Is(int64_t number) const { return constant_ == number; }

  // True only if that holds for every value of the symbols.
  bool IsAtLeast(int64_t bound) const;

  // Whether an integer of 32 or 64 bits holds it. That is taken for granted of an axis's length and what is
  // near it, and in 64 bits of a count of elements, but not of a hash or a power.
  bool FitsInBits(int bits) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  // Rounds down. `divisor` is positive.
  Dim FloorDiv(int64_t divisor) const;
  // Unknown unless `divisor` provably leaves no remainder.
  Dim ExactDiv(const Dim& divisor) const;

  std::string ToString() const;

  // Compares descriptions. To compare sizes use ProvablyEqual, under which an unknown equals nothing.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && a.text() == b.text();
  }

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Dim& dim) {
    return Hash::combine(std::move(hash), dim.constant_.value_or(-1), dim.text());
  }

 private:
  struct Expression {
    Terms terms;
    std::string text;
    bool has_local = false;
    // Of a symbol that Min or Broadcast has made.
    std::string_view function;
    std::vector<Dim> arguments;
  };

  static Dim FromTerms(Terms terms);
  static Dim Apply(std::string_view function, std::vector<Dim> arguments);
  std::vector<Dim> ArgumentsOf(std::string_view function) const;
  std::string_view text() const { return expression_ ? expression_->text : std::string_view(); }

  std::optional<int64_t> constant_;
  std::shared_ptr<const Expression> expression_;
};

struct Dim::Quotient {
  Dim dividend;
  int64_t divisor = 1;
};

using Dims = std::vector<Dim>;
// The largest value of each symbol, by name.
using Bounds = std::map<std::string, int64_t, std::less<>>;

inline bool ProvablyEqual(const Dim& a, const Dim& b) { return a.known() && a == b; }
bool ProvablyEqual(std::span<const Dim> a, std::span<const Dim> b);

Dim Product(std::span<const Dim> dims);

// The numbers, if every dimension is a constant.
std::optional<std::vector<int64_t>> AsConstants(std::span<const Dim> dims);

// Both describe one size: keeps the more exact. Nothing if they cannot both be true.
std::optional<Dim> Unify(const Dim& a, const Dim& b);

}  // namespace graphkiln
