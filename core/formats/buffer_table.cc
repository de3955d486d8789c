#include "core/formats/buffer_table.h"

#include <algorithm>
#include <array>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include "core/base/text.h"

namespace graphkiln {
namespace {

using Cells = std::vector<std::string>;

constexpr std::array<std::string_view, 4> kColumns = {"id", "lower", "upper", "size"};
// MiniMalloc has these too. To pass over a constraint would give offsets that break it.
constexpr std::array<std::string_view, 2> kConstraints = {"offset", "alignment"};
constexpr size_t kMaxTitleRows = 20;

class CsvReader {
 public:
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  // Skips rows with nothing in them, and drops empty cells at a row's end. Empty at the end of the text.
  StatusOr<Cells> Next() {
    Cells cells;
    while (cells.empty() && !rest_.empty()) {
      line_ = next_line_++;
      do {
        GK_ASSIGN_OR_RETURN(cells.emplace_back(), Cell());
      } while (Take(separator_));
      Take('\r');
      Take('\n');
      while (!cells.empty() && cells.back().empty()) cells.pop_back();
    }
    return cells;
  }

  size_t line() const { return line_; }

 private:
  bool Take(char c) {
    const bool is_next = rest_.starts_with(c);
    if (is_next) rest_.remove_prefix(1);
    return is_next;
  }

  StatusOr<std::string> Cell() {
    std::string quoted;
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    while (Take('"')) {
      const size_t end = rest_.find('"');
      if (end == std::string_view::npos) return Invalid("line {}: a quote is never closed", line_);
      quoted += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      if (rest_.starts_with('"')) quoted += '"';
    }
    next_line_ += std::ranges::count(quoted, '\n');
    std::string plain(rest_.substr(0, rest_.find_first_of(std::string{separator_, '\r', '\n'})));
    rest_.remove_prefix(plain.size());
    absl::StripAsciiWhitespace(&plain);
    return quoted + plain;
  }

  std::string_view rest_;
  char separator_;
  size_t line_ = 0;
  size_t next_line_ = 1;
};

// The row that names our columns, and a reader that stands after it.
StatusOr<std::pair<CsvReader, Cells>> FindHeader(std::string_view text) {
  std::string missing = "no row names the columns id, lower, upper and size";
  for (const char separator : {',', ';', '\t'}) {
    CsvReader reader(text, separator);
    for (size_t row = 0; row < kMaxTitleRows; ++row) {
      Cells cells = reader.Next().value_or(Cells());
      for (std::string& cell : cells) {
        const std::string name = absl::AsciiStrToLower(cell);
        if (std::ranges::count(kColumns, name) + std::ranges::count(kConstraints, name) > 0) cell = name;
      }
      const auto is_there = [&](std::string_view name) { return std::ranges::count(cells, name) > 0; };
      if (std::ranges::all_of(kColumns, is_there)) return std::pair(reader, std::move(cells));
      if (std::ranges::count_if(kColumns, is_there) > 1)
        missing = fmt::format("line {}: there is no column named {}", reader.line(),
                              *std::ranges::find_if_not(kColumns, is_there));
    }
  }
  return Invalid("{}", missing);
}

// A spreadsheet may write 512 as 512.0.
StatusOr<int64_t> ReadNumber(const Cells& row, size_t column, std::string_view name) {
  const std::string& cell = row[column];
  const size_t point = cell.find('.');
  const bool is_whole = point != std::string::npos && cell.size() - point <= 3 &&
                        cell.find_first_not_of('0', point + 1) == std::string::npos;
  int64_t number = 0;
  if (absl::SimpleAtoi(is_whole ? cell.substr(0, point) : cell, &number)) return number;
  return cell.empty() ? Invalid("{} is missing", name)
                      : Invalid("{} is {}, which is no whole number of 64 bits", name, Cite(cell));
}

class TableReader {
 public:
  explicit TableReader(BufferTable& table) : table_(table) {
    for (size_t i = 0; i < kColumns.size(); ++i) columns_.at(i) = ColumnOf(kColumns.at(i));
  }

  Status Add(Cells row, size_t line) {
    if (row.size() > table_.header.size())
      return Invalid("it has {} cells, and the header {}", row.size(), table_.header.size());
    row.resize(table_.header.size());
    packing::Buffer buffer;
    GK_ASSIGN_OR_RETURN(buffer.lower, ReadNumber(row, columns_[1], "lower"));
    GK_ASSIGN_OR_RETURN(buffer.upper, ReadNumber(row, columns_[2], "upper"));
    GK_ASSIGN_OR_RETURN(buffer.size, ReadNumber(row, columns_[3], "size"));
    if (buffer.upper < buffer.lower) return Invalid("upper is below lower");
    if (buffer.size < 0) return Invalid("size is negative");
    if (buffer.size > room_) return Invalid("the sizes add up to more than {}", packing::kMaxTotalSize);
    if (buffer.size == packing::kMaxTotalSize - room_ && table_.rows.size() > 1 &&
        absl::StartsWithIgnoreCase(row[columns_[0]], "total"))
      return Invalid("it looks like a row of totals; remove it, or give the buffer another id");
    room_ -= buffer.size;
    if (const auto [first, is_new] = lines_.try_emplace(row[columns_[0]], line); !is_new)
      return Invalid("the id {} is on line {} too", Cite(first->first), first->second);
    GK_RETURN_IF_ERROR(CheckUnconstrained(row));
    if (offset_column_ < row.size()) row.erase(row.begin() + static_cast<ptrdiff_t>(offset_column_));
    table_.rows.push_back(std::move(row));
    table_.buffers.push_back(buffer);
    return OkStatus();
  }

 private:
  size_t ColumnOf(std::string_view name) const {
    return std::ranges::find(table_.header, name) - table_.header.begin();
  }

  Status CheckUnconstrained(const Cells& row) const {
    if (offset_column_ < row.size() && !row[offset_column_].empty())
      return Invalid("it has an offset already, and fixed offsets are not supported; remove that column");
    if (alignment_column_ < row.size() && !row[alignment_column_].empty() && row[alignment_column_] != "1")
      return Invalid(
          "an alignment for each buffer is not supported; round the sizes up to it, and remove that column");
    return OkStatus();
  }

  BufferTable& table_;
  std::array<size_t, kColumns.size()> columns_{};
  size_t offset_column_ = ColumnOf("offset");
  size_t alignment_column_ = ColumnOf("alignment");
  int64_t room_ = packing::kMaxTotalSize;
  absl::flat_hash_map<std::string, size_t> lines_;  // By id.
};

void AppendRow(const Cells& cells, std::string_view last, std::string& text) {
  for (const std::string& cell : cells) {
    const bool is_plain =
        cell.find_first_of(",\"\r\n") == std::string::npos && absl::StripAsciiWhitespace(cell) == cell;
    text += is_plain ? cell : '"' + absl::StrReplaceAll(cell, {{"\"", "\"\""}}) + '"';
    text += ',';
  }
  text.append(last).append("\n");
}

}  // namespace

StatusOr<BufferTable> ParseBufferTable(std::string_view text) {
  constexpr size_t kMaxColumns = 64;
  if (text.find('\0') != std::string_view::npos) return Invalid("it is UTF-16 or not text; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  GK_ASSIGN_OR_RETURN(auto found, FindHeader(text));
  auto& [reader, header] = found;
  if (header.size() > kMaxColumns)
    return Invalid("{} columns are over the limit of {}", header.size(), kMaxColumns);
  for (const std::string_view name : kColumns) {
    if (std::ranges::count(header, name) > 1)
      return Invalid("line {}: two columns are named {}", reader.line(), name);
  }
  BufferTable table{.header = std::move(header)};
  TableReader rows(table);
  while (true) {
    GK_ASSIGN_OR_RETURN(Cells row, reader.Next());
    if (row.empty()) break;
    if (const Status added = rows.Add(std::move(row), reader.line()); !added.ok())
      return At(fmt::format("line {}", reader.line()), added);
  }
  if (const auto offset = std::ranges::find(table.header, "offset"); offset != table.header.end())
    table.header.erase(offset);
  return table;
}

std::string FormatBufferTable(const BufferTable& table, std::span<const int64_t> offsets) {
  std::string text;
  AppendRow(table.header, "offset", text);
  for (size_t i = 0; i < offsets.size(); ++i) AppendRow(table.rows[i], std::to_string(offsets[i]), text);
  return text;
}

}  // namespace graphkiln
