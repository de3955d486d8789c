#include "core/kernels/targets/cuda/mapping.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace graphkiln::kernels::cuda {
namespace {

// So many blocks fill the largest of these GPUs.
constexpr double kBlocksToFill = 1024;
constexpr size_t kMostArgumentBytes = 4096;

int PowerOfTwoFor(double count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<double>(std::ceil(count), 1, most))));
}

bool IsLoadOrStore(const Instruction& instruction) {
  return instruction.prim == Prim::kLoad || instruction.prim == Prim::kStore;
}

class Mapper {
 public:
  Mapper(const LoopNest& nest, const rows::Schedule& schedule, const CallSizes& sizes)
      : nest_(nest), schedule_(schedule), sizes_(sizes), last_(nest.loops.size() - 1) {}

  Mapping Run() && {
    mapping_.lanes = Lanes();
    const Size width = nest_.loops[last_].size;
    mapping_.has_whole_vectors =
        sizes_.IsConstant(width) && std::fmod(sizes_.Estimate(width), mapping_.lanes) == 0;
    mapping_.has_wide_indices = !FitsNarrowIndices();
    if (schedule_.accumulators.empty()) {
      MapTransposes();
    } else if (schedule_.ColumnAccumulators() == 0) {
      MapRows();
    } else {
      MapColumns();
    }
    return std::move(mapping_);
  }

 private:
  double Trips(size_t first, size_t end) const {
    double trips = 1;
    for (size_t loop = first; loop < end; ++loop) trips *= sizes_.Estimate(nest_.loops[loop].size);
    return std::max(trips, 1.0);
  }
  double Vectors() const { return std::ceil(Trips(last_, last_ + 1) / mapping_.lanes); }

  // 128 bits of a narrow float, unless so many lanes would spill.
  int Lanes() const {
    constexpr size_t kMostWordsInFlight = 96;
    size_t words = 0;  // Of 8 lanes.
    bool has_narrow = false;
    for (const Instruction& instruction : nest_.instructions) {
      if (!instruction.Has<Address>() || instruction.index()->strides.back().Is(0)) continue;
      words += BitWidth(instruction.dtype) / 4;
      has_narrow |= BitWidth(instruction.dtype) <= 16;
    }
    return has_narrow && words + 16 * schedule_.ColumnAccumulators() <= kMostWordsInFlight ? 8 : 4;
  }

  // With room for the threads that overhang a tensor.
  bool FitsNarrowIndices() const {
    const auto bound = [&](Size size) {
      return sizes_.IsConstant(size) ? std::abs(sizes_.Estimate(size)) : HUGE_VAL;
    };
    double points = 1;
    for (const NestLoop& loop : nest_.loops) points *= std::max(bound(loop.size), 1.0);
    double most = points;
    for (const Instruction& instruction : nest_.instructions) {
      if (!instruction.Has<Address>()) continue;
      double reach = bound(instruction.index()->offset);
      for (size_t loop = 0; loop <= last_; ++loop)
        reach += std::max(bound(nest_.loops[loop].size), 1.0) *
                 std::min(bound(instruction.index()->strides[loop]), 0x1p62);
      most = std::max(most, reach);
    }
    return std::isfinite(points) && most < 0x1p30;
  }

  void MapTransposes() {
    constexpr double kLeastSide = 16;
    constexpr int kMostSharedBytes = 40'000;
    constexpr int kRowThreads = kUsualThreads / kWarp;
    int shared_bytes = 0;
    for (size_t position = 0; position < nest_.instructions.size(); ++position) {
      const Instruction& instruction = nest_.instructions[position];
      if (!IsLoadOrStore(instruction) || !instruction.index()->strides.back().is_parameter) continue;
      const std::vector<Size>& strides = instruction.index()->strides;
      const size_t loop =
          std::ranges::find_if(strides, [](Size size) { return size.Is(1); }) - strides.begin();
      const int bytes = kWarp * (kRowThreads * mapping_.lanes + 4) * BitWidth(instruction.dtype) / 8;
      if (loop >= last_ || std::min(Trips(loop, loop + 1), Trips(last_, last_ + 1)) < kLeastSide ||
          (!mapping_.staged.empty() && loop != mapping_.tile_loop) || shared_bytes + bytes > kMostSharedBytes)
        continue;
      shared_bytes += bytes;
      mapping_.kind = Mapping::Kind::kTransposed;
      mapping_.row_threads = kRowThreads;
      mapping_.tile_loop = loop;
      mapping_.staged.push_back(position);
    }
  }

  void SetRowThreads(int count) {
    mapping_.row_threads = count;
    mapping_.threads = std::max(count, kUsualThreads);
  }

  // A warp needs no barrier, so it keeps a row until each of its threads has four vectors.
  void MapRows() {
    const size_t first_inner = nest_.FirstLoop(LoopRole::kInner);
    const double rows = Trips(0, first_inner);
    const double vectors = Trips(first_inner, last_) * Vectors();
    const double wanted = std::max({vectors / 4, double{kWarp}, kBlocksToFill * kUsualThreads / 4 / rows});
    SetRowThreads(PowerOfTwoFor(std::min(vectors, wanted), kMostThreads));
    const double chunks = std::min(kBlocksToFill / rows, vectors / 4 / kUsualThreads);
    mapping_.kind = chunks < 4 ? Mapping::Kind::kRows : Mapping::Kind::kSplitRows;
    if (mapping_.kind == Mapping::Kind::kRows) return;
    SetRowThreads(kUsualThreads);
    mapping_.chunks = static_cast<int64_t>(chunks);
  }

  void MapColumns() {
    const size_t first_outer = nest_.FirstLoop(LoopRole::kOuter);
    mapping_.kind = Mapping::Kind::kColumns;
    mapping_.tiles_columns = schedule_.ColumnAccumulators() == schedule_.accumulators.size();
    mapping_.spans_row =
        !mapping_.tiles_columns && sizes_.IsConstant(nest_.loops[last_].size) && Vectors() <= kMostThreads;
    if (mapping_.tiles_columns) SetRowThreads(PowerOfTwoFor(Vectors(), kWarp));
    if (mapping_.spans_row) SetRowThreads(PowerOfTwoFor(Vectors(), kMostThreads));
    const double tiles = mapping_.tiles_columns ? std::ceil(Vectors() / mapping_.row_threads) : 1;
    const double turns = Trips(first_outer, nest_.FirstLoop(LoopRole::kInner)) / mapping_.rows_in_block();
    const double chunks = std::min(turns / 4, kBlocksToFill / 2 / tiles / Trips(0, first_outer));
    mapping_.chunks = static_cast<int64_t>(std::max(chunks, 1.0));
  }

  const LoopNest& nest_;
  const rows::Schedule& schedule_;
  const CallSizes& sizes_;
  const size_t last_;
  Mapping mapping_;
};

}  // namespace

Mapping ChooseMapping(const LoopNest& nest, const rows::Schedule& schedule, const CallSizes& sizes) {
  return Mapper(nest, schedule, sizes).Run();
}

Grid GridOf(const LoopNest& nest, const rows::Schedule& schedule, const Mapping& mapping,
            bool is_one_of_many) {
  const size_t last = nest.loops.size() - 1;
  const Size width = nest.loops[last].size;
  const Count::Factor chunks{Size::Parameter(nest.parameter_count)};
  const auto trips = [&](size_t end, std::initializer_list<Count::Factor> others, int divisor = 1) {
    Count count{.divisor = divisor};
    for (size_t loop = 0; loop < end; ++loop) count.factors.push_back({nest.loops[loop].size});
    count.factors.insert(count.factors.end(), others);
    return count;
  };
  const auto slots = [](size_t count) {
    return Count::Factor{Size::Constant(kSlotBytes * static_cast<int64_t>(count))};
  };
  const size_t first_outer = nest.FirstLoop(LoopRole::kOuter);
  const size_t first_inner = nest.FirstLoop(LoopRole::kInner);

  const size_t call_bytes = 8 * (3 + nest.buffers.size() + nest.parameter_count);
  Grid grid{.threads = mapping.threads,
            .most_calls = is_one_of_many ? std::max<size_t>((kMostArgumentBytes - 8) / call_bytes, 1) : 1};
  switch (mapping.kind) {
    case Mapping::Kind::kPointwise:
      grid.stages = {trips(last, {{width, mapping.lanes}}, mapping.threads)};
      break;
    case Mapping::Kind::kTransposed:
      grid.stages = {trips(last, {{width, mapping.span()}})};
      grid.stages[0].factors[mapping.tile_loop].part = kWarp;
      break;
    case Mapping::Kind::kRows: grid.stages = {trips(first_inner, {}, mapping.rows_in_block())}; break;
    case Mapping::Kind::kSplitRows:
      for (const rows::RowPass& pass : schedule.passes)
        grid.stages.push_back(pass.loops() ? trips(first_inner, {chunks}) : trips(first_inner, {}));
      grid.scratch_bytes = trips(first_inner, {chunks, slots(schedule.accumulators.size())});
      break;
    case Mapping::Kind::kColumns:
      grid.stages = {mapping.tiles_columns ? trips(first_outer, {chunks, {width, mapping.span()}})
                                           : trips(first_outer, {chunks}),
                     trips(first_outer, {{width, kWarp}})};
      grid.scratch_bytes = trips(first_outer, {chunks, {width}, slots(schedule.ColumnAccumulators())});
      break;
  }
  return grid;
}

}  // namespace graphkiln::kernels::cuda
