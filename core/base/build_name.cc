#include "core/base/build_name.h"

#include <link.h>

#include <cstring>
#include <span>

#include <absl/strings/escaping.h>

namespace graphkiln {
namespace {

// Each note is a header, a name and a content. The last two are padded to four bytes.
std::string BuildIdIn(absl::string_view notes) {
  constexpr size_t kShownBytes = 6;
  const auto padded = [](size_t size) { return (size + 3) / 4 * 4; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    notes = absl::ClippedSubstr(notes, sizeof note + padded(note.n_namesz));
    if (note.n_type == NT_GNU_BUILD_ID) return "+" + absl::BytesToHexString(notes.substr(0, kShownBytes));
    notes = absl::ClippedSubstr(notes, padded(note.n_descsz));
  }
  return "";
}

int AppendBuildId(dl_phdr_info* program, size_t /*size*/, void* name) {
  for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* start = reinterpret_cast<const char*>(program->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(name) += BuildIdIn({start, segment.p_memsz});
  }
  return 1;  // The program comes first, and its libraries are of no interest.
}

}  // namespace

const std::string& BuildName() {
  static const std::string kName = [] {
    std::string name = "graphkiln/" GRAPHKILN_VERSION;
    dl_iterate_phdr(AppendBuildId, &name);
    return name;
  }();
  return kName;
}

}  // namespace graphkiln
