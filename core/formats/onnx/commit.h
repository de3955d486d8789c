// Puts a written model and its external data in place. No rename moves two files, so the model's path takes a
// step in between, and at every instant holds the whole earlier model or the whole new one.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "core/base/files.h"
#include "core/formats/onnx.h"

namespace graphkiln::onnx {

// Shows files that are written, and not yet committed, as a model that a runtime can load.
Status VisitDraft(const std::filesystem::path& path, AtomicFile& model, std::optional<AtomicFile>& data,
                  const DraftVisitor& visit);

// `model` is for `path`, and `data` for ExternalDataPath(path). Data that an interrupted commit left under an
// interim name is removed, unless it is among `still_needed`.
Status CommitModel(const std::filesystem::path& path, AtomicFile model, std::optional<AtomicFile> data,
                   std::span<const std::filesystem::path> still_needed);

}  // namespace graphkiln::onnx
