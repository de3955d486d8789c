#include "server/parts/flight_recorder.h"

#include <algorithm>
#include <utility>

namespace graphkiln {
namespace {

size_t MemoryOf(const FlightRecord& record, bool with_text) {
  return sizeof record + record.module.size() + record.name.size() + record.caller.size() +
         record.dump_stem.size() + (with_text ? record.text->capacity() : 0);
}

bool Matches(const FlightRecord& record, const RecordKey& key) {
  return (key.module.empty() || key.module == record.module) &&
         (key.name.empty() || key.name == record.name) && (!key.caller || *key.caller == record.caller);
}

}  // namespace

StatusOr<std::string> FlightRecorder::Add(FlightRecord record) {
  if (!is_on()) return std::string();
  const Status written = exports_always() ? Write(record) : OkStatus();
  std::string path = record.path;
  // One record that cannot fit must not push all the others out.
  if (const size_t bytes = MemoryOf(record, true); bytes <= max_bytes_) {
    const std::scoped_lock lock(mutex_);
    total_bytes_ += MemoryOf(record, text_users_[record.text.get()]++ == 0);
    for (; total_bytes_ > max_bytes_; records_.pop_front()) {
      const std::string* text = records_.front().text.get();
      const bool is_last_user = --text_users_[text] == 0;
      if (is_last_user) text_users_.erase(text);
      total_bytes_ -= MemoryOf(records_.front(), is_last_user);
    }
    records_.push_back(std::move(record));
  } else if (path.empty() && written.ok()) {
    return absl::ResourceExhaustedError(
        fmt::format("an order of {} bytes is over the recorder's limit of {}", bytes, max_bytes_));
  }
  GK_RETURN_IF_ERROR(written);
  return path;
}

Status FlightRecorder::ExportUnwritten() {
  if (directory_ == nullptr) return OkStatus();
  const std::scoped_lock lock(mutex_);
  Status first_failure;
  for (FlightRecord& record : records_) {
    if (record.path.empty()) first_failure.Update(Write(record));
  }
  return first_failure;
}

std::vector<FlightRecord> FlightRecorder::Find(const RecordKey& key) const {
  const std::scoped_lock lock(mutex_);
  std::vector<FlightRecord> found;
  std::ranges::copy_if(records_, std::back_inserter(found),
                       [&](const FlightRecord& record) { return Matches(record, key); });
  return found;
}

StatusOr<std::vector<FlightRecord>> FlightRecorder::Export(const RecordKey& key) {
  if (directory_ == nullptr)
    return absl::FailedPreconditionError("the server has no dump directory; start it with --dump-dir");
  const std::scoped_lock lock(mutex_);
  std::vector<FlightRecord> exported;
  for (FlightRecord& record : records_) {
    if (!Matches(record, key)) continue;
    // Retention, or a person, may have removed an earlier export.
    if (std::error_code absent; !std::filesystem::exists(record.path, absent)) {
      if (const Status status = Write(record); !status.ok()) return absl::UnavailableError(status.message());
    }
    exported.push_back(record);
  }
  return exported;
}

size_t FlightRecorder::size() const {
  const std::scoped_lock lock(mutex_);
  return records_.size();
}

size_t FlightRecorder::bytes() const {
  const std::scoped_lock lock(mutex_);
  return total_bytes_;
}

Status FlightRecorder::Write(FlightRecord& record) const {
  GK_ASSIGN_OR_RETURN(
      record.path, directory_->Write({.file = record.dump_stem + std::string(kOrderSuffix)}, *record.text));
  return OkStatus();
}

}  // namespace graphkiln
