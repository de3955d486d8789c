#include "core/executable/builder.h"

#include "core/base/text.h"
#include "core/executable/footprint.h"
#include "core/executable/kernel_message.h"
#include "core/executable/lifetimes.h"
#include "core/executable/size_table.h"
#include "core/formats/wire_attributes.h"
#include "core/ir/pytorch.h"
#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/updates.h"

namespace graphkiln::executable {
namespace {

using kernels::Prim;

class ExecutableBuilder {
 public:
  ExecutableBuilder(const Graph& graph, const Kernels& kernels) : graph_(graph), kernels_(kernels) {}

  StatusOr<v1::Executable> Build(const Plan& plan, const v1::ExecutableOptions& options, bool has_footprint) {
    const Region& main = graph_.region(kMainRegion);
    out_.set_name(Text(main.name));
    routine_ = out_.mutable_forward();
    GK_RETURN_IF_ERROR(AddInputs(options));
    GK_RETURN_IF_ERROR(AddUpdatedInputs(options));
    AddLoadStage();
    routine_ = out_.mutable_forward();
    results_ = main.results;
    for (const Step& step : plan.steps) {
      if (Has(graph_.traits(step.node), kStartsBackward) && !out_.has_backward()) {
        GK_RETURN_IF_ERROR(StartBackward(step.node));
      } else {
        AddNode(step.node);
      }
    }
    for (const ValueId result : results_) routine_->add_results(Read(result));
    if (!out_.has_backward()) out_.set_result_count(routine_->results_size());
    GK_RETURN_IF_ERROR(fault_);
    routine_->mutable_arguments()->Add(tangents_.begin(), tangents_.end());

    for (const kernels::CompiledKernel& kernel : kernels_.compiled) WriteKernel(kernel, *out_.add_kernels());
    if (!kernels_.compiled.empty()) {
      out_.set_kernel_target(std::string(kernels_.target->name()));
      out_.set_prelude(kernels_.target->Prelude());
    }
    PlanLifetimes(out_);
    if (has_footprint) *out_.mutable_footprint() = FootprintOf(graph_, plan, out_, sizes_);
    return std::move(out_);
  }

 private:
  struct State {
    const v1::Routine* routine = nullptr;  // That has it now. Null for a constant.
    bool is_argument = false;
    const v1::Routine* conformed_in = nullptr;
  };

  std::string Text(Name name) const { return AsUtf8(graph_.text(name)); }

  std::optional<uint32_t> LayoutOf(ValueId value) {
    const Type& type = graph_.type(value);
    if (!type.shape || type.dtype == DType::kUnknown || type.is_number()) return std::nullopt;
    std::optional<uint32_t>& position = layouts_[graph_.value(value).type];
    if (position) return position;
    const kernels::Strided tensor = kernels::Strided::Whole(graph_, value);
    if (!std::ranges::all_of(tensor.shape, &Dim::known) || !std::ranges::all_of(tensor.strides, &Dim::known))
      return std::nullopt;
    v1::Layout& layout = *out_.add_layouts();
    layout.set_dtype(ToString(type.dtype));
    layout.set_device(type.device);
    for (const Dim& size : tensor.shape) layout.add_shape(sizes_.Add(size));
    for (const Dim& stride : tensor.strides) layout.add_strides(sizes_.Add(stride));
    return position = out_.layouts_size() - 1;
  }

  uint32_t NewVariable(std::string_view name) {
    out_.add_variables()->set_name(AsUtf8(name));
    states_.push_back({routine_});
    return states_.size() - 1;
  }

  void SetLayout(ValueId value) {
    if (const std::optional<uint32_t> layout = LayoutOf(value))
      out_.mutable_variables(static_cast<int>(variables_[value]))->set_layout(*layout);
  }

  // A node that runs again gives new variables.
  uint32_t Define(ValueId value) {
    if (!value) return NewVariable("");
    variables_[value] = NewVariable(graph_.name(value));
    SetLayout(value);
    return variables_[value];
  }

  v1::Variable& MakeConstant(ValueId value) {
    states_[variables_[value]].routine = nullptr;
    return *out_.mutable_variables(static_cast<int>(variables_[value]));
  }

  // Layouts wait until their symbols are bound.
  Status AddInputs(const v1::ExecutableOptions& options) {
    const Region& main = graph_.region(kMainRegion);
    std::set<std::string, std::less<>> slots(options.slots().begin(), options.slots().end());
    for (const ValueId input : main.params) {
      const std::string name(graph_.name(input));
      variables_[input] = NewVariable(name);
      if (slots.erase(name) > 0) {
        MakeConstant(input).set_slot(name);
        continue;
      }
      routine_->add_arguments(variables_[input]);
      states_.back().is_argument = true;
    }
    if (!slots.empty()) return Invalid("the slot {} is no input of the graph", Cite(*slots.begin()));
    for (const auto& [symbol, source] : FindSymbolSources(graph_)) {
      symbols_.push_back(source.axis ? AddAxisSize(symbol, source) : variables_[source.input]);
      sizes_.Bind(AsUtf8(symbol), symbols_.back());
    }
    GK_RETURN_IF_ERROR(sizes_.Define(options.sizes()));
    for (const ValueId input : main.params) SetLayout(input);
    for (const ValueId constant : main.constants) AddConstant(constant);
    return OkStatus();
  }

  // Each is conformed before anything views it, or a write might reach only one of it and its copy.
  Status AddUpdatedInputs(const v1::ExecutableOptions& options) {
    std::set<std::string, std::less<>> names(options.updated_inputs().begin(),
                                             options.updated_inputs().end());
    const auto is_computable = [&](const Dim& size) { return sizes_.IsComputable(size); };
    for (const ValueId input : graph_.region(kMainRegion).params) {
      const uint32_t variable = variables_[input];
      if (!states_[variable].is_argument || !LayoutOf(input) ||
          names.erase(std::string(graph_.name(input))) == 0)
        continue;
      routine_->add_updated(variable);
      const kernels::Strided tensor = kernels::Strided::Whole(graph_, input);
      const std::string& device = graph_.type(input).device;
      if (kernels_.target == nullptr || !(device.empty() || device.starts_with(kernels_.target->device())) ||
          !std::ranges::all_of(tensor.shape, is_computable) ||
          !std::ranges::all_of(tensor.strides, is_computable))
        continue;
      routine_->add_steps()->set_conform(variable);
      states_[variable].conformed_in = routine_;
    }
    if (names.empty()) return OkStatus();
    return Invalid("the updated input {} is no argument of known layout", Cite(*names.begin()));
  }

  uint32_t AddAxisSize(const std::string& symbol, const SymbolSource& source) {
    v1::Call& call = *routine_->add_steps()->mutable_call();
    call.set_op("aten::sym_size.int");
    call.add_inputs(variables_[source.input]);
    v1::Attribute& axis = *call.add_arguments();
    axis.set_name("dim");
    axis.set_int_value(*source.axis);
    call.add_outputs(NewVariable(symbol));
    call.set_memory(v1::Call::MEMORY_APART_FROM_INPUTS);
    return call.outputs(0);
  }

  // Among PyTorch's ops, a constant of rank 0 stands for a plain number.
  void AddConstant(ValueId value) {
    variables_[value] = NewVariable(graph_.name(value));
    v1::Variable& variable = MakeConstant(value);
    const Tensor& tensor = *graph_.constant(value);
    const bool is_scalar = tensor.shape.empty() && !tensor.weight;
    if (is_scalar && tensor.dtype == DType::kI64)
      return variable.set_integer(ReadElements<int64_t>(tensor)[0]);
    if (is_scalar && tensor.dtype == DType::kF64) return variable.set_real(ReadElements<double>(tensor)[0]);
    variable.set_slot(variable.name());
    SetLayout(value);
  }

  void AddLoadStage() {
    routine_ = out_.mutable_load();
    for (const NodeId id : graph_.region(kMainRegion).nodes) {
      if (graph_.node(id).stage == Stage::kLoad) AddNode(id);
    }
  }

  Status StartBackward(NodeId id) {
    const Node& start = graph_.node(id);
    if (!routine_->updated().empty())
      return Invalid("a graph with a backward pass can have no updated inputs");
    const int64_t count = IntOr(start.attributes, kForwardResultsAttribute, -1);
    if (count < 0)
      return Invalid("{} needs the attribute {}", Describe(graph_, id), kForwardResultsAttribute);
    const auto is_ready = [&](ValueId result) {
      return !graph_.value(result).producer || variables_.contains(result);
    };
    if (count > std::ssize(results_) || !std::ranges::all_of(results_.first(count), is_ready))
      return Invalid("{} comes before the {} results of the forward pass", Describe(graph_, id), count);
    for (const ValueId result : results_.first(count)) routine_->add_results(Read(result));
    out_.set_result_count(count);
    results_ = results_.subspan(count);
    if (IntOr(start.attributes, kFreesTangentsAttribute, 0) == 0 && results_.size() >= start.outputs.size() &&
        std::ranges::equal(results_.last(start.outputs.size()), start.outputs))
      results_ = results_.first(results_.size() - start.outputs.size());

    routine_ = out_.mutable_backward();
    for (const uint32_t symbol : symbols_) Fetch(symbol);
    for (const ValueId tangent : start.outputs) tangents_.push_back(Define(tangent));
    return OkStatus();
  }

  // What one routine reads of an earlier one's, that one gives.
  uint32_t Fetch(uint32_t variable) {
    State& state = states_[variable];
    if (state.routine == nullptr || state.routine == routine_) return variable;
    if (state.routine == &out_.load()) {
      out_.mutable_load()->add_results(variable);
      state.routine = nullptr;
      return variable;
    }
    if (!state.is_argument) out_.mutable_forward()->add_results(variable);
    routine_->add_arguments(variable);
    out_.set_saved_count(routine_->arguments_size());
    state.routine = routine_;
    return variable;
  }

  uint32_t Read(ValueId value) { return Fetch(variables_.at(value)); }

  uint32_t ReadConformed(NodeId reader, ValueId value) {
    const uint32_t variable = Read(value);
    if (std::exchange(states_[variable].conformed_in, routine_) != routine_)
      NewStep(reader).set_conform(variable);
    return variable;
  }

  uint32_t DefineConformed(ValueId value) {
    const uint32_t variable = Define(value);
    states_[variable].conformed_in = routine_;
    return variable;
  }

  v1::Step& NewStep(NodeId id) {
    v1::Step& step = *routine_->add_steps();
    step.set_origin(graph_.node(id).origin);
    step.set_source(Text(graph_.node(id).source));
    return step;
  }

  void AddNode(NodeId id) {
    const Node& node = graph_.node(id);
    if (std::ranges::count(node.inputs, ValueId()) > 0)
      return fault_.Update(
          Invalid("{} leaves out an input, which PyTorch's ops cannot", Describe(graph_, id)));
    const Prim prim = kernels_.target ? kernels::PrimOf(graph_, id) : Prim::kNone;
    std::vector<uint32_t> inputs;
    for (const ValueId input : node.inputs)
      inputs.push_back(prim == Prim::kNone ? Read(input) : ReadConformed(id, input));
    if (prim == Prim::kView)
      return AddView(
          id, IntOr(node.attributes, kernels::kIsUpdated, 0) != 0 ? updates_.at(inputs[0]) : inputs[0]);
    if (prim == Prim::kKernel || KindOf(prim) == kernels::Kind::kTiled) return AddLaunch(id, prim, inputs);
    AddCall(id, prim, inputs);
  }

  void AddView(NodeId id, uint32_t source) {
    const Node& node = graph_.node(id);
    const Dim offset = SizeOf(node.attributes, kernels::kOffset);
    if (offset.Is(0) && graph_.type(node.inputs[0]) == graph_.type(node.outputs[0])) {
      variables_[node.outputs[0]] = source;
      // The request's own name says more to a reader.
      if (IntOr(node.attributes, kernels::kOwns, 0) != 0)
        out_.mutable_variables(static_cast<int>(source))->set_name(Text(graph_.value(node.outputs[0]).name));
      return;
    }
    v1::View& view = *NewStep(id).mutable_view();
    view.set_source(source);
    view.set_output(DefineConformed(node.outputs[0]));
    view.set_offset(sizes_.Add(offset));
  }

  // An updated argument's new value is a variable of its own, so that the checker can tell it from the old.
  void AddOperands(const Node& node, const std::vector<uint32_t>& inputs, v1::Launch& launch) {
    const std::vector<int64_t> pairs = kernels::IntsOf(node, kernels::kUpdates);
    const size_t read = inputs.size() - pairs.size() / 2;
    for (const uint32_t input : std::span(inputs).first(read)) launch.add_inputs(input);
    size_t updated = 0;
    for (size_t output = 0; output < node.outputs.size() + pairs.size() / 2; ++output) {
      if (2 * updated == pairs.size() || std::cmp_not_equal(pairs[2 * updated], output)) {
        launch.add_outputs(DefineConformed(node.outputs[output - updated]));
        continue;
      }
      v1::Launch::Update& update = *launch.add_updates();
      update.set_output(output);
      update.set_argument(inputs[read + updated]);
      update.set_origin(pairs[2 * updated + 1]);
      const v1::Variable old = out_.variables(static_cast<int>(update.argument()));
      launch.add_outputs(updates_[update.argument()] = NewVariable(old.name()));
      out_.mutable_variables()->rbegin()->set_layout(old.layout());
      states_.back().conformed_in = routine_;
      ++updated;
    }
  }

  void AddLaunch(NodeId id, Prim prim, const std::vector<uint32_t>& inputs) {
    const Node& node = graph_.node(id);
    v1::Launch& launch = *NewStep(id).mutable_launch();
    launch.set_kernel(IntOr(node.attributes, kernels::kKernelAttribute, 0));
    AddOperands(node, inputs, launch);
    for (const Dim& number : SizesOf(node.attributes, kernels::kNumbers))
      launch.add_numbers(sizes_.Add(number));
    const std::vector<int64_t> pairs = kernels::IntsOf(node, kOverwrites);
    for (size_t i = 0; i < pairs.size(); i += 2) {
      v1::Launch::Reuse& reuse = *launch.add_reuses();
      reuse.set_output(pairs[i]);
      reuse.set_input(pairs[i + 1]);
    }
    if (prim != Prim::kKernel) launch.add_ops(std::string(InfoOf(prim).name));
    for (const int64_t origin : kernels::IntsOf(node, kernels::kOrigins)) {
      const auto op = kernels_.request_ops.find(origin);
      if (op != kernels_.request_ops.end() && std::ranges::count(launch.ops(), op->second) == 0)
        launch.add_ops(op->second);
    }
  }

  v1::Call::Memory MemoryOf(NodeId id, Prim prim) const {
    if (prim == Prim::kBorrow) return v1::Call::MEMORY_UNKNOWN;
    if (prim != Prim::kNone) return v1::Call::MEMORY_AS_LAID_OUT;
    const Op& op = graph_.op(id);
    if (op.domain != kAtenDomain || HasEffects(graph_.traits(id)) || Has(graph_.traits(id), kView))
      return v1::Call::MEMORY_UNKNOWN;
    // Several outputs of another op might share memory with each other.
    const bool are_apart = graph_.node(id).outputs.size() == 1 || op.name == "convolution_backward";
    return are_apart ? v1::Call::MEMORY_OWN : v1::Call::MEMORY_APART_FROM_INPUTS;
  }

  void AddCall(NodeId id, Prim prim, const std::vector<uint32_t>& inputs) {
    const Node& node = graph_.node(id);
    v1::Call& call = *NewStep(id).mutable_call();
    call.set_op(AsUtf8(graph_.op(id).qualified_name()));
    call.mutable_inputs()->Assign(inputs.begin(), inputs.end());
    call.set_unpacks(node.outputs.size() != 1 || IntOr(node.attributes, kUnpacksAttribute, 0) != 0);
    call.set_has_effects(HasEffects(graph_.traits(id)));
    call.set_memory(MemoryOf(id, prim));
    for (const ValueId output : node.outputs)
      call.add_outputs(call.memory() == v1::Call::MEMORY_AS_LAID_OUT ? DefineConformed(output)
                                                                     : Define(output));

    const auto write_size = [&](const Dim& size, v1::Argument& argument) {
      argument.set_size_number(sizes_.Add(size));
      if (!sizes_.IsComputable(size) || node.stage == Stage::kLoad)
        fault_.Update(Invalid("{} has the size {}, which no input gives", Describe(graph_, id),
                              Escape(size.ToString())));
    };
    for (const Attribute& attribute : node.attributes) {
      if (std::holds_alternative<OpaqueAttribute>(attribute.value))
        call.set_slot(fmt::format("call {}", node.origin));
      const bool names_kernel = prim != Prim::kNone && attribute.name == kernels::kKernelAttribute;
      if (names_kernel) call.set_kernel(std::get<int64_t>(attribute.value));
      if (names_kernel || attribute.name.starts_with(kNotePrefix)) continue;
      v1::Attribute& argument = *call.add_arguments();
      argument.set_name(AsUtf8(attribute.name));
      ToProto(attribute.value, argument, write_size);
    }
  }

  const Graph& graph_;
  const Kernels& kernels_;
  v1::Executable out_;
  SizeTable sizes_{*out_.mutable_sizes()};
  v1::Routine* routine_ = nullptr;
  Status fault_;
  absl::flat_hash_map<ValueId, uint32_t> variables_;  // The latest.
  std::vector<State> states_;                         // By variable.
  SideTable<TypeId, std::optional<uint32_t>> layouts_;
  absl::flat_hash_map<uint32_t, uint32_t> updates_;  // By updated argument: what a kernel stored in it.
  std::vector<uint32_t> symbols_;
  std::vector<uint32_t> tangents_;
  std::span<const ValueId> results_;  // Of the graph, that no routine gives yet.
};

}  // namespace

OpsByOrigin ListOps(const Graph& graph) {
  OpsByOrigin ops;
  for (const NodeId id : graph.region(kMainRegion).nodes) {
    const std::string& name = graph.op(id).name;
    if (graph.node(id).origin != 0)
      ops.try_emplace(graph.node(id).origin, AsUtf8(name.substr(0, name.find('.'))));
  }
  return ops;
}

bool CanBeExecutable(const Graph& graph) {
  const std::vector<NodeId> nodes = AllNodes(graph);
  const auto has_region = [&](NodeId id) { return !RegionsOf(graph.node(id)).empty(); };
  const auto is_aten = [&](NodeId id) { return graph.op(id).domain == kAtenDomain; };
  return (IsPyTorchGraph(graph) || std::ranges::any_of(nodes, is_aten)) &&
         std::ranges::none_of(nodes, has_region);
}

StatusOr<v1::Executable> Build(const Graph& graph, const Plan& plan, const Kernels& kernels,
                               const v1::ExecutableOptions& options, bool has_footprint) {
  return ExecutableBuilder(graph, kernels).Build(plan, options, has_footprint);
}

}  // namespace graphkiln::executable
