// The pipeline that turns ATen ops into kernels. It runs once, after the one that the request names.
#pragma once

#include "core/kernels/passes/passes.h"
#include "core/passes/pass_manager.h"

namespace graphkiln::kernels {

const Pipeline& KernelPipeline();

// Takes this pipeline's passes out of `disabled`, and gives the rest of it. It has none if one that it cannot
// do without was named.
Pipeline ChooseKernelPipeline(std::vector<std::string>& disabled);

// After no plan with a context's kernels fitted the budget: sets up other kernels that might, if there are
// any.
bool PrepareLeanerKernels(Pipeline& pipeline, LoweringContext& context);

// Whether the pipeline could change the graph. An error if it has ops that only the pipeline may make.
StatusOr<bool> CanFuse(const Graph& graph);

// After an error the graph is of no use. Another try, on a fresh graph with the same context, leaves out the
// kernels that failed to compile.
Status MakeKernels(const Pipeline& pipeline, Graph& graph, LoweringContext& context,
                   std::span<PassObserver* const> observers = {});

// How many nodes were left with PyTorch, by op and reason.
std::map<std::pair<std::string, std::string>, uint32_t> CountUnfused(const Graph& graph);

}  // namespace graphkiln::kernels
