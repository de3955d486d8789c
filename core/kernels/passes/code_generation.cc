// Makes a loop nest of each kernel node, and has the target compile each distinct source once, those of tiled
// ops too. The nodes lose their bodies, and get what the caller and the planner need.
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/kernels/ir/nest_verifier.h"
#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/nest_building.h"
#include "core/kernels/passes/outlining.h"
#include "core/kernels/passes/passes.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostKernels = 4096;

// The most elements that a value in the body can have.
double ElementsAtMost(const Graph& graph, const ValueSizes& sizes, ValueId value) {
  const double estimate = graph.Estimate(Product(ShapeOf(graph, value)));
  if (graph.type(value).strides || !sizes.bytes(value)) return estimate;
  return 8.0 * static_cast<double>(*sizes.bytes(value)) / BitWidth(graph.type(value).dtype);
}

CallSizes CallSizesOf(const Graph& graph, const ValueSizes& sizes, const Region& body, const Dims& numbers) {
  CallSizes extent;
  for (const Dim& number : numbers)
    extent.numbers.push_back({graph.Estimate(number), number.constant().has_value()});
  for (const NodeId id : body.nodes) {
    if (!IsFusible(PrimOf(graph, id))) continue;
    const Node& node = graph.node(id);
    extent.points = std::max(extent.points, ElementsAtMost(graph, sizes, node.inputs[0]));
    const Axes axes = IntsOf(node, kAxes);
    if (!axes.empty() && axes.back() + 1 < std::ssize(ShapeOf(graph, node.outputs[0])))
      extent.columns = ElementsAtMost(graph, sizes, node.outputs[0]);
  }
  return extent;
}

// The names of its arithmetic, each once.
std::string OpsIn(const LoopNest& nest) {
  std::vector<std::string_view> names;
  for (const Instruction& instruction : nest.instructions) {
    const std::string_view name = InfoOf(instruction.prim).name;
    if (IsFusible(instruction.prim) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names.empty() ? "copy" : fmt::to_string(fmt::join(names, " "));
}

double WorkPerPoint(const LoopNest& nest) {
  double work = 0;
  for (const Instruction& instruction : nest.instructions) work += InfoOf(instruction.prim).work;
  return work;
}

int64_t CappedCost(double cost) { return static_cast<int64_t>(std::min<double>(cost, kMaxValueBytes)); }

std::vector<int64_t> OriginsIn(const Graph& graph, const Region& body) {
  std::vector<int64_t> origins;
  for (const NodeId id : body.nodes) {
    if (std::ranges::count(origins, graph.node(id).origin) == 0) origins.push_back(graph.node(id).origin);
  }
  return origins;
}

// A gather may read any element of its table until the kernel ends, which is after every pass that writes.
void KeepTablesToTheEnd(const LoopNest& nest, KernelCode& code) {
  for (const Instruction& instruction : nest.instructions) {
    if (KindOf(instruction.prim) == Kind::kIndexing)
      code.passes[instruction.Get<Address>()->buffer] = std::numeric_limits<int>::max();
  }
}

// Pairs of an output and an input whose memory it can take: each element is read for the last time before it
// is written.
Axes FindOverwrites(const Graph& graph, const Node& node, const Region& body, const KernelCode& code) {
  const Dims offsets = SizesOf(node.attributes, kOffsets);
  const auto is_dense = [&](ValueId buffer, ValueId access) {
    const Strided whole = Strided::Whole(graph, buffer);
    return whole.IsDense() && ProvablyEqual(Product(whole.shape), Product(ShapeOf(graph, access)));
  };
  Axes pairs;
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (ProvablyAlike(graph.type(body.params[input]), graph.type(body.results[output])) &&
          offsets[input].Is(0) && std::ranges::count(node.inputs, node.inputs[input]) == 1 &&
          code.passes[input] <= code.passes[node.inputs.size() + output] &&
          is_dense(node.inputs[input], body.params[input]) &&
          is_dense(node.outputs[output], body.results[output]))
        pairs.insert(pairs.end(), {static_cast<int64_t>(output), static_cast<int64_t>(input)});
    }
  }
  return pairs;
}

// For a thinner product, laying out the operands takes longer than it saves.
bool SuitsProductKernel(const Graph& graph, const Node& product) {
  constexpr double kLeastSide = 64;
  constexpr double kLeastOperations = 1 << 24;
  const Type& left = graph.type(product.inputs[0]);
  if (left.dtype != DType::kF32 || left.rank() != 2) return false;
  const std::array sides = {graph.Estimate((*left.shape)[0]), graph.Estimate((*left.shape)[1]),
                            graph.Estimate(ShapeOf(graph, product.inputs[1])[1])};
  return std::ranges::min(sides) >= kLeastSide && sides[0] * sides[1] * sides[2] >= kLeastOperations;
}

constexpr int64_t kUsualThreads = 2;

// What the job says of its machine, on the node that starts the backward pass.
int64_t FactOfJob(const Graph& graph, std::string_view name) {
  const std::vector<NodeId>& nodes = graph.region(kMainRegion).nodes;
  const auto start = std::ranges::find_if(nodes, [&](NodeId id) { return StartsBackward(graph, id); });
  return start == nodes.end() ? 0 : IntOr(graph.node(*start).attributes, name, 0);
}

// oneDNN takes its left operand only by rows. The job copies that: in blocks if it is large, or else the
// other two if they are much smaller.
Dim BytesCopiedFor(const Graph& graph, const Node& product) {
  const Strided left = Strided::Whole(graph, product.inputs[0]);
  if (left.shape.size() != 2 || left.strides[1].Is(1) || graph.type(product.inputs[0]).dtype != DType::kF32)
    return 0;
  const Dim& columns = ShapeOf(graph, product.inputs[1])[1];
  const Dim whole = Product(left.shape);
  const Dim others = columns * (left.shape[0] + left.shape[1]);
  constexpr double kLeastColumns = 256;
  if (graph.Estimate(columns) < kLeastColumns) return 0;
  constexpr int64_t kBlockRows = 1024;
  constexpr double kLeastForBlocks = 0x1p24;
  if (graph.Estimate(left.shape[0]) > 2 * std::max<double>(kBlockRows, graph.Estimate(columns)) &&
      graph.Estimate(whole) >= kLeastForBlocks)
    return (left.shape[1] * columns + (left.shape[1] + columns) * kBlockRows) * sizeof(float);
  return (2 * graph.Estimate(others) <= graph.Estimate(whole) ? others : whole) * sizeof(float);
}

class CodeGenerator {
 public:
  CodeGenerator(Graph& graph, LoweringContext& context)
      : graph_(graph),
        context_(context),
        target_(*context.target),
        sizes_(graph, context.planning.terms.bounds),
        editor_(graph, context) {}

  StatusOr<bool> Run() {
    Status status;
    const bool changed = editor_.Sweep([&](NodeId id) {
      const Prim prim = PrimOf(graph_, id);
      if (status.ok() && prim == Prim::kKernel) status = Generate(id);
      if (KindOf(prim) == Kind::kTiled) GenerateTiled(id);
      if (prim == Prim::kProduct && copies_operands_) CountCopies(id);
      if (IsHeadLoss(prim) && target_.HasTiled(prim)) GenerateHeadLoss(id);
      if ((prim == Prim::kProduct || IsHeadLoss(prim)) && target_.HasTiled(Prim::kProduct) &&
          SuitsProductKernel(graph_, graph_.node(id)))
        OfferProductKernel(id);
    });
    GK_RETURN_IF_ERROR(status);
    GK_RETURN_IF_ERROR(CompileAll());
    return changed || !context_.kernels.empty();
  }

 private:
  Status Generate(NodeId id) {
    const Node node = graph_.node(id);
    const Region& body = graph_.region(RegionsOf(node)[0]);
    auto [nest, arguments] = BuildLoopNest(graph_, node);
    GK_RETURN_IF_ERROR(Verify(nest));
    CallSizes extent = CallSizesOf(graph_, sizes_, body, arguments);
    extent.is_one_of_many = !context_.updated_inputs.empty();
    KernelCode code = target_.Generate(nest, extent);
    KeepTablesToTheEnd(nest, code);
    arguments.insert(arguments.end(), code.settings.begin(), code.settings.end());
    nest.parameter_count = arguments.size();
    const double work = WorkPerPoint(nest) * context_.planning.costs.operations_for_arithmetic;
    const std::vector<int64_t> origins = OriginsIn(graph_, body);
    Attributes attributes = {{"ops", OpsIn(nest)},
                             {std::string(kNumbers), SizesAttribute(arguments)},
                             {std::string(kOperationsAttribute), CappedCost(extent.points * work)},
                             {std::string(kScratchAttribute), CappedCost(code.scratch_bytes)},
                             {std::string(kOrigins), origins},
                             {std::string(kOverwrites), FindOverwrites(graph_, node, body, code)}};
    attributes.push_back(
        {std::string(kKernelAttribute), Keep({std::move(nest), {}, std::move(code)}, origins)});
    graph_.EraseNode(id);
    editor_.Define(Prim::kKernel, node.inputs, node.outputs, std::move(attributes));
    return OkStatus();
  }

  void GenerateTiled(NodeId id) {
    const Node& node = graph_.node(id);
    const TiledKernel kernel = TiledKernelOf(graph_, id);
    graph_.SetAttribute(id, kScratchAttribute, CappedCost(ScratchOfTiled(kernel, node)));
    graph_.SetAttribute(id, kNumbers, SizesAttribute(TiledNumbersOf(graph_, node)));
    graph_.SetAttribute(id, kKernelAttribute, KeepTiled(kernel, node));
  }

  // The job runs the products, and this kernel on each tile of logits.
  void GenerateHeadLoss(NodeId id) {
    const Node& node = graph_.node(id);
    const auto& names = *FindAttribute<std::vector<std::string>>(node.attributes, "tensors");
    const auto dtype_of = [&](std::string_view name) {
      const size_t position = std::ranges::find(names, name) - names.begin();
      return graph_.type(node.inputs[position < names.size() ? position : 0]).dtype;
    };
    const TiledKernel kernel{Prim::kHeadLoss, {{"logits", dtype_of("logits")}, {"added", dtype_of("added")}}};
    graph_.SetAttribute(id, kKernelAttribute, KeepTiled(kernel, node));
  }

  void CountCopies(NodeId id) {
    const Dim bytes = BytesCopiedFor(graph_, graph_.node(id));
    graph_.SetAttribute(id, kScratchAttribute,
                        LargestValue(bytes, context_.planning.terms.bounds).value_or(0));
    if (bytes.known() && !bytes.constant())
      graph_.SetAttribute(id, kScratchSizeAttribute, SizeAttribute(bytes));
  }

  // Only the job knows its processor's make, and only a run its rows of zeros. So the job chooses.
  void OfferProductKernel(NodeId id) {
    constexpr size_t kNumbersOfProduct = 3 * 8 + 2;
    const TiledKernel kernel{Prim::kProduct,
                             {{"left"}, {"right"}, {"bias"}, {"result", DType::kF32, true}},
                             {},
                             kNumbersOfProduct};
    const double scratch =
        static_cast<double>(planning::ScratchOf(graph_.node(id))) + ScratchOfTiled(kernel, graph_.node(id));
    graph_.SetAttribute(id, kScratchAttribute, CappedCost(scratch));
    graph_.SetAttribute(id, kKernelAttribute, KeepTiled(kernel, graph_.node(id)));
  }

  double ScratchOfTiled(const TiledKernel& kernel, const Node& node) const {
    std::vector<std::vector<double>> shapes(node.inputs.size());
    for (size_t input = 0; input < shapes.size(); ++input) {
      for (const Dim& size : ShapeOf(graph_, node.inputs[input]))
        shapes[input].push_back(graph_.Estimate(size));
    }
    return target_.TiledScratchBytes(kernel, shapes, threads_);
  }

  int64_t KeepTiled(const TiledKernel& kernel, const Node& node) {
    return Keep({.tiled = kernel, .code = target_.GenerateTiled(kernel)},
                std::array<int64_t, 1>{node.origin});
  }

  // Gives its position among the distinct kernels.
  int64_t Keep(CompiledKernel kernel, std::span<const int64_t> origins) {
    const auto [entry, is_new] = positions_.try_emplace(kernel.code.source, kernels_.size());
    if (is_new) {
      Require(kernels_.size() < kMostKernels, "the graph is over the limit of 4,096 distinct kernels");
      kernels_.push_back(std::move(kernel));
      origins_.emplace_back();
    }
    origins_[entry->second].insert(origins.begin(), origins.end());
    return static_cast<int64_t>(entry->second);
  }

  Status CompileAll() {
    const std::string prelude = target_.Prelude() + '\n';
    std::vector<std::string> texts;
    texts.reserve(kernels_.size());
    for (const CompiledKernel& kernel : kernels_) texts.push_back(prelude + kernel.code.source);
    std::vector<StatusOr<std::string>> binaries = context_.compile(texts, target_);
    Status status;
    for (size_t i = 0; i < binaries.size(); ++i) {
      status.Update(binaries[i].status());
      if (binaries[i].ok()) {
        kernels_[i].binary = *std::move(binaries[i]);
      } else {
        context_.kept_origins.merge(origins_[i]);
      }
    }
    if (status.ok()) context_.kernels = std::move(kernels_);
    return status;
  }

  Graph& graph_;
  LoweringContext& context_;
  const Target& target_;
  const ValueSizes sizes_;
  const double threads_ =
      static_cast<double>(std::max(FactOfJob(graph_, "graphkiln.threads"), kUsualThreads));
  const bool copies_operands_ = FactOfJob(graph_, "graphkiln.copies_operands") != 0;
  Editor editor_;
  std::vector<CompiledKernel> kernels_;
  std::vector<std::set<uint32_t>> origins_;             // By kernel: the request's nodes that it computes.
  absl::flat_hash_map<std::string, size_t> positions_;  // Of the kernels, by source.
};

}  // namespace

StatusOr<bool> GenerateCode(Graph& graph, LoweringContext& context) {
  return CodeGenerator(graph, context).Run();
}

}  // namespace graphkiln::kernels
