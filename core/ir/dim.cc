#include "core/ir/dim.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/core.h>

#include "core/base/text.h"
#include "core/ir/namesakes.h"

namespace graphkiln {
namespace {

// These bound the cost of one operation, however long the chain of operations before it.
constexpr size_t kMaxTerms = 12;
constexpr size_t kMaxTextBytes = 256;

bool IsIdentifier(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

void AppendTerm(const std::vector<Dim::Factor>& factors, int64_t coefficient, std::string& text) {
  if (coefficient < 0 || !text.empty()) text += coefficient < 0 ? '-' : '+';
  const bool shown = factors.empty() || std::abs(coefficient) != 1;
  if (shown) text += std::to_string(std::abs(coefficient));
  for (size_t i = 0; i < factors.size(); ++i) {
    if (shown || i > 0) text += '*';
    text += factors[i].text;
  }
}

// The quotient, rounded down, and what is left.
std::pair<int64_t, int64_t> DivMod(int64_t number, int64_t divisor) {
  const int64_t remainder = number % divisor;
  return remainder < 0 ? std::pair(number / divisor - 1, remainder + divisor)
                       : std::pair(number / divisor, remainder);
}

std::optional<Namesake> AsNamesake(const Dim& dim) {
  const std::optional<std::string> symbol = dim.has_local() ? std::nullopt : dim.symbol();
  return symbol ? std::optional(Namesake::Of(*symbol)) : std::nullopt;
}

// What they broadcast to, if all have one name. Unlike a local symbol, it still has a bound when planned.
Dim JoinNamesakes(std::span<const Dim> dims) {
  Namesake all{.numbers = {}};
  for (const Dim& dim : dims) {
    const std::optional<Namesake> one = AsNamesake(dim);
    if (!one || (!all.numbers.empty() && one->name != all.name)) return {};
    all.name = one->name;
    std::ranges::copy(one->numbers, std::back_inserter(all.numbers));
  }
  std::ranges::sort(all.numbers);
  return Dim::Symbol(all.symbol());
}

// Of two that are equal, the same one everywhere, so that more sizes are seen to be.
bool IsEarlierNamesake(const Dim& dim, const Dim& other) {
  if (dim == other) return false;
  const std::optional<Namesake> a = AsNamesake(dim);
  const std::optional<Namesake> b = a ? AsNamesake(other) : std::nullopt;
  return b && a->name == b->name &&
         std::pair(a->numbers[0].size(), a->numbers[0]) < std::pair(b->numbers[0].size(), b->numbers[0]);
}

}  // namespace

Dim Dim::Symbol(std::string_view name) {
  return FromTerms({{{Factor{IsIdentifier(name) ? std::string(name) : Quote(name)}}, 1}});
}

Dim Dim::Local(std::string_view name) { return Symbol('#' + std::string(name)); }

std::string Dim::Factor::symbol() const {
  if (text[0] != '"') return text;
  std::string name;
  absl::CUnescape(text.substr(1, text.size() - 2), &name);
  return name;
}

std::vector<std::string> Dim::factors() const {
  if (!expression_ || expression_->terms.size() != 1) return {};
  std::vector<std::string> texts;
  for (const Factor& factor : expression_->terms.begin()->first) texts.push_back(factor.text);
  return texts;
}

std::optional<std::string> Dim::symbol() const {
  if (!expression_ || expression_->terms.size() != 1) return std::nullopt;
  const Factor& first = expression_->terms.begin()->first[0];
  return !first.quotient && first.text == expression_->text ? std::optional(first.symbol()) : std::nullopt;
}

bool Dim::AllSymbols(const std::function<bool(const std::string&)>& holds) const {
  if (!expression_) return known();
  return std::ranges::all_of(expression_->terms, [&](const auto& term) {
    return std::ranges::all_of(term.first, [&](const Factor& factor) {
      return factor.quotient ? factor.quotient->dividend.AllSymbols(holds) : holds(factor.symbol());
    });
  });
}

Dim Dim::AsDeclared() const {
  const std::optional<Namesake> namesake = AsNamesake(*this);
  return namesake ? Symbol(namesake->name) : *this;
}

// The function is commutative, associative and idempotent, so a sorted set of arguments is a normal form.
Dim Dim::Apply(std::string_view function, std::vector<Dim> arguments) {
  std::ranges::sort(arguments, {}, &Dim::ToString);
  arguments.erase(std::ranges::unique(arguments).begin(), arguments.end());
  if (arguments.size() == 1) return arguments[0];
  if (function == "broadcast") {
    if (Dim joined = JoinNamesakes(arguments); joined.known()) return joined;
  }
  std::string name(function);
  for (const Dim& argument : arguments) name += ' ' + argument.ToString();
  Dim dim = Local(name);
  if (dim.known()) {
    dim.expression_ = std::make_shared<const Expression>(
        Expression{dim.expression_->terms, dim.expression_->text, true, function, std::move(arguments)});
  }
  return dim;
}

std::vector<Dim> Dim::ArgumentsOf(std::string_view function) const {
  if (expression_ && expression_->function == function) return expression_->arguments;
  const std::optional<Namesake> joined = function == "broadcast" ? AsNamesake(*this) : std::nullopt;
  if (!joined || joined->numbers.size() == 1) return {*this};
  Dims arguments;
  for (const std::string& number : joined->numbers)
    arguments.push_back(Symbol(Namesake{joined->name, {number}}.symbol()));
  return arguments;
}

Dim Dim::Min(const Dim& a, const Dim& b) {
  if (!a.known() || !b.known()) return {};
  if (a.Is(0) || (b - a).IsAtLeast(0)) return a;
  if (b.Is(0) || (a - b).IsAtLeast(0)) return b;
  Dims arguments = a.ArgumentsOf("min");
  std::ranges::copy(b.ArgumentsOf("min"), std::back_inserter(arguments));
  return Apply("min", std::move(arguments));
}

Dim Dim::Broadcast(const Dim& a, const Dim& b) {
  if (!a.known() || !b.known()) return {};
  if (a == b) return a;
  Dims all = a.ArgumentsOf("broadcast");
  std::ranges::copy(b.ArgumentsOf("broadcast"), std::back_inserter(all));
  // min(n, 512) is 1 only where n is, so beside n it adds nothing. Tables of positions are cut in this way.
  const auto is_capped_other = [&](const Dim& dim) {
    const Dims capped = dim.ArgumentsOf("min");
    return capped.size() == 2 &&
           std::ranges::all_of(
               capped,
               [&](const Dim& part) { return part.constant() > 1 || std::ranges::count(all, part) > 0; }) &&
           (capped[0].constant() || capped[1].constant());
  };
  Dims arguments;
  std::ranges::remove_copy_if(all, std::back_inserter(arguments), is_capped_other);
  return Apply("broadcast", std::move(arguments));
}

Dim Dim::FromTerms(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
  const auto has_no_negative = [](const auto& term) {
    return term.second == std::numeric_limits<int64_t>::min();
  };
  if (terms.size() > kMaxTerms || std::ranges::any_of(terms, has_no_negative)) return {};

  std::string text;
  for (const auto& [factors, coefficient] : terms) {
    if (!factors.empty()) AppendTerm(factors, coefficient, text);
  }
  if (terms.begin()->first.empty()) AppendTerm({}, terms.begin()->second, text);
  Dim dim;
  if (text.size() <= kMaxTextBytes) {
    const bool has_local = text.find("\"#") != std::string::npos;
    dim.expression_ =
        std::make_shared<const Expression>(Expression{std::move(terms), std::move(text), has_local});
  }
  return dim;
}

Dim::Terms Dim::terms() const { return constant_ ? Terms{{{}, *constant_}} : expression_->terms; }

bool Dim::IsAtLeast(int64_t bound) const {
  if (!expression_) return constant_ && *constant_ >= bound;
  int64_t least = 0;
  for (const auto& [factors, coefficient] : expression_->terms) {
    if (factors.empty()) {
      least = coefficient;
    } else if (coefficient < 0) {
      return false;
    }
  }
  return least >= bound;
}

bool Dim::FitsInBits(int bits) const {
  if (!expression_) return bits == 64 || std::in_range<int32_t>(constant_.value_or(0));
  size_t symbolic_terms = 0;
  return std::ranges::all_of(expression_->terms, [&](const auto& term) {
    const auto& [factors, coefficient] = term;
    const int64_t magnitude = std::abs(coefficient);
    if (factors.empty()) return magnitude < int64_t{1} << (bits == 64 ? 62U : 16U);
    if (bits == 64) {
      const bool is_power = factors.size() > 2 && std::ranges::adjacent_find(factors) != factors.end();
      return magnitude < int64_t{1} << 24U && !is_power;
    }
    return ++symbolic_terms == 1 && magnitude == 1 && factors.size() == 1 &&
           factors[0].text.find('*') == std::string::npos;
  });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.known() || !b.known()) return {};
  if (a.Is(0) || b.Is(0)) return a.Is(0) ? b : a;
  if (a.constant_ && b.constant_) {
    int64_t sum = 0;
    return __builtin_add_overflow(*a.constant_, *b.constant_, &sum) ? Dim() : sum;
  }
  Dim::Terms sum = a.terms();
  for (const auto& [factors, coefficient] : b.terms()) {
    int64_t& total = sum[factors];
    if (__builtin_add_overflow(total, coefficient, &total)) return {};
  }
  return Dim::FromTerms(std::move(sum));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.Is(0) || b.Is(1)) return a;
  if (b.Is(0) || a.Is(1)) return b;
  if (!a.known() || !b.known()) return {};
  int64_t product = 0;
  if (a.constant_ && b.constant_) {
    return __builtin_mul_overflow(*a.constant_, *b.constant_, &product) ? Dim() : product;
  }
  Dim::Terms result;
  for (const auto& [left_factors, left] : a.terms()) {
    for (const auto& [right_factors, right] : b.terms()) {
      std::vector<Dim::Factor> factors;
      std::ranges::merge(left_factors, right_factors, std::back_inserter(factors));
      int64_t& total = result[factors];
      if (__builtin_mul_overflow(left, right, &product) || __builtin_add_overflow(total, product, &total))
        return {};
    }
  }
  return Dim::FromTerms(std::move(result));
}

Dim Dim::FloorDiv(int64_t divisor) const {
  if (!known()) return {};
  if (constant_) return DivMod(*constant_, divisor).first;
  // What is left under the division has no negative term, so a quotient is at least 0, like a symbol.
  Terms whole;
  Terms rest;
  for (const auto& [factors, coefficient] : terms()) {
    std::tie(whole[factors], rest[factors]) = DivMod(coefficient, divisor);
  }
  const Dim remainder = FromTerms(std::move(rest));
  if (!remainder.known()) return {};
  if (remainder.constant_) return FromTerms(std::move(whole));
  const Factor quotient{fmt::format("div({},{})", remainder.text(), divisor),
                        std::make_shared<const Quotient>(Quotient{remainder, divisor})};
  return FromTerms(std::move(whole)) + FromTerms({{{quotient}, 1}});
}

Dim Dim::ExactDiv(const Dim& divisor) const {
  if (!known() || !divisor.known() || divisor.Is(0)) return {};
  if (*this == divisor) return 1;
  const Terms by = divisor.terms();
  const auto& [by_factors, by_coefficient] = *by.begin();
  if (by.size() > 1 || by_coefficient < 0) return {};
  if (Is(0)) return 0;
  Terms quotient;
  for (const auto& [factors, coefficient] : terms()) {
    if (coefficient % by_coefficient != 0 || !std::ranges::includes(factors, by_factors)) return {};
    std::vector<Factor> left;
    std::ranges::set_difference(factors, by_factors, std::back_inserter(left));
    quotient[left] = coefficient / by_coefficient;
  }
  return FromTerms(std::move(quotient));
}

std::string Dim::ToString() const {
  if (constant_) return std::to_string(*constant_);
  return expression_ ? expression_->text : "?";
}

bool ProvablyEqual(std::span<const Dim> a, std::span<const Dim> b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return ProvablyEqual(x, y); });
}

Dim Product(std::span<const Dim> dims) {
  Dim numbers = 1;  // Apart, since a product of expressions is the costly one.
  Dim rest = 1;
  for (const Dim& dim : dims) {
    Dim& product = dim.constant() ? numbers : rest;
    product = product * dim;
  }
  return rest * numbers;
}

std::optional<std::vector<int64_t>> AsConstants(std::span<const Dim> dims) {
  std::vector<int64_t> numbers;
  numbers.reserve(dims.size());
  for (const Dim& dim : dims) {
    if (!dim.constant()) return std::nullopt;
    numbers.push_back(*dim.constant());
  }
  return numbers;
}

std::optional<Dim> Unify(const Dim& a, const Dim& b) {
  if (a.constant() && b.constant() && a != b) return std::nullopt;
  if (IsEarlierNamesake(b, a)) return b;
  return b.constant() || !a.known() || (a.has_local() && b.known() && !b.has_local()) ? b : a;
}

}  // namespace graphkiln
