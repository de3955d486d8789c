// Tables and JSON on standard output.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace graphkiln::cli {

using Json = nlohmann::ordered_json;

void PrintJson(const Json& json);
// On one line.
std::string Dump(const Json& json);

// Such as "1.5 MiB".
std::string InUnits(int64_t bytes);

using Row = std::vector<std::string>;

// `alignment` has '<' or '>' for each column. The caller escapes a user's text.
void PrintTable(std::string_view alignment, const std::vector<Row>& rows);

}  // namespace graphkiln::cli
