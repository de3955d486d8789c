#include "core/kernels/targets/cpu/loop_nest.h"

#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/outlining.h"

namespace graphkiln::kernels {
namespace {

std::string_view TypeName(DType dtype) {
  constexpr auto kNames = std::to_array<std::pair<DType, std::string_view>>({{DType::kF32, "f32"},
                                                                             {DType::kBF16, "bf16"},
                                                                             {DType::kBool, "boolean"},
                                                                             {DType::kF64, "f64"},
                                                                             {DType::kI32, "i32"},
                                                                             {DType::kI64, "i64"}});
  const auto* found = std::ranges::find(kNames, dtype, [](const auto& entry) { return entry.first; });
  Require(found != kNames.end(), "an element type that kernels lack");
  return found->second;
}

std::string Literal(double number) {
  if (std::isnan(number)) return "__builtin_nanf(\"\")";
  if (std::isinf(number)) return number < 0 ? "-__builtin_inff()" : "__builtin_inff()";
  return fmt::format("(f32){:a}", number);
}

std::vector<std::string_view> AccumulatorsOf(Prim prim) {
  if (IsSpread(prim)) return {"sum", "squares"};
  return {prim == Prim::kMean ? "sum" : InfoOf(prim).name};
}

class NestReader {
 public:
  NestReader(const Graph& graph, LoopNest& nest) : graph_(graph), nest_(nest) {}

  void Read(const Node& kernel) {
    const Region& body = graph_.region(RegionsOf(kernel)[0]);
    for (const Dim& size : ShapeOf(graph_, body.results[0])) nest_.sizes.push_back(Number(size.ToString()));
    nest_.batch = IntOr(kernel.attributes, kBatchLoops, 0);
    nest_.outer = nest_.sizes.size() - IntOr(kernel.attributes, kInnerLoops, 1);
    const auto offsets = AttributeOr(kernel.attributes, kOffsets, std::vector<std::string>());
    for (const ValueId param : body.params)
      AddItem(param, {.pointer = AddPointer(param, Number(offsets[slots_]))});
    for (const NodeId id : body.nodes) AddOp(id);
    KeepBetweenPasses();
  }

 private:
  std::string Number(std::string size) {
    nest_.numbers.push_back(std::move(size));
    return fmt::format("n{}", nest_.numbers.size() - 1);
  }

  size_t AddPointer(ValueId value, const std::string& offset, bool is_position = false) {
    Pointer pointer{.start = offset};
    if (!is_position) {
      pointer.type = TypeName(graph_.type(value).dtype);
      pointer.start = fmt::format("({}*)job.data[{}] + {}", pointer.type, slots_++, offset);
    }
    for (const Dim& stride : Strided::Whole(graph_, value).strides)
      pointer.strides.push_back(stride.Is(0) || stride.Is(1) ? stride.ToString() : Number(stride.ToString()));
    nest_.pointers.push_back(std::move(pointer));
    return nest_.pointers.size() - 1;
  }

  void AddItem(ValueId value, Item item) {
    if (item.pointer) {
      const std::span<const std::string> inner =
          std::span(nest_.pointers[*item.pointer].strides).subspan(nest_.outer);
      nest_.pointers[*item.pointer].is_column = item.is_column;
      item.varies_in_row =
          std::ranges::any_of(inner, [](const std::string& stride) { return stride != "0"; });
    }
    indices_[value] = nest_.items.size();
    nest_.items.push_back(std::move(item));
  }

  void AddOp(NodeId id) {
    const Node& node = graph_.node(id);
    const ValueId output = node.outputs[0];
    Item item{.prim = PrimOf(graph_, id)};
    for (const ValueId input : node.inputs) {
      const Item& operand = nest_.items[item.operands.emplace_back(indices_.at(input))];
      item.pass = std::max(item.pass, operand.pass);
      item.varies_in_row |= operand.varies_in_row;
      item.is_column |= operand.is_column;
    }
    const auto text = [&](std::string_view name) {
      return AttributeOr(node.attributes, name, std::string());
    };
    const std::string_view name = InfoOf(item.prim).name;
    if (item.prim == Prim::kScalar) {
      item.formula = fmt::format("splat({})", Literal(AttributeOr(node.attributes, "value", 0.0)));
    } else if (item.prim == Prim::kSize) {
      item.formula = fmt::format("splat({})", Number(text("size")));
    } else if (item.prim == Prim::kPosition) {
      item.pointer = AddPointer(output, Number(text(kOffset)), true);
    } else if (item.prim == Prim::kStore) {
      item.pointer = AddPointer(output, "0");
    } else if (KindOf(item.prim) == Kind::kReduction) {
      AddReduction(item, std::cmp_less(IntsOf(node, kAxes).back(), nest_.outer));
    } else {
      const std::string type =
          item.prim == Prim::kCopy ? fmt::format("_{}", TypeName(graph_.type(output).dtype)) : "";
      item.formula = fmt::format("k_{}{}(v{})", name, type, fmt::join(item.operands, ", v"));
    }
    AddItem(output, std::move(item));
  }

  void AddReduction(Item& item, bool is_column) {
    for (const std::string_view kind : AccumulatorsOf(item.prim)) {
      const Accumulator wanted{kind, item.operands[0], is_column};
      item.accumulators.push_back(std::ranges::find(nest_.accumulators, wanted) - nest_.accumulators.begin());
      if (item.accumulators.back() == nest_.accumulators.size()) nest_.accumulators.push_back(wanted);
    }
    item.formula = fmt::format(
        "k_{}({}, a{})", InfoOf(item.prim).name,
        is_column ? nest_.Count(nest_.batch, nest_.outer) : nest_.Count(nest_.outer, nest_.sizes.size()),
        fmt::join(item.accumulators, ", a"));
    item.operands.clear();
    item.is_column = is_column;
    item.varies_in_row = false;
    ++item.pass;
  }

  // That has more than a row's results to store.
  int LastPass() const {
    int last = 0;
    for (const Item& item : nest_.items) {
      if (item.varies_in_row) last = std::max(last, item.pass);
    }
    return last;
  }

  // A later pass reads back what an earlier one has stored. A dear value that the last pass needs again, such
  // as a softmax's exp, waits in the place of one of that pass's results.
  void KeepBetweenPasses() {
    const int last_pass = LastPass();
    std::optional<size_t> spare;
    std::vector<bool> is_read_last(nest_.items.size());
    for (const Item& item : nest_.items) {
      for (const size_t operand : item.operands)
        is_read_last[operand] = is_read_last[operand] || item.pass == last_pass;
      if (item.prim != Prim::kStore || !item.varies_in_row || item.is_column ||
          nest_.pointers[*item.pointer].strides.back() != "1")
        continue;
      if (nest_.items[item.operands[0]].varies_in_row && item.pass < last_pass)
        nest_.items[item.operands[0]].kept_at = item.pointer;
      if (item.pass == last_pass && nest_.pointers[*item.pointer].type == "f32") spare = item.pointer;
    }
    for (size_t i = 0; i < nest_.items.size() && spare; ++i) {
      Item& item = nest_.items[i];
      if (item.kept_at || !item.varies_in_row || item.pass >= last_pass || !is_read_last[i] ||
          InfoOf(item.prim).work < InfoOf(Prim::kExp).work)
        continue;
      item.kept_at = std::exchange(spare, {});
      nest_.items.push_back({.prim = Prim::kStore,
                             .operands = {i},
                             .pointer = item.kept_at,
                             .pass = item.pass,
                             .varies_in_row = true});
    }
  }

  const Graph& graph_;
  LoopNest& nest_;
  size_t slots_ = 0;
  absl::flat_hash_map<ValueId, size_t> indices_;
};

}  // namespace

std::string LoopNest::Count(size_t first, size_t end) const {
  return first == end ? "1"
                      : fmt::format("{}", fmt::join(std::span(sizes).subspan(first, end - first), " * "));
}

LoopNest ReadLoopNest(const Graph& graph, NodeId kernel) {
  LoopNest nest;
  NestReader(graph, nest).Read(graph.node(kernel));
  return nest;
}

}  // namespace graphkiln::kernels
