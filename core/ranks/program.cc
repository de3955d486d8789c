#include "core/ranks/program.h"

#include <algorithm>
#include <map>

#include <absl/container/flat_hash_map.h>

#include "core/base/digest.h"

namespace graphkiln::ranks {

Program::Program(Collectives collectives, std::string encoding)
    : collectives_(std::move(collectives)), encoding_(std::move(encoding)), digest_(Digest(encoding_)) {
  absl::flat_hash_map<uint32_t, uint32_t> lane_of_channel;
  std::multimap<uint64_t, Move> waits;  // By the position after which each comes.
  for (uint32_t position = 0; position < collectives_.size(); ++position) {
    const Collective& c = collectives_[position];
    const auto [entry, is_new] = lane_of_channel.try_emplace(c.channel, lanes_.size());
    Lane& lane = is_new ? lanes_.emplace_back(Lane{.channel = c.channel}) : lanes_[entry->second];
    lane.positions.push_back(position);
    if (c.root) lane.roots.push_back(*c.root);
    if (!lane.first_non_transfer && c.op != "send" && c.op != "recv") lane.first_non_transfer = position;

    const auto count = static_cast<uint32_t>(lane.positions.size());
    AddMove({.lane = entry->second, .issued = count});
    waits.emplace(uint64_t{position} + c.overlap, Move{.lane = entry->second, .awaited = count});
    for (; !waits.empty() && waits.begin()->first == position; waits.erase(waits.begin()))
      AddMove(waits.begin()->second);

    for (const std::string* text : {&c.op, &c.dtype, &c.shape, &c.reduce_op, &c.node, &c.source}) {
      if (text->size() > longest_text_.second) longest_text_ = {position, text->size()};
      memory_ += text->size();
    }
  }
  for (Lane& lane : lanes_) {
    std::ranges::sort(lane.roots);
    lane.roots.erase(std::ranges::unique(lane.roots).begin(), lane.roots.end());
    memory_ += sizeof lane + (lane.positions.capacity() + lane.roots.capacity()) * sizeof(uint32_t);
  }
  encoding_.shrink_to_fit();
  memory_ += encoding_.size() + collectives_.size() * sizeof(Collective) + moves_.capacity() * sizeof(Move);
}

void Program::AddMove(Move move) {
  if (moves_.empty() || moves_.back().lane != move.lane) return moves_.push_back(move);
  moves_.back().issued = std::max(moves_.back().issued, move.issued);
  moves_.back().awaited = std::max(moves_.back().awaited, move.awaited);
}

}  // namespace graphkiln::ranks
