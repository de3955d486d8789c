#include "core/executable/size_table.h"

#include "core/base/text.h"

namespace graphkiln::executable {
namespace {

using v1::Size;

bool HasRightArity(const Size::Operation& operation) {
  const int count = operation.operands_size();
  if (operation.operator_() == Size::OPERATOR_UNSPECIFIED || !Size::Operator_IsValid(operation.operator_()))
    return false;
  if (operation.operator_() <= Size::OPERATOR_MAX) return count >= 2;
  return count == (operation.operator_() <= Size::OPERATOR_POWER ? 2 : 1);
}

Dim OperationAsDim(const Size::Operation& operation, const Dims& earlier) {
  Dim result = earlier[operation.operands(0)];
  for (int i = 1; i < operation.operands_size(); ++i) {
    const Dim& operand = earlier[operation.operands(i)];
    if (operation.operator_() == Size::OPERATOR_ADD) {
      result = result + operand;
    } else if (operation.operator_() == Size::OPERATOR_MULTIPLY) {
      result = result * operand;
    } else if (operation.operator_() == Size::OPERATOR_FLOOR_DIVIDE && operand.constant() > 0) {
      result = result.FloorDiv(*operand.constant());
    } else {
      return {};
    }
  }
  return operation.operands_size() > 1 ? result : Dim();
}

}  // namespace

Status CheckSizes(const Sizes& sizes) {
  for (int position = 0; position < sizes.size(); ++position) {
    const Size& size = sizes[position];
    const auto is_earlier = [&](uint32_t other) { return std::cmp_less(other, position); };
    if (size.kind_case() == Size::KIND_NOT_SET || (size.has_operation() && !HasRightArity(size.operation())))
      return Invalid("size {} has no kind, an unknown operator or the wrong number of operands", position);
    if (!std::ranges::all_of(size.operation().operands(), is_earlier) ||
        (size.symbol().has_definition() && !is_earlier(size.symbol().definition())))
      return Invalid("size {} refers to one that does not come before it", position);
  }
  return OkStatus();
}

std::set<std::string> DefinedSymbols(const Sizes& sizes) {
  std::set<std::string> names;
  for (const Size& size : sizes) {
    if (size.symbol().has_definition()) names.insert(size.symbol().name());
  }
  return names;
}

Dims AsDims(const Sizes& sizes) {
  Dims dims;
  for (const Size& size : sizes) {
    Dim dim;
    if (size.has_integer()) dim = size.integer();
    if (size.has_symbol()) dim = Dim::Symbol(size.symbol().name());
    if (size.has_operation()) dim = OperationAsDim(size.operation(), dims);
    dims.push_back(dim.known() ? dim : Dim::Local(std::to_string(dims.size())));
  }
  return dims;
}

void SizeTable::Bind(const std::string& symbol, uint32_t variable) {
  Size size;
  size.mutable_symbol()->set_name(symbol);
  size.mutable_symbol()->set_variable(variable);
  computable_symbols_[symbol] = Append(std::move(size));
}

Status SizeTable::Define(const Sizes& definitions) {
  std::vector<uint32_t> positions;
  for (Size size : definitions) {
    const std::string symbol = size.symbol().name();
    if (const auto known = computable_symbols_.find(symbol);
        size.has_symbol() && known != computable_symbols_.end()) {
      positions.push_back(known->second);
      continue;
    }
    if (size.has_symbol()) {
      if (!size.symbol().has_definition())
        return Invalid("a size is defined by the symbol {}, which no input gives", Cite(symbol));
      size.mutable_symbol()->set_definition(positions[size.symbol().definition()]);
      computable_symbols_[symbol] = sizes_.size();
    } else if (size.has_operation()) {
      for (uint32_t& operand : *size.mutable_operation()->mutable_operands()) operand = positions[operand];
    }
    positions.push_back(Append(std::move(size)));
  }
  return OkStatus();
}

bool SizeTable::IsComputable(const Dim& size) const {
  return size.AllSymbols([&](const std::string& symbol) { return computable_symbols_.contains(symbol); });
}

uint32_t SizeTable::Add(const Dim& size) {
  if (const auto found = positions_.find(size); found != positions_.end()) return found->second;
  Size entry;
  uint32_t position = 0;
  if (size.constant()) {
    entry.set_integer(*size.constant());
    position = Append(std::move(entry));
  } else if (const std::optional<std::string> symbol = size.symbol()) {
    entry.mutable_symbol()->set_name(AsUtf8(*symbol));
    position =
        computable_symbols_.contains(*symbol) ? computable_symbols_[*symbol] : Append(std::move(entry));
  } else {
    std::vector<uint32_t> terms;
    for (const auto& [factors, coefficient] : size.terms()) {
      std::vector<uint32_t> parts;
      if (coefficient != 1 || factors.empty()) parts.push_back(Add(coefficient));
      for (const Dim::Factor& factor : factors) parts.push_back(AddFactor(factor));
      terms.push_back(Combine(Size::OPERATOR_MULTIPLY, parts));
    }
    position = Combine(Size::OPERATOR_ADD, terms);
  }
  return positions_[size] = position;
}

uint32_t SizeTable::AddFactor(const Dim::Factor& factor) {
  if (!factor.quotient) return Add(Dim::Symbol(factor.symbol()));
  return Combine(Size::OPERATOR_FLOOR_DIVIDE,
                 {Add(factor.quotient->dividend), Add(factor.quotient->divisor)});
}

uint32_t SizeTable::Combine(Size::Operator op, const std::vector<uint32_t>& operands) {
  if (operands.size() == 1) return operands[0];
  Size size;
  size.mutable_operation()->set_operator_(op);
  size.mutable_operation()->mutable_operands()->Assign(operands.begin(), operands.end());
  return Append(std::move(size));
}

uint32_t SizeTable::Append(Size size) {
  *sizes_.Add() = std::move(size);
  return sizes_.size() - 1;
}

}  // namespace graphkiln::executable
