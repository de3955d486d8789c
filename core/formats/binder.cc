#include "core/formats/binder.h"

#include <string>

#include "core/base/text.h"
#include "core/formats/migration.h"
#include "core/ir/order.h"
#include "core/ir/verifier.h"

namespace graphkiln {

Status Binder::OpenRegion() {
  GK_RETURN_IF_ERROR(VerifyDepth(static_cast<int>(depth())));
  regions_.emplace_back();
  return OkStatus();
}

void Binder::CloseRegion() {
  for (const Replaced& replaced : regions_.back()) bindings_[replaced.name] = replaced.earlier;
  regions_.pop_back();
}

ValueId Binder::Use(std::string_view text) {
  const Name name = graph_.names().Intern(text);
  if (!name) return {};
  Binding& binding = bindings_[name];
  if (!binding.value) used_early_.push_back(binding.value = graph_.AddValue(name));
  return binding.value;
}

StatusOr<ValueId> Binder::Define(std::string_view text) {
  const Name name = graph_.names().Intern(text);
  if (!name) return Invalid("a value has no name");
  const Binding binding = bindings_[name];
  if (binding.depth != kUndefined) return Invalid("the value {} is defined twice", Cite(text));
  return Bind(name, binding.value ? binding.value : graph_.AddValue(name), {});
}

StatusOr<ValueId> Binder::DefineHiding(std::string_view text) {
  const Name name = depth() > 1 ? graph_.names().Find(text) : Name();
  if (!name || bindings_[name].depth == kUndefined || bindings_[name].depth == depth()) return Define(text);
  return Bind(name, graph_.AddValue(name), bindings_[name]);
}

ValueId Binder::Find(std::string_view text) const {
  const Binding& binding = bindings_[graph_.names().Find(text)];
  return binding.depth == kUndefined ? ValueId() : binding.value;
}

ValueId Binder::Bind(Name name, ValueId value, Binding earlier) {
  if (depth() > 1) regions_.back().push_back({name, earlier});  // Nothing is read after the main region.
  bindings_[name] = {value, depth()};
  return value;
}

Status Binder::Finish() {
  for (const ValueId value : used_early_) {
    if (graph_.value(value).region) continue;
    NodeId reader;
    graph_.ForEachUse(value, [&](NodeId user, size_t) { reader = user; });
    if (!reader) return Invalid("the output {} is not defined", Cite(graph_.name(value)));
    return Invalid("{} reads {}, which is not defined", Describe(graph_, reader), Cite(graph_.name(value)));
  }
  GK_RETURN_IF_ERROR(SortNodes(graph_));
  MigrateArguments(graph_);
  return Verify(graph_);
}

Status AtNode(std::string_view op, std::string_view name, const Status& status) {
  return At(DescribeNode(op, name), status);
}

}  // namespace graphkiln
