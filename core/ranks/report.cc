#include "core/ranks/report.h"

#include <algorithm>
#include <functional>
#include <set>
#include <tuple>

#include "core/base/text.h"

namespace graphkiln::ranks {
namespace {

constexpr uint64_t kMaxIssued = uint64_t{1} << 62U;

Status ValidateChannel(const Channel& channel, const Report& report) {
  const std::vector<Rank>& ranks = channel.ranks;
  if (channel.name.size() > kMaxTextBytes)
    return Invalid("its name is over the limit of {} bytes", kMaxTextBytes);
  if (channel.issued > kMaxIssued)
    return Invalid("{} is over the limit of {} issued", channel.issued, kMaxIssued);
  if (channel.point_to_point && ranks.size() != 2)
    return Invalid("it is point to point, and so needs two ranks");
  if (ranks.empty()) return OkStatus();
  if (std::ranges::adjacent_find(ranks, std::greater_equal()) != ranks.end())
    return Invalid("its ranks are not in ascending order");
  if (ranks.back() >= report.world_size)
    return Invalid("rank {} is outside a world of {}", ranks.back(), report.world_size);
  if (!std::ranges::binary_search(ranks, report.rank))
    return Invalid("rank {} reports it, but is not among its ranks", report.rank);
  return OkStatus();
}

Status ValidateCollective(const Collective& collective, const Report& report) {
  if (collective.channel >= report.channels.size())
    return Invalid("channel {} is not listed", collective.channel);
  if (report.channels[collective.channel].point_to_point && collective.op != "send" &&
      collective.op != "recv")
    return Invalid("a point-to-point channel takes send and recv, not {}", Cite(collective.op));
  const size_t longest =
      std::max({collective.op.size(), collective.dtype.size(), collective.shape.size(),
                collective.reduce_op.size(), collective.node.size(), collective.source.size()});
  return longest <= kMaxTextBytes ? OkStatus()
                                  : Invalid("a text is over the limit of {} bytes", kMaxTextBytes);
}

}  // namespace

Status Validate(const Report& report) {
  if (report.world_size > kMaxWorldSize)
    return Invalid("{} ranks are over the limit of {}", report.world_size, kMaxWorldSize);
  if (report.rank >= report.world_size)
    return Invalid("rank {} is outside a world of {}", report.rank, report.world_size);
  if (report.moment == Moment::kFinished && !report.collectives->empty())
    return Invalid("a finished rank has no collectives to report");

  std::set<std::tuple<std::string_view, bool, std::vector<Rank>>> seen;
  for (const Channel& channel : report.channels) {
    Status status = ValidateChannel(channel, report);
    const bool is_world = channel.ranks.size() == report.world_size && !channel.point_to_point;
    if (!seen.emplace(channel.name, channel.point_to_point, is_world ? std::vector<Rank>() : channel.ranks)
             .second)
      status.Update(Invalid("it is listed twice"));
    if (!status.ok()) return At("the channel " + Cite(channel.name), status);
  }
  for (const Collective& collective : *report.collectives) {
    if (const Status status = ValidateCollective(collective, report); !status.ok())
      return At("the collective " + Cite(collective.node), status);
  }
  return OkStatus();
}

}  // namespace graphkiln::ranks
