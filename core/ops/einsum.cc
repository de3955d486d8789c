#include "core/ops/einsum.h"

#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

namespace graphkiln::ops {
namespace {

constexpr char kEllipsis = '*';

std::optional<std::vector<int>> LabelsOf(const std::string& term, int64_t unnamed) {
  if (unnamed < 0 || std::ranges::count(term, kEllipsis) > 1) return std::nullopt;
  std::vector<int> labels;
  for (const char letter : term) {
    if (letter == kEllipsis) {
      for (int label = -static_cast<int>(unnamed); label < 0; ++label) labels.push_back(label);
    } else if (absl::ascii_isalpha(letter)) {
      labels.push_back(letter);
    } else {
      return std::nullopt;
    }
  }
  return labels;
}

}  // namespace

std::optional<Equation> ParseEquation(std::string text, const OpCall& call, size_t inputs) {
  if (std::ranges::count(text, kEllipsis) > 0) return std::nullopt;
  absl::StrReplaceAll({{" ", ""}, {"...", "*"}}, &text);
  const std::vector<std::string> sides = absl::StrSplit(text, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2 || terms.size() != std::min(inputs, call.input_count())) return std::nullopt;

  Equation equation;
  std::map<int, int> uses;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!call.shape(i)) return std::nullopt;
    const int64_t named = std::ssize(terms[i]) - std::ranges::count(terms[i], kEllipsis);
    const std::optional<std::vector<int>> labels = LabelsOf(terms[i], std::ssize(*call.shape(i)) - named);
    if (!labels || labels->size() != call.shape(i)->size()) return std::nullopt;
    for (const int label : equation.inputs.emplace_back(*labels)) ++uses[label];
  }
  if (sides.size() == 1) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) equation.output.push_back(label);
    }
    return equation;
  }
  const auto output = LabelsOf(sides[1], std::distance(uses.begin(), uses.lower_bound(0)));
  if (!output || !std::ranges::all_of(*output, [&](int label) { return uses.erase(label) == 1; }))
    return std::nullopt;
  equation.output = *output;
  return equation;
}

}  // namespace graphkiln::ops
