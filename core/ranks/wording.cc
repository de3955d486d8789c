#include "core/ranks/wording.h"

#include "core/base/text.h"

namespace graphkiln::ranks {

std::string Describe(std::span<const Rank> ranks) {
  constexpr size_t kMaxRuns = 8;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  size_t next = 0;
  for (size_t runs = 0; next < ranks.size() && runs < kMaxRuns; ++runs) {
    const Rank first = ranks[next++];
    while (next < ranks.size() && ranks[next] == ranks[next - 1] + 1) ++next;
    text += fmt::format("{}{}", runs == 0 ? "" : ", ", first);
    if (ranks[next - 1] != first) text += fmt::format("-{}", ranks[next - 1]);
  }
  return next < ranks.size() ? fmt::format("{} and {} more", text, ranks.size() - next) : text;
}

std::string Describe(const Collective& collective) {
  std::string text = collective.op.empty() ? "a collective" : collective.op;
  if (!collective.dtype.empty() || !collective.shape.empty())
    text += ' ' + collective.dtype + collective.shape;
  if (collective.bytes && collective.shape.empty()) text += fmt::format(" of {} bytes", *collective.bytes);
  if (!collective.reduce_op.empty()) text += fmt::format(" ({})", collective.reduce_op);
  if (collective.root) text += fmt::format(" with root {}", *collective.root);
  if (!collective.source.empty()) text += " at " + collective.source;
  if (!collective.node.empty()) text += ", node " + collective.node;
  return Escape(text);
}

std::string Describe(const Lineup& lineup, Meeting meeting) {
  const Channel& channel = *lineup.lines()[meeting.line].channel;
  return fmt::format("{} {} of {}", channel.point_to_point ? "transfer" : "collective", meeting.number + 1,
                     Cite(channel.name));
}

}  // namespace graphkiln::ranks
