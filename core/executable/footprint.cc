#include "core/executable/footprint.h"

#include "core/kernels/ir/queries.h"
#include "core/plan/workload.h"

namespace graphkiln::executable {
namespace {

// In elements, from the first to the last.
Dim ExtentOf(const Type& type) {
  if (!type.shape) return {};
  if (!type.strides) return Product(*type.shape);
  Dim extent = 1;
  for (size_t axis = 0; axis < type.shape->size(); ++axis) {
    if ((*type.shape)[axis].Is(0)) return 0;
    extent = extent + ((*type.shape)[axis] - 1) * (*type.strides)[axis];
  }
  return extent;
}

planning::Workload WorkloadOf(const Graph& graph, const ValueSizes& sizes, const Plan& plan) {
  std::vector<NodeId> steps(plan.steps.size());
  std::ranges::transform(plan.steps, steps.begin(), &Step::node);
  return {graph, sizes, CostModel(), std::move(steps), planning::Halves::kFixed};
}

class FootprintWriter {
 public:
  FootprintWriter(const Graph& graph, const Plan& plan, SizeTable& table)
      : graph_(graph),
        plan_(plan),
        table_(table),
        sizes_(graph, plan.terms.bounds),
        w_(WorkloadOf(graph, sizes_, plan)) {}

  v1::Footprint Write(const v1::Executable& built) {
    // An executable has no bodies, so each task is one step.
    const auto end = static_cast<uint32_t>(w_.steps.size());
    out_.set_turn(std::min(w_.backward_start, end));
    const std::set<std::pair<uint32_t, uint32_t>> reusing = FindReusing(built);
    for (const planning::Allocation& allocation : w_.allocations) {
      const planning::Storage& storage = w_.storages[allocation.storage];
      // An output that is written over an input takes over from it after the step.
      const uint32_t first = allocation.step + reusing.count({allocation.step, allocation.output});
      const ValueId value = graph_.node(w_.steps[allocation.step]).outputs[allocation.output];
      const bool stays = storage.is_returned && (allocation.step != out_.turn() || IsGivenBack(value));
      const uint32_t last = stays ? end : storage.last_step;
      if (first > last) continue;
      v1::Footprint::Span& span = AddSpan(first, last);
      SetBytes(value, span);
      if (allocation.step == out_.turn()) span.set_kind(v1::Footprint::KIND_TANGENT);
      if (allocation.step < out_.turn() && storage.is_returned) span.set_kind(v1::Footprint::KIND_RESULT);
    }
    for (uint32_t step = 0; step < end; ++step) AddScratch(step);
    AddTimes();
    return std::move(out_);
  }

 private:
  // Each as a step and a position among its node's outputs. Launches come in the order of their nodes.
  std::set<std::pair<uint32_t, uint32_t>> FindReusing(const v1::Executable& built) const {
    const auto is_launch = [&](uint32_t step) {
      const kernels::Prim prim = kernels::PrimOf(graph_, w_.steps[step]);
      return prim == kernels::Prim::kKernel || KindOf(prim) == kernels::Kind::kTiled;
    };
    std::set<std::pair<uint32_t, uint32_t>> reusing;
    uint32_t step = 0;
    for (const v1::Routine* routine : {&built.forward(), &built.backward()}) {
      for (const v1::Step& each : routine->steps()) {
        if (!each.has_launch()) continue;
        while (!is_launch(step)) ++step;
        for (const v1::Launch::Reuse& reuse : each.launch().reuses()) {
          const auto is_earlier = [&](const v1::Launch::Update& update) {
            return update.output() < reuse.output();
          };
          reusing.emplace(step, reuse.output() - std::ranges::count_if(each.launch().updates(), is_earlier));
        }
        ++step;
      }
    }
    return reusing;
  }

  // Of a tangent among the graph's results. Those may end with the tangents, which the routine does not
  // return.
  bool IsGivenBack(ValueId tangent) const {
    if (IntOr(graph_.node(w_.steps[out_.turn()]).attributes, kFreesTangentsAttribute, 0) != 0) return true;
    const auto views_it = [&](ValueId value) {
      for (NodeId id; value != tangent && (id = graph_.value(value).producer) &&
                      planning::IsAlias(graph_.traits(id)) && graph_.node(id).input(0);)
        value = graph_.node(id).input(0);
      return value == tangent;
    };
    return std::ranges::count_if(graph_.region(kMainRegion).results, views_it) > 1;
  }

  v1::Footprint::Span& AddSpan(uint32_t first, uint32_t last) {
    v1::Footprint::Span& span = *out_.add_spans();
    span.set_first(first);
    span.set_last(last);
    return span;
  }

  bool Varies(const Dim& size) const { return !size.constant() && table_.IsComputable(size); }

  void Scale(const Dim& size, double scale, v1::Footprint::Span& span) {
    span.set_size(table_.Add(size));
    span.set_scale(scale);
  }

  // A size that depends on data counts at its bound.
  void SetBytes(ValueId value, v1::Footprint::Span& span) {
    const Type& type = graph_.type(value);
    const Dim extent = ExtentOf(type);
    if (Varies(extent)) return Scale(extent, BitWidth(type.dtype) / 8.0, span);
    span.set_least(sizes_.bytes(value).value_or(0));
  }

  // What is known only as a number grows with the step's largest operand that does, and never shrinks.
  void AddScratch(uint32_t step) {
    const Node& node = graph_.node(w_.steps[step]);
    int64_t bytes = planning::ScratchOf(node);
    if (const Dim size = SizeOf(node.attributes, kScratchSizeAttribute); Varies(size)) {
      Scale(size, 1, AddSpan(step, step));
      bytes -= std::min(LargestValue(size, plan_.terms.bounds).value_or(0), bytes);
    }
    if (bytes == 0) return;
    v1::Footprint::Span& span = AddSpan(step, step);
    span.set_least(bytes);
    int64_t largest = 0;
    for (const ValueId input : node.inputs) {
      const Dim extent = ExtentOf(graph_.type(input));
      const int64_t elements = Varies(extent) ? LargestValue(extent, plan_.terms.bounds).value_or(0) : 0;
      if (elements > largest)
        Scale(extent, static_cast<double>(bytes) / static_cast<double>(largest = elements), span);
    }
  }

  void AddTimes() {
    const PlanSummary& summary = plan_.summary;
    out_.set_nanoseconds(summary.serial_nanoseconds - summary.recomputation_nanoseconds);
    out_.set_recomputation_nanoseconds(summary.recomputation_nanoseconds);
    for (const Offer& offer : plan_.offers) {
      v1::Footprint::Offer& entry = *out_.add_offers();
      entry.mutable_bytes()->set_forward(offer.bytes.forward);
      entry.mutable_bytes()->set_saved(std::max<int64_t>(offer.bytes.saved, 0));
      entry.mutable_bytes()->set_backward(offer.bytes.backward);
      entry.set_recomputation_nanoseconds(offer.recomputation_nanoseconds);
    }
  }

  const Graph& graph_;
  const Plan& plan_;
  SizeTable& table_;
  const ValueSizes sizes_;
  const planning::Workload w_;
  v1::Footprint out_;
};

}  // namespace

v1::Footprint FootprintOf(const Graph& graph, const Plan& plan, const v1::Executable& built,
                          SizeTable& sizes) {
  return FootprintWriter(graph, plan, sizes).Write(built);
}

}  // namespace graphkiln::executable
