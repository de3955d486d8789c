// In the source, n0 is a parameter, i0 a loop's index, p0 a pointer into the current row, v0 an instruction's
// value and a0 an accumulator.
#include "core/kernels/targets/cpu/emitter.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/kernels/targets/cpu/c_text.h"
#include "core/kernels/targets/cpu/gather_text.h"

namespace graphkiln::kernels::cpu {
namespace {

using rows::RowPass;
using rows::Schedule;
using rows::Step;

// What the loops from `first` until just before `end` add to an index.
std::string LoopTerms(const AffineIndex& index, size_t first, size_t end) {
  std::string text;
  for (size_t loop = first; loop < end; ++loop) {
    if (!index.strides[loop].Is(0)) text += fmt::format(" + i{} * {}", loop, CSize(index.strides[loop]));
  }
  return text;
}

class CEmitter {
 public:
  CEmitter(const LoopNest& nest, const Schedule& schedule)
      : nest_(nest),
        schedule_(schedule),
        first_outer_(nest.FirstLoop(LoopRole::kOuter)),
        first_inner_(nest.FirstLoop(LoopRole::kInner)),
        last_loop_(nest.loops.size() - 1) {
    for (size_t position = 0; position < nest.instructions.size(); ++position) {
      if (nest.instructions[position].index()) pointers_.push_back(position);
    }
    for (size_t a = 0; a < schedule.accumulators.size(); ++a) {
      if (schedule.accumulators[a].is_column) columns_.push_back(a);
    }
  }

  std::string Emit() && {
    EmitUses();
    EmitWork();
    if (!columns_.empty()) EmitFinish();
    Line("int kernel(char* const* data, const i64* n, ParallelFor* parallel_for) {{");
    EmitParameters("n");
    Line("int fault = 0;");
    Line("const Job job = {{data, n, {}, {}, {}, {}, .fault = &fault}};", TripCount(0, first_outer_),
         TripCount(first_outer_, first_inner_), LoopSize(last_loop_), TripCount(first_inner_, last_loop_));
    const bool reduces_rows = schedule_.accumulators.size() > columns_.size();
    Line("return run(job, {:d}, {}, work, {}, parallel_for) ? 1 : fault;\n}}", reduces_rows, columns_.size(),
         columns_.empty() ? "0" : "finish");
    return std::move(text_);
  }

 private:
  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  // Types come first, since gathers need their loads.
  void EmitUses() {
    std::vector<std::string> uses;
    const auto use = [&](std::string macro) {
      if (!macro.empty() && std::ranges::count(uses, macro) == 0) uses.push_back(std::move(macro));
    };
    for (const NestBuffer& buffer : nest_.buffers) {
      if (IsInteger(buffer.dtype) || buffer.dtype == DType::kF16) use("USE_" + CType(buffer.dtype));
    }
    for (size_t a = 0; a < schedule_.accumulators.size(); ++a) {
      if (IsInteger(DTypeOf(schedule_.accumulators[a].operand))) use("USE_" + AccumulatorName(a));
    }
    for (const size_t position : pointers_) {
      if (KindOf(nest_.instructions[position].prim) == Kind::kIndexing) use(Gathered(position).use);
    }
    for (const std::string& macro : uses) Line("{}", macro);
  }

  GatherText Gathered(size_t position) const {
    return CGather(nest_, position, [&](size_t indexed) { return Element(indexed); });
  }

  std::string LoopSize(size_t loop) const { return CSize(nest_.loops[loop].size); }

  // Of the loops from `first` until just before `end`, together.
  std::string TripCount(size_t first, size_t end) const {
    std::string text = first == end ? "1" : LoopSize(first);
    for (size_t loop = first + 1; loop < end; ++loop) text += " * " + LoopSize(loop);
    return text;
  }

  // As it ends the names of the prelude's functions.
  std::string AccumulatorName(size_t accumulator) const {
    constexpr auto kNames = std::to_array<std::string_view>({"sum", "squares", "max", "min"});
    return fmt::format("{}{}", PrefixOf(accumulator),
                       kNames.at(static_cast<size_t>(schedule_.accumulators[accumulator].kind)));
  }

  DType DTypeOf(size_t position) const { return nest_.instructions[position].dtype; }
  std::string_view PrefixOf(size_t accumulator) const {
    return PrefixFor(DTypeOf(schedule_.accumulators[accumulator].operand));
  }

  std::string Neutral(size_t accumulator) const {
    return fmt::format("term_{0}({1}splat(NEUTRAL_{0}))", AccumulatorName(accumulator),
                       PrefixOf(accumulator));
  }

  // Where a task keeps its own state of an accumulator that runs across rows.
  std::string Partial(size_t accumulator, std::string_view task) const {
    return fmt::format("job.partial[(({}) * job.vectors + vector) * {} + {}]", task, columns_.size(),
                       std::ranges::find(columns_, accumulator) - columns_.begin());
  }

  // The current element of an instruction that has an index.
  std::string Element(size_t position) const {
    return fmt::format("p{}{}", std::ranges::find(pointers_, position) - pointers_.begin(),
                       LoopTerms(*nest_.instructions[position].index(), first_inner_, nest_.loops.size()));
  }

  std::string Load(size_t position) const {
    return CLoad(DTypeOf(position), Element(position), nest_.instructions[position].index()->strides.back());
  }

  std::string Store(size_t position, size_t value) const {
    const std::string type = CType(nest_.instructions[position].dtype);
    const Size stride = nest_.instructions[position].index()->strides.back();
    if (stride.Is(0)) return fmt::format("put_{}({}, {})", type, Element(position), FirstLane(nest_, value));
    if (stride.Is(1)) return fmt::format("store_{}({}, lanes, v{})", type, Element(position), value);
    return fmt::format("scatter_{}({}, {}, lanes, v{})", type, Element(position), CSize(stride), value);
  }

  std::string Expression(const Step& step) const {
    const Instruction& instruction = nest_.instructions[step.instruction];
    const std::string_view prefix = PrefixFor(instruction.dtype);
    if (instruction.prim == Prim::kLoad) return Load(step.instruction);
    if (KindOf(instruction.prim) == Kind::kIndexing) return Gathered(step.instruction).expression;
    if (const auto* number = instruction.Get<int64_t>()) return fmt::format("i_splat({})", CInteger(*number));
    if (const auto* number = instruction.Get<double>()) return fmt::format("splat({})", CFloat(*number));
    if (const auto* size = instruction.Get<Size>()) return fmt::format("{}splat({})", prefix, CSize(*size));
    if (const auto* index = instruction.Get<AffineIndex>())
      return fmt::format("{}positions({}, {})", prefix, Element(step.instruction),
                         CSize(index->strides.back()));
    const DType taken = DTypeOf(instruction.operands.back());
    const std::string name =
        fmt::format("{}_{}", IsInteger(taken) ? 'i' : 'k', InfoOf(instruction.prim).name);
    if (instruction.Has<ReductionDomain>()) {
      const std::string count = step.is_column ? TripCount(first_outer_, first_inner_)
                                               : TripCount(first_inner_, nest_.loops.size());
      return fmt::format("{}({}, a{})", name, count, fmt::join(step.accumulators, ", a"));
    }
    if (instruction.prim == Prim::kCopy)
      return CCopy(taken, instruction.dtype, fmt::format("v{}", step.operands[0]));
    return fmt::format("{}(v{})", name, fmt::join(step.operands, ", v"));
  }

  void EmitStep(const Step& step, int pass) {
    if (nest_.instructions[step.instruction].prim == Prim::kStore)
      return Line("{};", Store(step.instruction, step.operands[0]));
    Line("const {} v{} = {};", IsInteger(DTypeOf(step.instruction)) ? 'I' : 'V', step.instruction,
         step.IsReloadedIn(pass) ? Load(*step.kept_by) : Expression(step));
  }

  void EmitParameters(std::string_view from) {
    for (size_t i = 0; i < nest_.parameter_count; ++i) Line("const i64 n{0} = {1}[{0}];", i, from);
  }

  // Declares the indices of the first `loops` loops, and the pointers of columns or of all else. A position's
  // pointer is a plain count.
  void EmitPointers(std::string_view flat_index, size_t loops, bool of_columns) {
    Line("i64 rest = {};", flat_index);
    for (size_t loop = loops; loop-- > 1;)
      Line("const i64 i{0} = rest % {1}; rest /= {1};", loop, LoopSize(loop));
    if (loops > 0) Line("const i64 i0 = rest;");
    for (size_t p = 0; p < pointers_.size(); ++p) {
      if (schedule_.steps[pointers_[p]].is_column != of_columns) continue;
      const Instruction& instruction = nest_.instructions[pointers_[p]];
      const std::string start =
          CSize(instruction.index()->offset) + LoopTerms(*instruction.index(), 0, loops);
      if (const auto* address = instruction.Get<Address>()) {
        Line("{0}* p{1} = ({0}*)job.data[{2}] + {3};", CType(instruction.dtype), p, address->buffer, start);
      } else {
        Line("i64 p{} = {};", p, start);
      }
    }
  }

  void OpenTasks(std::string_view function) {
    Line("static void {}(i64 first, i64 end, void* given) {{\nconst Job job = *(const Job*)given;", function);
    EmitParameters("job.n");
    Line("for (i64 task = first; task < end; ++task) {{");
    Line(
        "const i64 tile = task % job.tiles, start = tile * job.tile, stop = least(start + job.tile, "
        "job.width);");
  }

  void OpenVectorLoop() {
    Line(
        "for (i64 i{0} = start, vector = 0; i{0} < stop; i{0} += LANES, ++vector) {{\nconst i64 lanes = "
        "least(stop - i{0}, LANES);",
        last_loop_);
  }

  void EmitPass(int pass) {
    const RowPass& plan = schedule_.passes[pass];
    for (const size_t step : plan.invariant_steps) EmitStep(schedule_.steps[step], pass);
    if (!plan.loops()) return;
    std::vector<size_t> of_row = plan.accumulators;
    std::erase_if(of_row, [&](size_t a) { return schedule_.accumulators[a].is_column; });

    for (const size_t a : of_row) Line("Wide a{} = {};", a, Neutral(a));
    for (size_t loop = first_inner_; loop < last_loop_; ++loop)
      Line("for (i64 i{0} = 0; i{0} < {1}; ++i{0})", loop, LoopSize(loop));
    OpenVectorLoop();
    for (const size_t step : plan.loop_steps) EmitStep(schedule_.steps[step], pass);
    for (const size_t a : plan.accumulators) EmitUpdate(a);
    Line("}}");
    for (const size_t a : of_row) Line("a{0} = fold_{1}(a{0});", a, AccumulatorName(a));
  }

  void EmitUpdate(size_t a) {
    const size_t operand = schedule_.accumulators[a].operand;
    if (schedule_.accumulators[a].is_column)
      return Line("{0} = join_{1}({0}, term_{1}(v{2}));", Partial(a, "task"), AccumulatorName(a), operand);
    Line("a{0} = join_{1}(a{0}, term_{1}({3}keep(v{2}, lanes, NEUTRAL_{1})));", a, AccumulatorName(a),
         operand, PrefixOf(a));
  }

  // The function that runs all passes over the rows of some tasks.
  void EmitWork() {
    OpenTasks("work");
    Line("const i64 batch = task / job.tiles / job.chunks, chunk = task / job.tiles % job.chunks;");
    for (const size_t a : columns_)
      Line("for (i64 vector = 0; vector < job.vectors; ++vector) {} = {};", Partial(a, "task"), Neutral(a));
    Line("for (i64 row = chunk * job.chunk, last = least(row + job.chunk, job.rows); row < last;) {{");
    EmitPointers("batch * job.rows + row", first_inner_, false);
    // Rows follow each other at fixed strides until the innermost of their loops ends.
    Line("for (const i64 turn = {}; row < turn; ++row) {{",
         first_inner_ == 0
             ? "last"
             : fmt::format("least(last, row + {} - i{})", LoopSize(first_inner_ - 1), first_inner_ - 1));
    for (int pass = 0; pass < std::ssize(schedule_.passes); ++pass) EmitPass(pass);
    for (size_t p = 0; p < pointers_.size() && first_inner_ > 0; ++p) {
      if (!schedule_.steps[pointers_[p]].is_column)
        Line("p{} += {};", p, CSize(nest_.instructions[pointers_[p]].index()->strides[first_inner_ - 1]));
    }
    Line("}}\n}}\n}}\n}}");
  }

  // The function that joins the chunks' accumulators, in their order, and stores the columns' results.
  void EmitFinish() {
    OpenTasks("finish");
    Line("const i64 batch = task / job.tiles;");
    EmitPointers("batch", first_outer_, true);
    Line("const i64 head = batch * job.chunks * job.tiles + tile;");
    Line(
        "for (i64 chunk = 1; chunk < job.chunks; ++chunk) for (i64 vector = 0; vector < job.vectors; "
        "++vector) {{");
    for (const size_t a : columns_)
      Line("{0} = join_{1}({0}, {2});", Partial(a, "head"), AccumulatorName(a),
           Partial(a, "head + chunk * job.tiles"));
    Line("}}");
    OpenVectorLoop();
    for (const size_t a : columns_) Line("const Wide a{} = {};", a, Partial(a, "head"));
    for (const Step& step : schedule_.steps) {
      if (step.is_column) EmitStep(step, step.pass);
    }
    Line("}}\n}}\n}}");
  }

  const LoopNest& nest_;
  const Schedule& schedule_;
  const size_t first_outer_;
  const size_t first_inner_;
  const size_t last_loop_;        // It goes by vectors.
  std::vector<size_t> pointers_;  // The instructions that have an index.
  std::vector<size_t> columns_;   // The accumulators that run across rows.
  std::string text_;
};

}  // namespace

std::string EmitC(const LoopNest& nest, const Schedule& schedule) { return CEmitter(nest, schedule).Emit(); }

}  // namespace graphkiln::kernels::cpu
