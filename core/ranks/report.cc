#include "core/ranks/report.h"

#include <algorithm>
#include <functional>

#include <absl/container/flat_hash_set.h>

#include "core/base/text.h"

namespace graphkiln::ranks {
namespace {

constexpr uint64_t kMaxIssued = uint64_t{1} << 62U;

Status ValidateChannel(const ChannelCount& count, const Report& report) {
  const Channel& channel = *count.channel;
  const std::vector<Rank>& ranks = channel.ranks;
  if (channel.name.size() > kMaxTextBytes)
    return Invalid("its name is over the limit of {} bytes", kMaxTextBytes);
  if (count.issued > kMaxIssued)
    return Invalid("{} is over the limit of {} issued", count.issued, kMaxIssued);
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

Status ValidateProgram(const Report& report) {
  const Program& program = *report.program;
  const auto at = [&](uint32_t position, const Status& status) {
    return At("the collective " + Cite(program.collectives()[position].node), status);
  };
  for (const Program::Lane& lane : program.lanes()) {
    if (lane.channel >= report.channels.size())
      return at(lane.positions[0], Invalid("channel {} is not listed", lane.channel));
    if (const auto other = lane.first_non_transfer;
        other && report.channels[lane.channel].channel->point_to_point) {
      return at(*other, Invalid("a point-to-point channel takes send and recv, not {}",
                                Cite(program.collectives()[*other].op)));
    }
    if (!lane.roots.empty() && lane.roots.back() >= report.roots.size())
      return Invalid("root {} is not listed", lane.roots.back());
  }
  const auto [position, size] = program.longest_text();
  return size <= kMaxTextBytes ? OkStatus()
                               : at(position, Invalid("a text is over the limit of {} bytes", kMaxTextBytes));
}

}  // namespace

ChannelKey KeyOf(const Channel& channel, Rank world_size) {
  const bool is_world = channel.ranks.size() == world_size;
  return {channel.name, channel.point_to_point, is_world ? absl::Span<const Rank>() : channel.ranks};
}

Status Validate(const Report& report) {
  if (report.world_size > kMaxWorldSize)
    return Invalid("{} ranks are over the limit of {}", report.world_size, kMaxWorldSize);
  if (report.rank >= report.world_size)
    return Invalid("rank {} is outside a world of {}", report.rank, report.world_size);
  if (report.moment == Moment::kFinished && !report.program->collectives().empty())
    return Invalid("a finished rank has no collectives to report");

  absl::flat_hash_set<ChannelKey> seen;
  for (const ChannelCount& count : report.channels) {
    Status status = ValidateChannel(count, report);
    if (!seen.insert(KeyOf(*count.channel, report.world_size)).second)
      status.Update(Invalid("it is listed twice"));
    if (!status.ok()) return At("the channel " + Cite(count.channel->name), status);
  }
  return ValidateProgram(report);
}

}  // namespace graphkiln::ranks
