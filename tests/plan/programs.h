// Seeded random programs, and a machine that runs their plans on real cells of memory.
#pragma once

#include <array>
#include <random>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/ir/search.h"
#include "core/plan/plan.h"
#include "tests/support/testing.h"

namespace graphkiln::programs {

enum class Kind : uint8_t { kMix, kMap, kView, kWrite, kDraw, kSend, kStartBackward };

// Op i gives value i + 1. Value 0 is the input.
struct Instruction {
  Kind kind = Kind::kMix;
  std::vector<size_t> inputs;
  size_t cells = 1;
  size_t owner = 0;  // The value whose memory it has.

  bool has_effects() const { return kind >= Kind::kWrite; }
};

struct Program {
  std::vector<Instruction> ops;
  std::vector<size_t> results;

  size_t cells(size_t value) const { return value == 0 ? 4 : ops[value - 1].cells; }
  size_t owner(size_t value) const { return value == 0 ? 0 : ops[value - 1].owner; }
};

inline Program RandomProgram(uint32_t seed, size_t length, bool has_backward = false) {
  constexpr auto kKinds =
      std::to_array({Kind::kMix, Kind::kMix, Kind::kMix, Kind::kMix, Kind::kMix, Kind::kMap, Kind::kMap,
                     Kind::kMap, Kind::kView, Kind::kView, Kind::kWrite, Kind::kDraw, Kind::kSend});
  std::mt19937 random(seed);
  Program program;
  std::vector<bool> is_read(length + 1);
  for (size_t value = 1; value <= length; ++value) {
    Instruction op{kKinds.at(random() % kKinds.size()), {}, size_t{1} << (random() % 5), value};
    if (has_backward && value == length / 2) op.kind = Kind::kStartBackward;
    for (size_t count = 1 + random() % 2; count > 0; --count)
      op.inputs.push_back(random() % 2 == 0 ? random() % value
                                            : value - 1 - random() % std::min<size_t>(value, 3));
    if (op.kind == Kind::kMap || op.kind == Kind::kView || op.kind == Kind::kWrite)
      op.cells = program.cells(op.inputs[0]);
    if (op.kind == Kind::kView || op.kind == Kind::kWrite) op.owner = program.owner(op.inputs[0]);
    for (const size_t input : op.inputs) is_read[input] = true;
    program.ops.push_back(op);
  }
  // A last op takes in all that nothing reads, so that no op is dead.
  Instruction last{.owner = length + 1};
  for (size_t value = 1; value <= length; ++value) {
    if (!is_read[value]) (random() % 4 == 0 ? program.results : last.inputs).push_back(value);
  }
  program.ops.push_back(last);
  program.results.push_back(length + 1);
  return program;
}

inline Graph ToGraph(const Program& program) {
  constexpr auto kTraits = std::to_array<std::string_view>(
      {"pure", "pure, elementwise", "pure, view, only_first_input, reshapes",
       "view, writes_input, only_first_input", "random", "collective", "starts_backward, writes_input"});
  std::string text = fmt::format("g(v0: f32[4]) -> (v{}) {{\n", fmt::join(program.results, ", v"));
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const Instruction& op = program.ops[i];
    text += fmt::format("v{}: f32[{}] = test::Op({}{}) @traits({})\n", i + 1, op.cells,
                        op.inputs.empty() ? "" : "v", fmt::join(op.inputs, ", v"),
                        kTraits.at(static_cast<size_t>(op.kind)));
  }
  return GraphOf(text + "}");
}

// Steps take their outputs' memory when they start, and compute when they end. In between, other streams go
// on.
class Machine {
 public:
  // The plan's alignment is one cell of four bytes.
  Machine(const Program& program, const Plan& plan)
      : program_(program),
        plan_(plan),
        cells_(plan.summary.arena_bytes / 4 + 4, 1),
        addresses_(plan.steps.size()) {
    std::vector<size_t> latest(program.ops.size() + 1, cells_.size() - 4);
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      const size_t value = plan.steps[step].node.index() + 1;
      const Instruction& op = OpOf(step);
      for (const size_t input : op.inputs) addresses_[step].push_back(latest[input]);
      const auto place = std::ranges::find(plan.placements, step, &Placement::step);
      if (op.owner != value) {
        latest[value] = latest[op.inputs[0]];
      } else if (place != plan.placements.end()) {
        latest[value] = place->offset / 4;
      } else {
        latest[value] = cells_.size();
        cells_.resize(cells_.size() + op.cells);
      }
      addresses_[step].push_back(latest[value]);
    }
    for (const size_t result : program.results) results_.emplace_back(latest[result], program.cells(result));
  }

  // Gives the results' cells, and what the effects left.
  std::vector<uint64_t> Run(uint32_t seed) {
    std::mt19937 random(seed);
    std::vector<int> phases(plan_.steps.size());
    for (size_t moves = 0; moves < 2 * phases.size();) {
      const uint32_t stream = random() % 4;
      size_t step = 0;
      while (step < phases.size() && (phases[step] == 2 || plan_.steps[step].stream != stream)) ++step;
      const auto holds_back = [&](const Wait& wait) { return wait.step == step && phases[wait.after] < 2; };
      if (step == phases.size() || std::ranges::any_of(plan_.waits, holds_back)) continue;
      phases[step]++ == 0 ? Start(step) : End(step);
      ++moves;
    }
    std::vector<uint64_t> seen = {world_};
    for (const auto& [address, count] : results_)
      seen.insert(seen.end(), &cells_[address], &cells_[address] + count);
    return seen;
  }

 private:
  static uint64_t Mix(uint64_t a, uint64_t b) { return (a ^ (a >> 29U)) * 0x9E3779B97F4A7C15 + b; }
  const Instruction& OpOf(size_t step) const { return program_.ops[plan_.steps[step].node.index()]; }

  // Only an elementwise op may have its output where its input is.
  void Start(size_t step) {
    const Instruction& op = OpOf(step);
    if (op.kind != Kind::kMap && op.kind != Kind::kView && op.kind != Kind::kWrite)
      std::fill_n(&cells_[addresses_[step].back()], op.cells, 0);
  }

  void End(size_t step) {
    const Instruction& op = OpOf(step);
    const std::vector<size_t>& addresses = addresses_[step];
    if (op.kind == Kind::kView) return;
    const uint64_t salt = op.has_effects() ? world_ = Mix(world_, plan_.steps[step].node.index())
                                           : plan_.steps[step].node.index();
    for (size_t cell = 0; cell < op.cells; ++cell) {
      uint64_t result = Mix(salt, cell);
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        const size_t count = program_.cells(op.inputs[i]);
        for (size_t each = 0; each < count; ++each) {
          if (op.kind != Kind::kMap || each == cell % count)
            result = Mix(result, cells_[addresses[i] + each]);
        }
      }
      cells_[addresses.back() + cell] = result;
    }
  }

  const Program& program_;
  const Plan& plan_;
  std::vector<uint64_t> cells_;
  std::vector<std::vector<size_t>> addresses_;  // By step: of its inputs, and then of its output.
  std::vector<std::pair<size_t, size_t>> results_;
  uint64_t world_ = 0;
};

// In the order written, with memory of its own for each value.
inline std::vector<uint64_t> RunPlainly(const Program& program) {
  Plan plan;
  for (size_t i = 0; i < program.ops.size(); ++i) plan.steps.push_back({NodeId(i)});
  return Machine(program, plan).Run(0);
}

}  // namespace graphkiln::programs
