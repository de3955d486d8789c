// A list of collectives, in a form that all ranks of a pipeline stage have in common. What differs among them
// is left to each one's report: who is on a channel, and which rank a root is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace graphkiln::ranks {

using Rank = uint32_t;

// A part that is empty is unknown, or free to differ.
struct Collective {
  uint32_t channel = 0;  // Among its report's.
  std::string op;
  std::string dtype;
  std::string shape;
  std::optional<uint64_t> bytes;
  std::string reduce_op;
  std::optional<Rank> root;  // In a program, a position in the report's roots.
  uint32_t overlap = 0;      // How many of the report's later ones are issued before this one is waited for.
  std::string node;
  std::string source;
};

using Collectives = std::vector<Collective>;

class Program {
 public:
  // The collectives on one channel.
  struct Lane {
    uint32_t channel = 0;
    std::vector<uint32_t> positions;             // Ascending.
    std::vector<uint32_t> roots;                 // Those that they name, each once.
    std::optional<uint32_t> first_non_transfer;  // Its position.
  };

  // Issue the lane's first `issued` collectives, and then wait for its first `awaited`. A run on one channel
  // is one move: to come early to a meeting changes nothing, since the earlier ones must be held first.
  struct Move {
    uint32_t lane = 0;
    uint32_t issued = 0;
    uint32_t awaited = 0;
  };

  // `encoding` is the same list as bytes, by which an equal one is recognised.
  explicit Program(Collectives collectives, std::string encoding = "");

  const Collectives& collectives() const { return collectives_; }
  const std::vector<Lane>& lanes() const { return lanes_; }
  const std::vector<Move>& moves() const { return moves_; }
  const std::string& encoding() const { return encoding_; }
  const std::string& digest() const { return digest_; }  // Of the encoding.
  // The collective with the longest text, and that text's size.
  std::pair<uint32_t, size_t> longest_text() const { return longest_text_; }
  size_t memory() const { return memory_; }

 private:
  void AddMove(Move move);

  Collectives collectives_;
  std::string encoding_;
  std::string digest_;
  std::vector<Lane> lanes_;
  std::vector<Move> moves_;
  std::pair<uint32_t, size_t> longest_text_;
  size_t memory_ = sizeof *this;
};

}  // namespace graphkiln::ranks
