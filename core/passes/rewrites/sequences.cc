// A sequence whose members are known becomes a SequenceConstruct, and what reads that reads the members.
#include <algorithm>

#include "core/ops/evaluation.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

constexpr int64_t kMostMembers = 256;

ValueList MembersOf(const Match& m) { return m.node(m["list"]).inputs; }

// The place that the root's input names among `count`, or `fallback` if it has no such input.
std::optional<int64_t> PlaceAmong(const Match& m, size_t input, int64_t count, int64_t fallback) {
  const std::optional<int64_t> index = m.root().has(input) ? m.root().Element(input).constant() : fallback;
  return index ? ops::Position(*index, count) : std::nullopt;
}

std::optional<Numbers> PieceLengths(const Match& m, int64_t whole) {
  std::optional<Numbers> stated = m.root().has(1) ? m.root().Ints(1) : Numbers{1};
  if (!stated || stated->empty() || m.root().type(1).rank() == 1) return stated;
  const int64_t length = stated->front();
  if (length < 1 || whole < 1 || whole / length > kMostMembers) return std::nullopt;
  Numbers lengths(whole / length, length);
  if (whole % length != 0) lengths.push_back(whole % length);
  return lengths;
}

ValueId KnownSplit(Match& m) {
  const std::optional<int64_t> axis = AxisOf(m, m.result());
  const bool keeps_axis = m.root().Int("keepdims", 1) != 0;
  bool would_go = !m.graph().value(m.result()).is_result();
  m.graph().ForEachUse(m.result(), [&](NodeId user, size_t) {
    const OpCall reader(m.graph(), user);
    would_go &= m.graph().node(user).region == m.node(m.result()).region &&
                (reader.Is("SequenceLength") || reader.Is("ConcatFromSequence") ||
                 (reader.Is("SequenceAt") && reader.Ints(1)));
  });
  if (!axis || !would_go || (m.root().has(1) && !keeps_axis)) return {};
  const std::optional<Numbers> lengths = PieceLengths(m, m.dim(m["x"], *axis).constant().value_or(0));
  if (!lengths || lengths->empty()) return {};
  ValueList members = m.Split(m["x"], *axis, *lengths);
  for (ValueId& member : members) member = keeps_axis ? member : m.Squeeze(member, {*axis});
  return m.Emit("SequenceConstruct", members);
}

ValueId KnownInsert(Match& m) {
  ValueList members = MembersOf(m);
  const int64_t count = std::ssize(members);
  const bool appends = !m.root().has(2) || m.root().Element(2).Is(count);
  const std::optional<int64_t> place = appends ? count : PlaceAmong(m, 2, count, 0);
  if (!place || count >= kMostMembers) return {};
  members.insert(members.begin() + *place, m["x"]);
  return m.Emit("SequenceConstruct", members);
}

ValueId KnownErase(Match& m) {
  if (std::ssize(m.node(m["list"]).inputs) > kMostMembers) return {};
  ValueList members = MembersOf(m);
  const std::optional<int64_t> place = PlaceAmong(m, 1, std::ssize(members), -1);
  if (!place) return {};
  members.erase(members.begin() + *place);
  return m.Emit("SequenceConstruct", members);
}

ValueId KnownConcat(Match& m) {
  const int64_t axis = m.root().Int("axis", 0);
  const bool stacks = m.root().Int("new_axis", 0) != 0;
  ValueList members = MembersOf(m);
  for (ValueId& member : members) member = stacks ? m.Unsqueeze(member, {axis}) : member;
  return m.Emit("Concat", members, {{"axis", axis}});
}

constexpr auto kSequences = std::to_array<Rewrite>({
    {"known_split", "SplitToSequence(x)", KnownSplit, kOpens},
    {"known_insert", "SequenceInsert(list=SequenceConstruct|SequenceEmpty(), x)", KnownInsert, kTidies},
    {"known_erase", "SequenceErase(list=SequenceConstruct())", KnownErase, kTidies},
    {"known_member", "SequenceAt(list=SequenceConstruct())",
     [](Match& m) {
       const ValueList& members = m.node(m["list"]).inputs;
       const std::optional<int64_t> place = PlaceAmong(m, 1, std::ssize(members), 0);
       return place ? members[*place] : ValueId();
     },
     kTidies},
    {"known_length", "SequenceLength(list=SequenceConstruct|SequenceEmpty())",
     [](Match& m) { return m.Scalar(DType::kI64, static_cast<double>(m.node(m["list"]).inputs.size())); }},
    {"known_concat", "ConcatFromSequence(list=SequenceConstruct())", KnownConcat, kOpens},
});

}  // namespace

std::span<const Rewrite> Sequences() { return kSequences; }

}  // namespace graphkiln::rewrites
