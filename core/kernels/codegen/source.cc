#include "core/kernels/codegen/source.h"

#include <cmath>

#include <fmt/format.h>

#include "core/kernels/codegen/prelude.h"
#include "core/kernels/kernel_node.h"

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
  if (prim == Prim::kVariance) return {"sum", "squares"};
  return {prim == Prim::kMean ? "sum" : InfoOf(prim).name};
}

// A place in memory; or, with no type, the count of a position.
struct Pointer {
  std::string_view type;
  std::string start;
  std::vector<std::string> strides;  // By loop: "0", "1" or a variable.
  bool is_column = false;
  int last_load = 0;  // The pass.
  int first_store = INT_MAX;
};

// A load, a leaf or an op of the body. Its variable is v<index>.
struct Item {
  Prim prim = Prim::kNone;
  std::vector<size_t> operands;
  std::string formula;  // Empty for a load.
  std::optional<size_t> pointer;
  std::optional<size_t> kept_at;  // Where later passes find it.
  std::vector<size_t> accumulators;
  int pass = 0;  // How many passes over the row come before it.
  bool varies_in_row = false;
  bool is_column = false;
};

struct Accumulator {
  std::string_view kind;
  size_t operand = 0;
  bool is_column = false;

  friend bool operator==(const Accumulator&, const Accumulator&) = default;
};

class SourceWriter {
 public:
  SourceWriter(const Graph& graph, NodeId kernel) : graph_(graph) {
    const Node& node = graph.node(kernel);
    const Region& body = graph.region(RegionsOf(node)[0]);
    for (const Dim& size : ShapeOf(graph, body.results[0])) sizes_.push_back(Number(size.ToString()));
    batch_ = IntOr(node.attributes, kBatchLoops, 0);
    outer_ = sizes_.size() - IntOr(node.attributes, kInnerLoops, 1);
    const auto offsets = AttributeOr(node.attributes, kOffsets, std::vector<std::string>());
    for (const ValueId param : body.params)
      AddItem(param, {.pointer = AddPointer(param, Number(offsets[slots_]))});
    for (const NodeId id : body.nodes) AddOp(id);
    for (const Item& item : items_) {
      if (item.varies_in_row) last_pass_ = std::max(last_pass_, item.pass);
    }
    KeepBetweenPasses();
  }

  KernelSource Write(const Target& target) {
    WriteWork();
    const int64_t columns = std::ranges::count(accumulators_, true, &Accumulator::is_column);
    if (columns > 0) WriteFinish();
    Line("int kernel(char* const* data, const i64* n, ParallelFor* parallel_for) {{");
    WriteNumbers("n");
    Line("const Job job = {{data, n, {}, {}, {}, {}}};", Count(0, batch_), Count(batch_, outer_),
         sizes_.back(), Count(outer_, sizes_.size() - 1));
    Line("return run(job, {:d}, {}, work, {}, parallel_for);\n}}",
         std::cmp_greater(accumulators_.size(), columns), columns, columns > 0 ? "finish" : "0");
    return {fmt::format("#define LANES {}{}\n{}", target.lanes, Prelude(), text_), std::move(numbers_),
            columns, Passes()};
  }

 private:
  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  std::string Number(std::string size) {
    numbers_.push_back(std::move(size));
    return fmt::format("n{}", numbers_.size() - 1);
  }

  std::string Count(size_t first, size_t end) const {
    return first == end ? "1"
                        : fmt::format("{}", fmt::join(std::span(sizes_).subspan(first, end - first), " * "));
  }

  size_t AddPointer(ValueId value, const std::string& offset, bool is_position = false) {
    Pointer pointer{.start = offset};
    if (!is_position) {
      pointer.type = TypeName(graph_.type(value).dtype);
      pointer.start = fmt::format("({}*)job.data[{}] + {}", pointer.type, slots_++, offset);
    }
    for (const Dim& stride : Strided::Whole(graph_, value).strides)
      pointer.strides.push_back(stride.Is(0) || stride.Is(1) ? stride.ToString() : Number(stride.ToString()));
    pointers_.push_back(std::move(pointer));
    return pointers_.size() - 1;
  }

  void AddItem(ValueId value, Item item) {
    if (item.pointer) {
      const std::span<const std::string> inner = std::span(pointers_[*item.pointer].strides).subspan(outer_);
      pointers_[*item.pointer].is_column = item.is_column;
      item.varies_in_row =
          std::ranges::any_of(inner, [](const std::string& stride) { return stride != "0"; });
    }
    indices_[value] = items_.size();
    items_.push_back(std::move(item));
  }

  void AddOp(NodeId id) {
    const Node& node = graph_.node(id);
    const ValueId output = node.outputs[0];
    Item item{.prim = PrimOf(graph_, id)};
    for (const ValueId input : node.inputs) {
      const Item& operand = items_[item.operands.emplace_back(indices_.at(input))];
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
      AddReduction(item, std::cmp_less(IntsOf(node, kAxes).back(), outer_));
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
      item.accumulators.push_back(std::ranges::find(accumulators_, wanted) - accumulators_.begin());
      if (item.accumulators.back() == accumulators_.size()) accumulators_.push_back(wanted);
    }
    item.formula = fmt::format("k_{}({}, a{})", InfoOf(item.prim).name,
                               is_column ? Count(batch_, outer_) : Count(outer_, sizes_.size()),
                               fmt::join(item.accumulators, ", a"));
    item.operands.clear();
    item.is_column = is_column;
    item.varies_in_row = false;
    ++item.pass;
  }

  // A later pass reads back what an earlier one has stored. A dear value that the last pass needs again, such
  // as a softmax's exp, waits in the place of one of that pass's results.
  void KeepBetweenPasses() {
    std::optional<size_t> spare;
    std::vector<bool> is_read_last(items_.size());
    for (const Item& item : items_) {
      for (const size_t operand : item.operands)
        is_read_last[operand] = is_read_last[operand] || item.pass == last_pass_;
      if (item.prim != Prim::kStore || !item.varies_in_row || item.is_column ||
          pointers_[*item.pointer].strides.back() != "1")
        continue;
      if (items_[item.operands[0]].varies_in_row && item.pass < last_pass_)
        items_[item.operands[0]].kept_at = item.pointer;
      if (item.pass == last_pass_ && pointers_[*item.pointer].type == "f32") spare = item.pointer;
    }
    for (size_t i = 0; i < items_.size() && spare; ++i) {
      Item& item = items_[i];
      if (item.kept_at || !item.varies_in_row || item.pass >= last_pass_ || !is_read_last[i] ||
          InfoOf(item.prim).work < InfoOf(Prim::kExp).work)
        continue;
      item.kept_at = std::exchange(spare, {});
      items_.push_back({.prim = Prim::kStore,
                        .operands = {i},
                        .pointer = item.kept_at,
                        .pass = item.pass,
                        .varies_in_row = true});
    }
  }

  void WriteNumbers(std::string_view from) {
    for (size_t i = 0; i < numbers_.size(); ++i) Line("const i64 n{0} = {1}[{0}];", i, from);
  }

  void OpenTasks(std::string_view function) {
    Line("static void {}(i64 first, i64 end, void* given) {{\nconst Job job = *(const Job*)given;", function);
    WriteNumbers("job.n");
    Line("for (i64 task = first; task < end; ++task) {{");
    Line(
        "const i64 tile = task % job.tiles, start = tile * job.tile, stop = least(start + job.tile, "
        "job.width);");
  }

  static std::string Moved(const Pointer& pointer, size_t first, size_t end) {
    std::string text;
    for (size_t loop = first; loop < end; ++loop) {
      if (pointer.strides[loop] != "0") text += fmt::format(" + i{} * {}", loop, pointer.strides[loop]);
    }
    return text;
  }

  // Declares the indices of the first `loops` loops, and the pointers of columns or of all else.
  void WritePointers(std::string_view flat_index, size_t loops, bool of_columns) {
    Line("i64 rest = {};", flat_index);
    for (size_t loop = loops; loop-- > 1;)
      Line("const i64 i{0} = rest % {1}; rest /= {1};", loop, sizes_[loop]);
    if (loops > 0) Line("const i64 i0 = rest;");
    for (size_t i = 0; i < pointers_.size(); ++i) {
      const Pointer& pointer = pointers_[i];
      if (pointer.is_column != of_columns) continue;
      Line("{} p{} = {}{};", pointer.type.empty() ? "i64" : std::string(pointer.type) + "*", i, pointer.start,
           Moved(pointer, 0, loops));
    }
  }

  std::vector<int> Passes() const {
    std::vector<int> passes;
    for (const Pointer& pointer : pointers_) {
      if (!pointer.type.empty())
        passes.push_back(pointer.first_store == INT_MAX ? pointer.last_load : pointer.first_store);
    }
    return passes;
  }

  static bool IsReadBack(const Item& item, int pass) { return item.kept_at && item.pass < pass; }

  void WriteItem(size_t index, int pass) {
    const Item& item = items_[index];
    const std::optional<size_t> at = IsReadBack(item, pass) ? item.kept_at : item.pointer;
    if (!at) return Line("const V v{} = {};", index, item.formula);
    Pointer& pointer = pointers_[*at];
    const std::string place = fmt::format("p{}{}", *at, Moved(pointer, outer_, sizes_.size()));
    const std::string& stride = pointer.strides.back();
    pointer.last_load = pass;
    if (item.prim == Prim::kStore) {
      pointer.first_store = std::min(pointer.first_store, pass);
      if (stride == "0") return Line("put_{}({}, v{}[0]);", pointer.type, place, item.operands[0]);
      if (stride == "1") return Line("store_{}({}, lanes, v{});", pointer.type, place, item.operands[0]);
      return Line("scatter_{}({}, {}, lanes, v{});", pointer.type, place, stride, item.operands[0]);
    }
    if (pointer.type.empty()) return Line("const V v{} = positions({}, {});", index, place, stride);
    if (stride == "0") return Line("const V v{} = splat(get_{}({}));", index, pointer.type, place);
    if (stride == "1") return Line("const V v{} = load_{}({}, lanes);", index, pointer.type, place);
    Line("const V v{} = gather_{}({}, {}, lanes);", index, pointer.type, place, stride);
  }

  void OpenVectorLoop() {
    Line(
        "for (i64 i{0} = start, vector = 0; i{0} < stop; i{0} += LANES, ++vector) {{\nconst i64 lanes = "
        "least(stop - i{0}, LANES);",
        sizes_.size() - 1);
  }

  std::string Partial(size_t accumulator, std::string_view task) const {
    const auto before =
        std::ranges::count(std::span(accumulators_).first(accumulator), true, &Accumulator::is_column);
    const auto all = std::ranges::count(accumulators_, true, &Accumulator::is_column);
    return fmt::format("job.partial[(({}) * job.vectors + vector) * {} + {}]", task, all, before);
  }

  // What is the same all along the row, and then one loop over it for all that can be stored or accumulated
  // by now. What an earlier pass computed is computed again.
  void WritePass(int pass) {
    std::vector<bool> is_needed(items_.size());
    std::vector<size_t> active;
    for (size_t i = 0; i < items_.size(); ++i) {
      const Item& item = items_[i];
      if (item.pass != pass || item.is_column) continue;
      if (!item.varies_in_row) WriteItem(i, pass);
      is_needed[i] = item.varies_in_row && item.prim == Prim::kStore;
    }
    for (size_t a = 0; a < accumulators_.size(); ++a) {
      if (items_[accumulators_[a].operand].pass != pass) continue;
      active.push_back(a);
      is_needed[accumulators_[a].operand] = true;
      if (!accumulators_[a].is_column)
        Line("Wide a{0} = term_{1}(splat(NEUTRAL_{1}));", a, accumulators_[a].kind);
    }
    if (std::ranges::count(is_needed, true) == 0) return;
    for (size_t i = items_.size(); i-- > 0;) {
      is_needed[i] = is_needed[i] && items_[i].varies_in_row;
      if (!is_needed[i] || IsReadBack(items_[i], pass)) continue;
      for (const size_t operand : items_[i].operands) is_needed[operand] = true;
    }
    WriteRowLoop(pass, is_needed, active);
  }

  void WriteRowLoop(int pass, const std::vector<bool>& is_needed, std::span<const size_t> active) {
    for (size_t loop = outer_; loop + 1 < sizes_.size(); ++loop)
      Line("for (i64 i{0} = 0; i{0} < {1}; ++i{0})", loop, sizes_[loop]);
    OpenVectorLoop();
    // What is read back comes first, since this pass may store a result in its place.
    for (const bool is_read_back : {true, false}) {
      for (size_t i = 0; i < items_.size(); ++i) {
        if (is_needed[i] && IsReadBack(items_[i], pass) == is_read_back) WriteItem(i, pass);
      }
    }
    for (const size_t a : active) {
      const auto& [kind, operand, is_column] = accumulators_[a];
      if (is_column) Line("{0} = join_{1}({0}, term_{1}(v{2}));", Partial(a, "task"), kind, operand);
      if (!is_column)
        Line("a{0} = join_{1}(a{0}, term_{1}(keep(v{2}, lanes, NEUTRAL_{1})));", a, kind, operand);
    }
    Line("}}");
    for (const size_t a : active) {
      if (!accumulators_[a].is_column) Line("a{0} = fold_{1}(a{0});", a, accumulators_[a].kind);
    }
  }

  void WriteWork() {
    OpenTasks("work");
    Line("const i64 batch = task / job.tiles / job.chunks, chunk = task / job.tiles % job.chunks;");
    for (size_t a = 0; a < accumulators_.size(); ++a) {
      if (accumulators_[a].is_column)
        Line("for (i64 vector = 0; vector < job.vectors; ++vector) {0} = term_{1}(splat(NEUTRAL_{1}));",
             Partial(a, "task"), accumulators_[a].kind);
    }
    Line("for (i64 row = chunk * job.chunk, last = least(row + job.chunk, job.rows); row < last;) {{");
    WritePointers("batch * job.rows + row", outer_, false);
    // Rows follow each other at fixed strides until the innermost of their loops ends.
    Line("for (const i64 turn = {}; row < turn; ++row) {{",
         outer_ == 0 ? "last" : fmt::format("least(last, row + {} - i{})", sizes_[outer_ - 1], outer_ - 1));
    for (int pass = 0; pass <= std::ranges::max(items_, {}, &Item::pass).pass; ++pass) WritePass(pass);
    for (size_t i = 0; i < pointers_.size() && outer_ > 0; ++i) {
      if (!pointers_[i].is_column) Line("p{} += {};", i, pointers_[i].strides[outer_ - 1]);
    }
    Line("}}\n}}\n}}\n}}");
  }

  // Joins the chunks' accumulators, in their order.
  void WriteFinish() {
    OpenTasks("finish");
    Line("const i64 batch = task / job.tiles;");
    WritePointers("batch", batch_, true);
    Line("const i64 head = batch * job.chunks * job.tiles + tile;");
    Line(
        "for (i64 chunk = 1; chunk < job.chunks; ++chunk) for (i64 vector = 0; vector < job.vectors; "
        "++vector) {{");
    for (size_t a = 0; a < accumulators_.size(); ++a) {
      if (accumulators_[a].is_column)
        Line("{0} = join_{1}({0}, {2});", Partial(a, "head"), accumulators_[a].kind,
             Partial(a, "head + chunk * job.tiles"));
    }
    Line("}}");
    OpenVectorLoop();
    for (size_t a = 0; a < accumulators_.size(); ++a) {
      if (accumulators_[a].is_column) Line("const Wide a{} = {};", a, Partial(a, "head"));
    }
    for (size_t i = 0; i < items_.size(); ++i) {
      if (items_[i].is_column) WriteItem(i, items_[i].pass);
    }
    Line("}}\n}}\n}}");
  }

  const Graph& graph_;
  std::vector<std::string> numbers_;
  std::vector<std::string> sizes_;
  size_t batch_ = 0;  // Loops before this are batch loops,
  size_t outer_ = 0;  // and those from here on are inner ones.
  size_t slots_ = 0;
  int last_pass_ = 0;  // That has more than a row's results to store.
  std::vector<Pointer> pointers_;
  std::vector<Item> items_;
  absl::flat_hash_map<ValueId, size_t> indices_;
  std::vector<Accumulator> accumulators_;
  std::string text_;
};

}  // namespace

KernelSource WriteSource(const Graph& graph, NodeId kernel, const Target& target) {
  return SourceWriter(graph, kernel).Write(target);
}

}  // namespace graphkiln::kernels
