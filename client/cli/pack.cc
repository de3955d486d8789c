#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/base/file_uses.h"
#include "core/base/files.h"
#include "core/formats/buffer_table.h"

namespace graphkiln::cli {
namespace {

constexpr int64_t kMillion = 1'000'000;
// A miss costs a little memory without a capacity, and the whole answer with one.
constexpr int kEffortForLowest = 300;
constexpr int kEffortForCapacity = 3000;

Status CheckCapacity(const packing::Packing& packing, int64_t capacity) {
  if (packing.height <= capacity) return OkStatus();
  if (packing.lower_bound <= capacity) {
    return absl::NotFoundError(
        fmt::format("a packing within {} bytes was not found; the best has a height of {}, and more --effort "
                    "may find one",
                    capacity, packing.height));
  }
  return Invalid("a packing within {} bytes is impossible, since {}; the best found has a height of {}",
                 capacity,
                 packing.load > capacity ? fmt::format("{} are live at one time", packing.load)
                                         : "a complete search found none",
                 packing.height);
}

}  // namespace

Status Run(const PackCommand& command) {
  GK_ASSIGN_OR_RETURN(const std::string text,
                      AtFile(command.input, ReadFile(command.input, kMaxBufferTableBytes)));
  GK_RETURN_IF_ERROR(CheckOverwrites({{{"the input", command.input}}, {{"--output", command.output}}}));
  GK_ASSIGN_OR_RETURN(const BufferTable table, AtFile(command.input, ParseBufferTable(text)));
  packing::Options options{.effort = kEffortForLowest * kMillion};
  if (command.capacity) {
    options = {static_cast<int64_t>(std::min<uint64_t>(*command.capacity, INT64_MAX)),
               kEffortForCapacity * kMillion};
  }
  if (command.effort > 0) options.effort = command.effort * kMillion;

  const packing::Packing packing = packing::Pack(table.buffers, options);
  if (options.capacity) GK_RETURN_IF_ERROR(AtFile(command.input, CheckCapacity(packing, *options.capacity)));
  GK_RETURN_IF_ERROR(
      AtFile(command.output, WriteFile(command.output, FormatBufferTable(table, packing.offsets))));
  if (command.json) {
    PrintJson({{"buffers", table.buffers.size()},
               {"height", packing.height},
               {"lower_bound", packing.lower_bound}});
  } else {
    fmt::print("{} buffers in {} bytes; the lower bound is {}\n", table.buffers.size(), packing.height,
               packing.lower_bound);
  }
  return OkStatus();
}

}  // namespace graphkiln::cli
