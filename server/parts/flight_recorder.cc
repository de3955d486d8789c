#include "server/parts/flight_recorder.h"

#include <algorithm>
#include <utility>

#include "core/base/digest.h"

namespace graphkiln {
namespace {

// For a job's deque, and its places in the indices.
constexpr size_t kBytesForModule = 1024;

size_t MemoryBesideText(const FlightRecord& record) {
  // Its path is about twice its stem, and may come later.
  return sizeof record + record.module.size() + record.name.size() + record.caller.size() +
         3 * record.dump_stem.size();
}

}  // namespace

StatusOr<std::string> FlightRecorder::Add(FlightRecord record) {
  if (!is_on()) return std::string();
  const std::string digest = DigestOf(*record.text);
  const Status written = exports_always() ? Write(record, digest) : OkStatus();
  std::string path = record.path;
  const size_t bytes = kBytesForModule + MemoryBesideText(record) + record.text->capacity();
  // One record that cannot fit must not push all the others out.
  const bool is_kept = bytes <= max_bytes_ && Keep(std::move(record), digest);
  GK_RETURN_IF_ERROR(written);
  if (is_kept || !path.empty()) return path;
  return absl::ResourceExhaustedError(fmt::format(
      "an order of {} bytes is over its module's share of the recorder's limit of {}", bytes, max_bytes_));
}

// Ranks that the cache answers bring the very text that is held.
std::string FlightRecorder::DigestOf(const std::string& text) const {
  if (const std::scoped_lock lock(mutex_); texts_.contains(&text)) return texts_.at(&text).digest;
  return Digest(text);
}

bool FlightRecorder::Keep(FlightRecord record, const std::string& digest) {
  const JobId id{record.module, record.caller};
  const std::scoped_lock lock(mutex_);
  record.text = by_digest_.try_emplace(digest, record.text).first->second;
  const std::string* text = record.text.get();
  Job& job = jobs_[id];
  const size_t held_before = job.bytes;
  const size_t bytes = MemoryBesideText(record) + (job.entries.empty() ? kBytesForModule : 0);
  job.bytes += bytes;
  total_bytes_ += bytes;
  if (job.texts[text]++ == 0) {
    job.bytes += text->capacity();
    if (texts_.try_emplace(text, Text{digest}).first->second.jobs++ == 0) total_bytes_ += text->capacity();
  }
  if (record.path.empty()) last_unwritten_ = last_serial_ + 1;
  job.entries.push_back({std::move(record), ++last_serial_, Shares::Clock::now()});
  ++size_;
  shares_.Set(id, job.bytes);
  shares_.Touch(id);

  while (total_bytes_ > max_bytes_) {
    const JobId victim = shares_.NextToGiveWay(id);
    if (victim == id && (job.entries.size() == 1 || held_before < total_bytes_ - max_bytes_)) {
      Remove(id, true);
      return false;
    }
    const Entry& oldest = jobs_.at(victim).entries.front();
    const bool is_early = oldest.record.path.empty() && Shares::Clock::now() < oldest.time + kFreshFor;
    on_eviction_({Eviction::Kind::kRecord, is_early, victim, id});
    Remove(victim, false);
  }
  return true;
}

void FlightRecorder::Remove(const JobId& id, bool newest) {
  Job& job = jobs_.at(id);
  const FlightRecord record = std::move(newest ? job.entries.back() : job.entries.front()).record;
  newest ? job.entries.pop_back() : job.entries.pop_front();
  --size_;
  const size_t bytes = MemoryBesideText(record) + (job.entries.empty() ? kBytesForModule : 0);
  job.bytes -= bytes;
  total_bytes_ -= bytes;
  if (const std::string* text = record.text.get(); --job.texts.at(text) == 0) {
    job.texts.erase(text);
    job.bytes -= text->capacity();
    if (--texts_.at(text).jobs == 0) {
      total_bytes_ -= text->capacity();
      by_digest_.erase(texts_.extract(text).mapped().digest);
    }
  }
  shares_.Set(id, job.bytes);
  if (job.entries.empty()) jobs_.erase(id);
}

std::vector<FlightRecorder::Entry> FlightRecorder::Select(const RecordKey& key, bool only_unwritten) const {
  std::vector<Entry> found;
  std::unique_lock lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    if ((!key.module.empty() && key.module != id.name) || (key.caller && *key.caller != id.caller)) continue;
    std::ranges::copy_if(job.entries, std::back_inserter(found), [&](const Entry& entry) {
      return (key.name.empty() || key.name == entry.record.name) &&
             (!only_unwritten || entry.record.path.empty());
    });
  }
  lock.unlock();
  std::ranges::sort(found, {}, &Entry::serial);
  return found;
}

Status FlightRecorder::ExportUnwritten() {
  if (directory_ == nullptr) return OkStatus();
  const std::scoped_lock lock(export_mutex_);
  const uint64_t last = last_unwritten_;
  Status first_failure;
  for (Entry& entry : Select({}, true)) first_failure.Update(WriteHeld(entry));
  last_tried_ = last;
  return first_failure;
}

std::vector<FlightRecord> FlightRecorder::Find(const RecordKey& key) const {
  std::vector<FlightRecord> found;
  for (Entry& entry : Select(key, false)) found.push_back(std::move(entry.record));
  return found;
}

StatusOr<std::vector<FlightRecord>> FlightRecorder::Export(const RecordKey& key) {
  if (directory_ == nullptr)
    return absl::FailedPreconditionError("the server has no dump directory; start it with --dump-dir");
  const std::scoped_lock lock(export_mutex_);
  std::vector<FlightRecord> exported;
  for (Entry& entry : Select(key, false)) {
    // Retention, or a person, may have removed an earlier export.
    if (std::error_code absent; !std::filesystem::exists(entry.record.path, absent)) {
      if (const Status status = WriteHeld(entry); !status.ok())
        return absl::UnavailableError(status.message());
    }
    exported.push_back(std::move(entry.record));
  }
  return exported;
}

size_t FlightRecorder::size() const {
  const std::scoped_lock lock(mutex_);
  return size_;
}

size_t FlightRecorder::bytes() const {
  const std::scoped_lock lock(mutex_);
  return total_bytes_;
}

Status FlightRecorder::Write(FlightRecord& record, const std::string& digest) const {
  const DumpName name{.file = record.dump_stem + std::string(kOrderSuffix),
                      .owner = {record.module, record.caller}};
  GK_ASSIGN_OR_RETURN(record.path, directory_->Write(name, *record.text, digest));
  return OkStatus();
}

// Takes a copy, and gives its path to the original if that is still held.
Status FlightRecorder::WriteHeld(Entry& entry) {
  GK_RETURN_IF_ERROR(Write(entry.record, DigestOf(*entry.record.text)));
  const std::scoped_lock lock(mutex_);
  if (const auto job = jobs_.find({entry.record.module, entry.record.caller}); job != jobs_.end()) {
    for (Entry& held : std::ranges::equal_range(job->second.entries, entry.serial, {}, &Entry::serial))
      held.record.path = entry.record.path;
  }
  return OkStatus();
}

}  // namespace graphkiln
