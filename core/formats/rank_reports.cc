#include "core/formats/rank_reports.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "core/formats/messages.h"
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

void WriteHead(const ranks::Report& report, v1::RankReport& proto) {
  proto.set_rank(report.rank);
  proto.set_world_size(report.world_size);
  proto.set_moment(static_cast<v1::Moment>(report.moment));
  proto.set_lists_every_transfer(report.lists_every_transfer);
  for (const auto& [channel, issued] : report.channels) {
    v1::Channel& entry = *proto.add_channels();
    entry.set_name(channel->name);
    entry.mutable_ranks()->Add(channel->ranks.begin(), channel->ranks.end());
    entry.set_point_to_point(channel->point_to_point);
    entry.set_issued(issued);
  }
}

Status BadReport() { return Invalid("the report is not valid protobuf"); }

// Takes a serialised RankReport apart, without parsing its collectives: a large job sends millions of them,
// and few that are new. Each root becomes a position in `roots`, so that the ranks of a stage give equal
// bytes.
class ReportSplitter {
 public:
  std::string head;  // All but the collectives.
  std::string list;
  std::vector<ranks::Rank> roots;
  size_t fields = 0;

  // Once it is parsed.
  size_t memory() const { return head.size() + list.size() + fields * sizeof(ranks::Collective); }

  // False if the bytes are damaged. It stops once it is past `max_bytes`.
  bool Take(std::string_view report, size_t max_bytes) {
    if (report.size() > kMaxMessageBytes) return false;
    Input input(reinterpret_cast<const uint8_t*>(report.data()), static_cast<int>(report.size()));
    list.reserve(list.size() + report.size());
    for (size_t start = 0; start < report.size() && memory() <= max_bytes;
         start = input.CurrentPosition(), ++fields) {
      if (const uint32_t tag = input.ReadTag(); tag == kCollectiveTag) {
        if (!TakeCollective(input, report, start)) return false;
      } else {
        if (!Skip(input, tag)) return false;
        head += report.substr(start, input.CurrentPosition() - start);
      }
    }
    return true;
  }

 private:
  using Input = google::protobuf::io::CodedInputStream;
  using Format = google::protobuf::internal::WireFormatLite;

  static constexpr uint32_t kCollectiveTag =
      Format::MakeTag(v1::RankReport::kCollectivesFieldNumber, Format::WIRETYPE_LENGTH_DELIMITED);
  static constexpr uint32_t kChannelTag =
      Format::MakeTag(v1::Collective::kChannelFieldNumber, Format::WIRETYPE_VARINT);
  static constexpr uint32_t kRootTag =
      Format::MakeTag(v1::Collective::kRootFieldNumber, Format::WIRETYPE_VARINT);

  // The usual two kinds are skipped without a call.
  static bool Skip(Input& input, uint32_t tag) {
    int size = 0;
    uint64_t number = 0;
    switch (Format::GetTagWireType(tag)) {
      case Format::WIRETYPE_LENGTH_DELIMITED: return input.ReadVarintSizeAsInt(&size) && input.Skip(size);
      case Format::WIRETYPE_VARINT: return tag != 0 && input.ReadVarint64(&number);
      default: return Format::SkipField(&input, tag);
    }
  }

  bool TakeCollective(Input& input, std::string_view report, size_t start) {
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return false;
    const size_t content = input.CurrentPosition();
    const size_t end = content + size;
    uint32_t channel = 0;
    ranks::Rank root = 0;
    std::pair<size_t, size_t> root_field;
    size_t field = content;
    for (; field < end; field = input.CurrentPosition()) {
      const uint32_t tag = input.ReadTagNoLastTag();
      if (tag == kRootTag) {
        if (!input.ReadVarint32(&root)) return false;
        root_field = {field, input.CurrentPosition()};
      } else if (!(tag == kChannelTag ? input.ReadVarint32(&channel) : Skip(input, tag))) {
        return false;
      }
    }
    if (field != end) return false;
    if (root_field.second == 0) {
      list += report.substr(start, end - start);
      return true;
    }
    const std::string_view before = report.substr(content, root_field.first - content);
    const std::string_view after = report.substr(root_field.second, end - root_field.second);
    const std::string& position = FieldForRoot(channel, root);
    list +=
        FieldHeader(v1::RankReport::kCollectivesFieldNumber, before.size() + position.size() + after.size());
    list.append(before).append(position).append(after);
    return true;
  }

  // A rank that is the root of two channels gets two positions, as on the ranks where those roots differ.
  const std::string& FieldForRoot(uint32_t channel, ranks::Rank root) {
    const auto [entry, is_new] = root_fields_.try_emplace({channel, root});
    if (is_new) {
      v1::Collective only_root;
      only_root.set_root(roots.size());
      entry->second = only_root.SerializeAsString();
      roots.push_back(root);
    }
    return entry->second;
  }

  absl::flat_hash_map<std::pair<uint32_t, ranks::Rank>, std::string> root_fields_;
};

}  // namespace

StatusOr<ranks::Report> ReportReader::Read(const Pieces& report, const FindList& find_list,
                                           const Check& check) {
  ReportSplitter parts;
  if (!std::ranges::all_of(report, [&](std::string_view piece) { return parts.Take(piece, max_bytes_); }))
    return BadReport();
  if (parts.memory() > max_bytes_) {
    return absl::ResourceExhaustedError(
        fmt::format("the report is over the limit of {} bytes of memory for all jobs", max_bytes_));
  }
  if (check) GK_RETURN_IF_ERROR(check(parts.head));
  v1::RankReport head;
  if (!Parse(parts.head, head)) return BadReport();
  if (head.list_digest().empty() && head.roots().empty()) {
    GK_ASSIGN_OR_RETURN(std::shared_ptr<const ranks::Program> program, ReadProgram(parts.list, check));
    return Join(head, std::move(program), std::move(parts.roots));
  }
  if (head.list_digest().empty() || !parts.list.empty())
    return Invalid("the report of rank {} may have collectives, or else a list_digest and roots",
                   head.rank());
  std::shared_ptr<const ranks::Program> program = find_list ? find_list(head.list_digest()) : nullptr;
  if (!program) return absl::NotFoundError("no list of collectives has the report's digest");
  return Join(head, std::move(program), {head.roots().begin(), head.roots().end()});
}

StatusOr<std::shared_ptr<const ranks::Program>> ReportReader::ReadProgram(std::string_view encoding,
                                                                          const Check& check) {
  // Several times as fast as std::hash, to which Debian's Abseil hands a std::string_view.
  const size_t hash = absl::HashOf(absl::Span<const char>(encoding));
  const auto is_equal = [&](const ranks::Program& program) { return program.encoding() == encoding; };
  if (std::shared_ptr<const ranks::Program> known = programs_.Find(hash, is_equal)) return known;

  if (check) GK_RETURN_IF_ERROR(check(encoding));
  v1::RankReport rest;
  const std::optional<Pieces> pieces = ParseExcept({encoding}, v1::RankReport::kCollectivesFieldNumber, rest);
  if (!pieces) return BadReport();
  ranks::Collectives collectives;
  collectives.reserve(pieces->size());
  v1::Collective collective;
  for (const std::string_view piece : *pieces) {
    if (!Parse(piece, collective)) return BadReport();
    collectives.push_back(ReadCollective(collective));
  }
  return programs_.Add(
      hash, std::make_shared<const ranks::Program>(std::move(collectives), std::string(encoding)), is_equal);
}

StatusOr<ranks::Report> ReportReader::Join(const v1::RankReport& head,
                                           std::shared_ptr<const ranks::Program> program,
                                           std::vector<ranks::Rank> roots) {
  const auto at_rank = [&](const Status& status) {
    return At(fmt::format("the report of rank {}", head.rank()), status);
  };
  if (!v1::Moment_IsValid(head.moment()))
    return at_rank(Invalid("moment {} is unknown", static_cast<int>(head.moment())));
  ranks::Report report{.rank = head.rank(),
                       .world_size = head.world_size(),
                       .moment = static_cast<ranks::Moment>(head.moment()),
                       .lists_every_transfer = head.lists_every_transfer(),
                       .program = std::move(program),
                       .roots = std::move(roots)};
  report.channels.reserve(head.channels_size());
  for (const v1::Channel& channel : head.channels())
    report.channels.push_back({ReadChannel(channel), channel.issued()});
  if (const Status valid = Validate(report); !valid.ok()) return at_rank(valid);
  return report;
}

std::shared_ptr<const ranks::Channel> ReportReader::ReadChannel(const v1::Channel& proto) {
  const absl::Span<const ranks::Rank> members(proto.ranks());
  const size_t hash = absl::HashOf(proto.name(), members, proto.point_to_point());
  const auto is_equal = [&](const ranks::Channel& channel) {
    return channel.name == proto.name() && channel.point_to_point == proto.point_to_point() &&
           members == channel.ranks;
  };
  if (std::shared_ptr<const ranks::Channel> known = channels_.Find(hash, is_equal)) return known;
  ranks::Channel channel{proto.name(), {members.begin(), members.end()}, proto.point_to_point()};
  return channels_.Add(hash, std::make_shared<const ranks::Channel>(std::move(channel)), is_equal);
}

void ToProto(const ranks::Report& report, v1::RankReport& proto) {
  WriteHead(report, proto);
  for (const ranks::Collective& collective : report.program->collectives())
    WriteCollective(report.WithOwnRoot(collective), *proto.add_collectives());
}

void ToProtoWithDigest(const ranks::Report& report, v1::RankReport& proto) {
  WriteHead(report, proto);
  proto.set_list_digest(report.program->digest());
  proto.mutable_roots()->Add(report.roots.begin(), report.roots.end());
}

void ToProto(const ranks::Verdict& verdict, std::optional<ranks::Rank> reader, v1::Verdict& proto) {
  constexpr size_t kMaxRanksListed = 64;
  proto.set_finding(static_cast<v1::Finding>(verdict.finding));
  proto.set_message(verdict.message);
  for (const ranks::Party& party : verdict.parties) {
    const std::span<const ranks::Rank> all = party.ranks;
    const auto listed = reader ? all.first(std::min(all.size(), kMaxRanksListed)) : all;
    v1::Verdict::Party& entry = *proto.add_parties();
    entry.mutable_ranks()->Add(listed.begin(), listed.end());
    if (reader && std::ranges::binary_search(all.subspan(listed.size()), *reader)) entry.add_ranks(*reader);
    entry.set_rank_count(all.size());
    if (party.collective) WriteCollective(*party.collective, *entry.mutable_collective());
  }
}

}  // namespace graphkiln
