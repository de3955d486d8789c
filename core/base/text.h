// Keeps a user's text harmless wherever we show it.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace graphkiln {

// The length of the well-formed UTF-8 character that starts `text`, or 0.
size_t Utf8CharLength(std::string_view text);
bool IsUtf8(std::string_view text);

// One line of valid UTF-8 with C escapes, which absl::CUnescape reverses.
std::string Escape(std::string_view text);
std::string Quote(std::string_view text);

// As it is if it is UTF-8, and otherwise escaped. A path need not be, and a protobuf string must.
std::string AsUtf8(std::string_view text);

// At most `limit` bytes, cut between characters, with "..." where something is missing.
std::string Shorten(std::string_view text, size_t limit);

// Quoted and of bounded length: for messages and logs.
std::string Cite(std::string_view text);

// The candidate that takes the fewest edits to reach. The first wins a tie.
std::string_view Nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace graphkiln
