#include "core/kernels/targets/cpu/source.h"

#include <climits>

#include <fmt/format.h>

#include "core/kernels/targets/cpu/loop_nest.h"
#include "core/kernels/targets/cpu/prelude.h"

namespace graphkiln::kernels {
namespace {

class SourceWriter {
 public:
  explicit SourceWriter(LoopNest nest) : nest_(std::move(nest)), uses_(nest_.pointers.size()) {}

  KernelSource Write(const Target& target) {
    WriteWork();
    const int64_t columns = std::ranges::count(nest_.accumulators, true, &Accumulator::is_column);
    if (columns > 0) WriteFinish();
    Line("int kernel(char* const* data, const i64* n, ParallelFor* parallel_for) {{");
    WriteNumbers("n");
    Line("const Job job = {{data, n, {}, {}, {}, {}}};", nest_.Count(0, nest_.batch),
         nest_.Count(nest_.batch, nest_.outer), nest_.sizes.back(),
         nest_.Count(nest_.outer, nest_.sizes.size() - 1));
    Line("return run(job, {:d}, {}, work, {}, parallel_for);\n}}",
         std::cmp_greater(nest_.accumulators.size(), columns), columns, columns > 0 ? "finish" : "0");
    return {Prelude(target) + '\n' + text_, nest_.numbers, columns, Passes()};
  }

 private:
  // In which passes.
  struct Use {
    int last_load = 0;
    int first_store = INT_MAX;
  };

  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  void WriteNumbers(std::string_view from) {
    for (size_t i = 0; i < nest_.numbers.size(); ++i) Line("const i64 n{0} = {1}[{0}];", i, from);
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
      Line("const i64 i{0} = rest % {1}; rest /= {1};", loop, nest_.sizes[loop]);
    if (loops > 0) Line("const i64 i0 = rest;");
    for (size_t i = 0; i < nest_.pointers.size(); ++i) {
      const Pointer& pointer = nest_.pointers[i];
      if (pointer.is_column != of_columns) continue;
      Line("{} p{} = {}{};", pointer.type.empty() ? "i64" : std::string(pointer.type) + "*", i, pointer.start,
           Moved(pointer, 0, loops));
    }
  }

  std::vector<int> Passes() const {
    std::vector<int> passes;
    for (size_t i = 0; i < uses_.size(); ++i) {
      if (!nest_.pointers[i].type.empty())
        passes.push_back(uses_[i].first_store == INT_MAX ? uses_[i].last_load : uses_[i].first_store);
    }
    return passes;
  }

  static bool IsReadBack(const Item& item, int pass) { return item.kept_at && item.pass < pass; }

  void WriteItem(size_t index, int pass) {
    const Item& item = nest_.items[index];
    const std::optional<size_t> at = IsReadBack(item, pass) ? item.kept_at : item.pointer;
    if (!at) return Line("const V v{} = {};", index, item.formula);
    const Pointer& pointer = nest_.pointers[*at];
    const std::string place = fmt::format("p{}{}", *at, Moved(pointer, nest_.outer, nest_.sizes.size()));
    const std::string& stride = pointer.strides.back();
    uses_[*at].last_load = pass;
    if (item.prim == Prim::kStore) {
      uses_[*at].first_store = std::min(uses_[*at].first_store, pass);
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
        nest_.sizes.size() - 1);
  }

  std::string Partial(size_t accumulator, std::string_view task) const {
    const auto before =
        std::ranges::count(std::span(nest_.accumulators).first(accumulator), true, &Accumulator::is_column);
    const auto all = std::ranges::count(nest_.accumulators, true, &Accumulator::is_column);
    return fmt::format("job.partial[(({}) * job.vectors + vector) * {} + {}]", task, all, before);
  }

  // What is the same all along the row, and then one loop over it for all that can be stored or accumulated
  // by now. What an earlier pass computed is computed again.
  void WritePass(int pass) {
    std::vector<bool> is_needed(nest_.items.size());
    std::vector<size_t> active;
    for (size_t i = 0; i < nest_.items.size(); ++i) {
      const Item& item = nest_.items[i];
      if (item.pass != pass || item.is_column) continue;
      if (!item.varies_in_row) WriteItem(i, pass);
      is_needed[i] = item.varies_in_row && item.prim == Prim::kStore;
    }
    for (size_t a = 0; a < nest_.accumulators.size(); ++a) {
      if (nest_.items[nest_.accumulators[a].operand].pass != pass) continue;
      active.push_back(a);
      is_needed[nest_.accumulators[a].operand] = true;
      if (!nest_.accumulators[a].is_column)
        Line("Wide a{0} = term_{1}(splat(NEUTRAL_{1}));", a, nest_.accumulators[a].kind);
    }
    if (std::ranges::count(is_needed, true) == 0) return;
    for (size_t i = nest_.items.size(); i-- > 0;) {
      is_needed[i] = is_needed[i] && nest_.items[i].varies_in_row;
      if (!is_needed[i] || IsReadBack(nest_.items[i], pass)) continue;
      for (const size_t operand : nest_.items[i].operands) is_needed[operand] = true;
    }
    WriteRowLoop(pass, is_needed, active);
  }

  void WriteRowLoop(int pass, const std::vector<bool>& is_needed, std::span<const size_t> active) {
    for (size_t loop = nest_.outer; loop + 1 < nest_.sizes.size(); ++loop)
      Line("for (i64 i{0} = 0; i{0} < {1}; ++i{0})", loop, nest_.sizes[loop]);
    OpenVectorLoop();
    // What is read back comes first, since this pass may store a result in its place.
    for (const bool is_read_back : {true, false}) {
      for (size_t i = 0; i < nest_.items.size(); ++i) {
        if (is_needed[i] && IsReadBack(nest_.items[i], pass) == is_read_back) WriteItem(i, pass);
      }
    }
    for (const size_t a : active) {
      const auto& [kind, operand, is_column] = nest_.accumulators[a];
      if (is_column) Line("{0} = join_{1}({0}, term_{1}(v{2}));", Partial(a, "task"), kind, operand);
      if (!is_column)
        Line("a{0} = join_{1}(a{0}, term_{1}(keep(v{2}, lanes, NEUTRAL_{1})));", a, kind, operand);
    }
    Line("}}");
    for (const size_t a : active) {
      if (!nest_.accumulators[a].is_column) Line("a{0} = fold_{1}(a{0});", a, nest_.accumulators[a].kind);
    }
  }

  void WriteWork() {
    OpenTasks("work");
    Line("const i64 batch = task / job.tiles / job.chunks, chunk = task / job.tiles % job.chunks;");
    for (size_t a = 0; a < nest_.accumulators.size(); ++a) {
      if (nest_.accumulators[a].is_column)
        Line("for (i64 vector = 0; vector < job.vectors; ++vector) {0} = term_{1}(splat(NEUTRAL_{1}));",
             Partial(a, "task"), nest_.accumulators[a].kind);
    }
    Line("for (i64 row = chunk * job.chunk, last = least(row + job.chunk, job.rows); row < last;) {{");
    WritePointers("batch * job.rows + row", nest_.outer, false);
    // Rows follow each other at fixed strides until the innermost of their loops ends.
    Line("for (const i64 turn = {}; row < turn; ++row) {{",
         nest_.outer == 0
             ? "last"
             : fmt::format("least(last, row + {} - i{})", nest_.sizes[nest_.outer - 1], nest_.outer - 1));
    for (int pass = 0; pass <= std::ranges::max(nest_.items, {}, &Item::pass).pass; ++pass) WritePass(pass);
    for (size_t i = 0; i < nest_.pointers.size() && nest_.outer > 0; ++i) {
      if (!nest_.pointers[i].is_column) Line("p{} += {};", i, nest_.pointers[i].strides[nest_.outer - 1]);
    }
    Line("}}\n}}\n}}\n}}");
  }

  // Joins the chunks' accumulators, in their order.
  void WriteFinish() {
    OpenTasks("finish");
    Line("const i64 batch = task / job.tiles;");
    WritePointers("batch", nest_.batch, true);
    Line("const i64 head = batch * job.chunks * job.tiles + tile;");
    Line(
        "for (i64 chunk = 1; chunk < job.chunks; ++chunk) for (i64 vector = 0; vector < job.vectors; "
        "++vector) {{");
    for (size_t a = 0; a < nest_.accumulators.size(); ++a) {
      if (nest_.accumulators[a].is_column)
        Line("{0} = join_{1}({0}, {2});", Partial(a, "head"), nest_.accumulators[a].kind,
             Partial(a, "head + chunk * job.tiles"));
    }
    Line("}}");
    OpenVectorLoop();
    for (size_t a = 0; a < nest_.accumulators.size(); ++a) {
      if (nest_.accumulators[a].is_column) Line("const Wide a{} = {};", a, Partial(a, "head"));
    }
    for (size_t i = 0; i < nest_.items.size(); ++i) {
      if (nest_.items[i].is_column) WriteItem(i, nest_.items[i].pass);
    }
    Line("}}\n}}\n}}");
  }

  const LoopNest nest_;
  std::vector<Use> uses_;  // By pointer.
  std::string text_;
};

}  // namespace

KernelSource WriteSource(const Graph& graph, NodeId kernel, const Target& target) {
  return SourceWriter(ReadLoopNest(graph, kernel)).Write(target);
}

}  // namespace graphkiln::kernels
