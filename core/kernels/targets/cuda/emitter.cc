// A thread is number x among those of its row, and that row is number y in its block.
#include "core/kernels/targets/cuda/emitter.h"

#include <algorithm>
#include <numeric>

#include "core/kernels/targets/cuda/body_writer.h"

namespace graphkiln::kernels::cuda {
namespace {

class CudaEmitter {
 public:
  CudaEmitter(const LoopNest& nest, const rows::Schedule& schedule, const Mapping& mapping)
      : nest_(nest), schedule_(schedule), mapping_(mapping), out_(nest, schedule, mapping) {
    for (size_t a = 0; a < schedule.accumulators.size(); ++a) {
      if (schedule.accumulators[a].is_column) columns_.push_back(a);
    }
  }

  std::string Emit(const Grid& grid) && {
    out_.Line("typedef {} Index;", mapping_.has_wide_indices ? "i64" : "i32");
    out_.Line("typedef Launch<{}, {}, {}> Arguments;", nest_.buffers.size(), nest_.parameter_count + 1,
              grid.most_calls);
    // Left to itself, the assembler spills a few registers to fit more blocks on a multiprocessor.
    out_.Line(
        R"(extern "C" __global__ void __launch_bounds__({}, {}) kernel(const __grid_constant__ Arguments launch) {{)",
        mapping_.threads, kMostThreads / mapping_.threads);
    out_.Line("i32 block;");
    out_.Line("const Arguments::Call& call = launch.find_call(block);");
    out_.DeclareArguments();
    out_.Line("const Index chunks = call.n[{}], width = {}, vectors = parts(width, {});",
              nest_.parameter_count, SizeText(nest_.loops[last_].size), mapping_.lanes);
    out_.Line("const int x = threadIdx.x % {0}, y = threadIdx.x / {0};", mapping_.row_threads);
    out_.Line("bool is_in_range = true;");
    switch (mapping_.kind) {
      case Mapping::Kind::kPointwise: EmitPointwise(); break;
      case Mapping::Kind::kTransposed: EmitTransposed(); break;
      case Mapping::Kind::kRows: EmitRows(); break;
      case Mapping::Kind::kSplitRows: EmitSplitRows(); break;
      case Mapping::Kind::kColumns: EmitColumns(); break;
    }
    if (std::ranges::count(nest_.instructions, Prim::kGather, &Instruction::prim) > 0)
      out_.Line("check(is_in_range);");
    out_.Line("}}");
    return std::move(out_).Finish();
  }

 private:
  // Of the loops from `first` until just before `end`, from a count over them all.
  void DeclareIndices(std::string flat, size_t first, size_t end) {
    for (size_t loop = end; loop-- > first + 1;) {
      const std::string size = SizeText(nest_.loops[loop].size);
      out_.Line("const Index i{0} = ({1}) % {2}, above{0} = ({1}) / {2};", loop, flat, size);
      flat = fmt::format("above{}", loop);
    }
    if (first < end) out_.Line("const Index i{} = {};", first, flat);
  }

  void DeclareLanes() {
    if (mapping_.has_whole_vectors) return out_.Line("constexpr int lanes = {};", mapping_.lanes);
    out_.Line("const int lanes = least<Index>(width - i{}, {});", last_, mapping_.lanes);
  }

  // From `item`, which counts the vectors of the loops from `first` on.
  void DeclareVector(size_t first) {
    DeclareIndices("item / vectors", first, last_);
    out_.Line("const Index i{} = {} * {};", last_, first < last_ ? "item % vectors" : "item", mapping_.lanes);
    DeclareLanes();
  }

  void EmitAllSteps() {
    std::vector<size_t> steps(nest_.instructions.size());
    std::iota(steps.begin(), steps.end(), 0);
    out_.WriteVectorSteps(steps, 0, {});
  }

  void EmitPointwise() {
    out_.Line("const Index item = (Index)block * {} + x;", mapping_.threads);
    out_.Line("if (item >= {} * vectors) return;", out_.Trips(0, last_));
    DeclareVector(0);
    EmitAllSteps();
  }

  void MoveTiles(Prim prim) {
    if (prim == Prim::kStore) out_.Line("__syncthreads();");
    for (const size_t position : mapping_.staged) {
      const Instruction& instruction = nest_.instructions[position];
      if (instruction.prim != prim) continue;
      out_.Line("t{0}.move<{1}>(corner{0}, {2}, rows, columns);", position, prim == Prim::kLoad,
                SizeText(instruction.index()->strides.back()));
    }
    if (prim == Prim::kLoad) out_.Line("__syncthreads();");
  }

  void EmitTransposed() {
    const size_t down = mapping_.tile_loop;
    out_.Line("Index rest = block;");
    for (size_t loop = last_ + 1; loop-- > 0;) {
      const int rows = loop == down ? kWarp : 1;
      const int part = loop == last_ ? mapping_.span() : rows;
      const std::string count = fmt::format("parts({}, {})", SizeText(nest_.loops[loop].size), part);
      out_.Line("Index i{} = rest % {} * {};", loop, count, part);
      if (loop > 0) out_.Line("rest /= {};", count);
    }
    out_.Line("const Index rows = {} - i{}, columns = width - i{};", SizeText(nest_.loops[down].size), down,
              last_);
    for (const size_t position : mapping_.staged) {
      out_.Line("__shared__ Tile<{}, {}> t{};", DTypeName(nest_.instructions[position].dtype),
                mapping_.span(), position);
      out_.Line("auto* const corner{} = {};", position, out_.Pointer(position));
    }
    MoveTiles(Prim::kLoad);
    out_.Line("if (y < rows && x * {} < columns) {{", mapping_.lanes);
    out_.Line("i{} += y, i{} += x * {};", down, last_, mapping_.lanes);
    DeclareLanes();
    EmitAllSteps();
    out_.Line("}}");
    if (std::ranges::any_of(mapping_.staged,
                            [&](size_t at) { return nest_.instructions[at].prim == Prim::kStore; }))
      MoveTiles(Prim::kStore);
  }

  std::vector<size_t> RowAccumulatorsOf(const rows::RowPass& pass) const {
    std::vector<size_t> of_row = pass.accumulators;
    std::erase_if(of_row, [&](size_t a) { return schedule_.accumulators[a].is_column; });
    return of_row;
  }

  // A column's is in a register if the thread has only one vector of each row.
  std::string StateOf(size_t a) const {
    if (!schedule_.accumulators[a].is_column) return fmt::format("a{}", a);
    return HoldsColumns() ? fmt::format("c{}[l]", a)
                          : fmt::format("partials{}[chunk * width + i{} + l]", a, last_);
  }
  bool HoldsColumns() const { return mapping_.tiles_columns || mapping_.spans_row; }

  // Opens a block in which the thread has each of its vectors of the row in turn.
  void OpenVectorLoop(std::string_view condition) {
    if (mapping_.kind == Mapping::Kind::kColumns && HoldsColumns()) {
      out_.Line("if (const Index item = first_item; {} && item < vectors) {{", condition);
    } else {
      out_.Line("for (Index item = first_item; {} && item < {} * vectors; item += {}{}) {{", condition,
                out_.Trips(first_inner_, last_),
                mapping_.kind == Mapping::Kind::kSplitRows ? "chunks * " : "", mapping_.row_threads);
    }
    DeclareVector(first_inner_);
  }

  void EmitLoopOf(int pass) {
    const rows::RowPass& plan = schedule_.passes[pass];
    std::vector<std::string> updates;
    updates.reserve(plan.accumulators.size());
    for (const size_t a : plan.accumulators) {
      // A choice of terms takes no branch, but memory past the row must not be touched.
      const bool is_in_memory = schedule_.accumulators[a].is_column && !HoldsColumns();
      updates.push_back(fmt::format("{0}{1} = {2}::join({1}, l < lanes ? {3} : {2}::neutral());",
                                    is_in_memory ? "if (l < lanes) " : "", StateOf(a), out_.Reduction(a),
                                    out_.Term(a)));
    }
    OpenVectorLoop("is_active");
    out_.WriteVectorSteps(plan.loop_steps, pass, updates);
    out_.Line("}}");
    for (const size_t a : RowAccumulatorsOf(plan))
      out_.Line("a{0} = fold_row<{1}, {2}, {3}>(a{0});", a, out_.Reduction(a), mapping_.row_threads,
                mapping_.threads);
  }

  void StartPass(int pass, std::string_view stores_if) {
    for (const size_t step : schedule_.passes[pass].invariant_steps)
      out_.WriteScalarStep(schedule_.steps[step], stores_if);
    for (const size_t a : RowAccumulatorsOf(schedule_.passes[pass]))
      out_.Line("auto a{} = {}::neutral();", a, out_.Reduction(a));
  }

  // Threads past the last row still meet the others at barriers. They look at that row, and write nothing.
  void EmitRow(std::string_view row, size_t first_loop) {
    out_.Line("const bool is_active = {} < rows;", row);
    DeclareIndices(fmt::format("least<Index>({}, rows - 1)", row), first_loop, first_inner_);
    for (int pass = 0; pass < std::ssize(schedule_.passes); ++pass) {
      StartPass(pass, "is_active && first_item == 0");
      if (schedule_.passes[pass].loops()) EmitLoopOf(pass);
    }
  }

  void EmitRows() {
    out_.Line("const Index rows = {}, row = (Index)block * {} + y, first_item = x;",
              out_.Trips(0, first_inner_), mapping_.rows_in_block());
    EmitRow("row", 0);
  }

  // Each has `count` slots of the scratch memory.
  void DeclarePartials(std::span<const size_t> accumulators, std::string_view count, std::string_view first) {
    for (size_t slot = 0; const size_t a : accumulators) {
      out_.Line("auto* const partials{} = in_global<{}::Value>(call.scratch + (i64){} * {}) + (i64){};", a,
                out_.Reduction(a), kSlotBytes * slot++, count, first);
    }
  }

  void EmitSplitRows() {
    out_.Line("const Index rows = {}, row = block % rows, chunk = block / rows, first_item = chunk * {} + x;",
              out_.Trips(0, first_inner_), mapping_.threads);
    out_.Line("const bool is_active = true;");
    DeclareIndices("row", 0, first_inner_);
    std::vector<size_t> accumulators(schedule_.accumulators.size());
    std::iota(accumulators.begin(), accumulators.end(), 0);
    DeclarePartials(accumulators, "rows * chunks", "row * chunks");
    for (int pass = 0; pass < std::ssize(schedule_.passes); ++pass) {
      const rows::RowPass& plan = schedule_.passes[pass];
      StartPass(pass, fmt::format("launch.stage == {} && first_item == 0", pass));
      if (!plan.loops()) continue;
      out_.Line("if (launch.stage == {}) {{", pass);
      EmitLoopOf(pass);
      for (const size_t a : plan.accumulators) out_.Line("if (x == 0) partials{0}[chunk] = a{0};", a);
      out_.Line("}}");
      out_.Line("if (launch.stage <= {}) return check(is_in_range);", pass);
      for (const size_t a : plan.accumulators) {
        out_.Line("a{0} = fold_row<{1}, {2}, {2}>(join_partials<{1}>(partials{0}, 1, x, {2}, chunks));", a,
                  out_.Reduction(a, true), mapping_.threads);
      }
    }
  }

  // Gives the indices of the batch loops, and the columns' partial results in that batch.
  void DeclareBatch(std::string_view batch) {
    out_.Line("const Index batch = {};", batch);
    DeclareIndices("batch", 0, first_outer_);
    DeclarePartials(columns_, out_.Trips(0, first_outer_) + " * chunks * width", "batch * chunks * width");
  }

  void EmitColumns() {
    out_.Line("if (launch.stage == 1) {{");
    EmitColumnResults();
    out_.Line("return;");
    out_.Line("}}");
    out_.Line("const Index tiles = {}, first_item = block % tiles * {} + x, chunk = block / tiles % chunks;",
              mapping_.tiles_columns ? fmt::format("parts(width, {})", mapping_.span()) : "1",
              mapping_.row_threads);
    DeclareBatch("block / tiles / chunks");
    for (const size_t a : columns_) {
      if (HoldsColumns()) {
        out_.Line("{}::Value c{}[{}];", out_.Reduction(a), a, mapping_.lanes);
        out_.Line("UNROLLED for (auto& lane : c{}) lane = {}::neutral();", a, out_.Reduction(a));
        continue;
      }
      OpenVectorLoop("true");
      out_.Line("for (int l = 0; l < lanes; ++l) {} = {}::neutral();", StateOf(a), out_.Reduction(a));
      out_.Line("}}");
    }
    out_.Line("const Index rows = {};", out_.Trips(first_outer_, first_inner_));
    out_.Line("for (Index top = chunk * {0}; top < rows; top += chunks * {0}) {{", mapping_.rows_in_block());
    EmitRow("top + y", first_outer_);
    out_.Line("}}");
    if (!HoldsColumns()) return;
    out_.Line("UNROLLED for (int l = 0; l < {}; ++l) {{", mapping_.lanes);
    out_.Line("const Index column = first_item * {} + l;", mapping_.lanes);
    for (const size_t a : columns_) {
      out_.Line("c{0}[l] = fold_column<{1}, {2}, {3}>(c{0}[l]);", a, out_.Reduction(a, true),
                mapping_.row_threads, mapping_.threads);
      out_.Line("if (y == 0 && column < width) partials{0}[(i64)chunk * width + column] = c{0}[l];", a);
    }
    out_.Line("}}");
  }

  // A block takes 32 columns, and each of its warps some of the chunks.
  void EmitColumnResults() {
    out_.Line("const Index i{0} = block % parts(width, {1}) * {1} + threadIdx.x % {1};", last_, kWarp);
    DeclareBatch(fmt::format("block / parts(width, {})", kWarp));
    for (const size_t a : columns_) {
      out_.Line(
          "const auto a{0} = fold_column<{1}, {2}, {3}>(join_partials<{1}>(partials{0} + i{4}, width, "
          "threadIdx.x / {2}, "
          "{3} / {2}, i{4} < width ? chunks : 0));",
          a, out_.Reduction(a, true), kWarp, mapping_.threads, last_);
    }
    for (const rows::Step& step : schedule_.steps) {
      if (step.is_column)
        out_.WriteScalarStep(step, fmt::format("threadIdx.x < {} && i{} < width", kWarp, last_));
    }
  }

  const LoopNest& nest_;
  const rows::Schedule& schedule_;
  const Mapping& mapping_;
  const size_t first_outer_ = nest_.FirstLoop(LoopRole::kOuter);
  const size_t first_inner_ = nest_.FirstLoop(LoopRole::kInner);
  const size_t last_ = nest_.loops.size() - 1;
  std::vector<size_t> columns_;  // The accumulators that run across rows.
  BodyWriter out_;
};

}  // namespace

std::string EmitCuda(const LoopNest& nest, const rows::Schedule& schedule, const Mapping& mapping,
                     const Grid& grid) {
  return CudaEmitter(nest, schedule, mapping).Emit(grid);
}

}  // namespace graphkiln::kernels::cuda
