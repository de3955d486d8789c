#include "core/ranks/folding.h"

#include <numeric>

#include <absl/container/flat_hash_map.h>

namespace graphkiln::ranks {
namespace {

// All of a member that a simulation reads, but for which lines its seats are on.
void TakeRole(const Lineup& lineup, const Lineup::Member& member, std::vector<uint64_t>& role) {
  role = {member.ahead.empty() ? 0 : reinterpret_cast<uintptr_t>(member.ahead[0].lane)};
  for (const Lineup::Stretch& stretch : member.ahead)
    role.insert(role.end(), {stretch.from, stretch.seat - member.seats[0]});
  for (const uint32_t seat : member.seats)
    role.insert(role.end(),
                {lineup.seats()[seat].reached, static_cast<uint64_t>(lineup.seats()[seat].is_current)});
}

}  // namespace

Folding Fold(const Lineup& lineup) {
  Folding folding = Unfolded(lineup);
  std::vector<uint32_t>& parents = folding.lines;
  const auto root_of = [&](uint32_t line) {
    while (parents[line] != line) line = parents[line] = parents[parents[line]];
    return line;
  };
  absl::flat_hash_map<std::vector<uint64_t>, const Lineup::Member*> by_role;
  std::vector<uint64_t> role;
  folding.members.clear();
  for (uint32_t index = 0; index < lineup.members().size(); ++index) {
    const Lineup::Member& member = lineup.members()[index];
    TakeRole(lineup, member, role);
    const auto [first, is_new] = by_role.try_emplace(role, &member);
    if (is_new) folding.members.push_back(index);
    for (size_t i = 0; i < member.seats.size(); ++i) {
      const uint32_t root = root_of(lineup.seats()[first->second->seats[i]].line);
      parents[root_of(lineup.seats()[member.seats[i]].line)] = root;
    }
  }
  for (uint32_t line = 0; line < parents.size(); ++line) parents[line] = root_of(line);
  return folding;
}

Folding Unfolded(const Lineup& lineup) {
  Folding folding{std::vector<uint32_t>(lineup.members().size()),
                  std::vector<uint32_t>(lineup.lines().size())};
  std::iota(folding.members.begin(), folding.members.end(), 0);
  std::iota(folding.lines.begin(), folding.lines.end(), 0);
  return folding;
}

}  // namespace graphkiln::ranks
