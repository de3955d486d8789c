#include "core/formats/rank_reports.h"

#include "graphkiln/v1/ranks.pb.h"

namespace graphkiln {
namespace {

static_assert(static_cast<int>(ranks::Moment::kFinished) == v1::Moment_MAX &&
              ranks::kFindingCount == v1::Finding_ARRAYSIZE);

ranks::Collective ReadCollective(const v1::Collective& proto) {
  return {.channel = proto.channel(),
          .op = proto.op(),
          .dtype = proto.dtype(),
          .shape = proto.shape(),
          .bytes = proto.has_bytes() ? std::optional(proto.bytes()) : std::nullopt,
          .reduce_op = proto.reduce_op(),
          .root = proto.has_root() ? std::optional(proto.root()) : std::nullopt,
          .overlap = proto.overlap(),
          .node = proto.node(),
          .source = proto.source()};
}

void WriteCollective(const ranks::Collective& collective, v1::Collective& proto) {
  proto.set_channel(collective.channel);
  proto.set_op(collective.op);
  proto.set_dtype(collective.dtype);
  proto.set_shape(collective.shape);
  if (collective.bytes) proto.set_bytes(*collective.bytes);
  proto.set_reduce_op(collective.reduce_op);
  if (collective.root) proto.set_root(*collective.root);
  proto.set_overlap(collective.overlap);
  proto.set_node(collective.node);
  proto.set_source(collective.source);
}

}  // namespace

StatusOr<ranks::Report> FromProto(const v1::RankReport& proto) {
  if (!v1::Moment_IsValid(proto.moment()))
    return Invalid("moment {} is unknown", static_cast<int>(proto.moment()));
  ranks::Collectives collectives;
  collectives.reserve(proto.collectives_size());
  for (const v1::Collective& collective : proto.collectives())
    collectives.push_back(ReadCollective(collective));
  ranks::Report report{.rank = proto.rank(),
                       .world_size = proto.world_size(),
                       .moment = static_cast<ranks::Moment>(proto.moment()),
                       .lists_every_transfer = proto.lists_every_transfer(),
                       .collectives = std::make_shared<const ranks::Collectives>(std::move(collectives))};
  for (const v1::Channel& channel : proto.channels()) {
    report.channels.push_back({channel.name(),
                               {channel.ranks().begin(), channel.ranks().end()},
                               channel.point_to_point(),
                               channel.issued()});
  }
  GK_RETURN_IF_ERROR(Validate(report));
  return report;
}

void ToProto(const ranks::Report& report, v1::RankReport& proto) {
  proto.set_rank(report.rank);
  proto.set_world_size(report.world_size);
  proto.set_moment(static_cast<v1::Moment>(report.moment));
  proto.set_lists_every_transfer(report.lists_every_transfer);
  for (const ranks::Channel& channel : report.channels) {
    v1::Channel& entry = *proto.add_channels();
    entry.set_name(channel.name);
    entry.mutable_ranks()->Add(channel.ranks.begin(), channel.ranks.end());
    entry.set_point_to_point(channel.point_to_point);
    entry.set_issued(channel.issued);
  }
  for (const ranks::Collective& collective : *report.collectives)
    WriteCollective(collective, *proto.add_collectives());
}

void ToProto(const ranks::Verdict& verdict, v1::Verdict& proto) {
  proto.set_finding(static_cast<v1::Finding>(verdict.finding));
  proto.set_message(verdict.message);
  for (const ranks::Party& party : verdict.parties) {
    v1::Verdict::Party& entry = *proto.add_parties();
    entry.mutable_ranks()->Add(party.ranks.begin(), party.ranks.end());
    if (party.collective) WriteCollective(*party.collective, *entry.mutable_collective());
  }
}

}  // namespace graphkiln
