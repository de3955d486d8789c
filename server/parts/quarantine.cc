#include "server/parts/quarantine.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <re2/re2.h>

#include "server/parts/dump_directory.h"

namespace graphkiln {
namespace {

constexpr size_t kMaxRecordBytes = 1024;

std::string PrintRecord(const CrashRecord& record) {
  return fmt::format("graphkiln crash record 1 {} {} {:d} {} {}\n", record.work, record.family,
                     record.was_alone, record.time.time_since_epoch().count(), record.reproducer);
}

std::string NewNoteName() { return ".graphkiln-" + NewRequestId() + ".running"; }

std::string VerdictKey(const std::string& family) { return "crash verdict " + family; }

bool IsCurrent(const CrashRecord& record) { return CrashRecord::Now() < record.expiry(); }

// Nothing if it is damaged, or has expired.
std::optional<CrashRecord> ParseRecord(const std::string& text) {
  static const RE2 kRecord(R"(graphkiln crash record 1 (\w+) (\w+) ([01]) (\d{1,10}) ([\w.-]*)\n)");
  CrashRecord record;
  int was_alone = 0;
  int64_t seconds = 0;
  if (!RE2::FullMatch(text, kRecord, &record.work, &record.family, &was_alone, &seconds, &record.reproducer))
    return std::nullopt;
  record.was_alone = was_alone == 1;
  record.time = std::chrono::sys_seconds(std::chrono::seconds(seconds));
  return IsCurrent(record) ? std::optional(record) : std::nullopt;
}

}  // namespace

Quarantine::Quarantine(std::filesystem::path directory, SharedStore* store)
    : directory_(std::move(directory)), store_(store) {
  static const RE2 kNoteName(R"(\.graphkiln-[0-9a-f]{12}\.running)");
  if (directory_.empty()) return;
  const StatusOr<PrivateDirectory> opened = PrivateDirectory::Open(directory_);
  if (!opened.ok()) return;
  for (const std::filesystem::directory_entry& file : opened->List()) {
    if (const std::string name = file.path().filename(); RE2::FullMatch(name, kNoteName))
      Adopt(*opened, name);
  }
}

void Quarantine::Adopt(const PrivateDirectory& directory, const std::string& file) {
  if (directory.IsInUse(file)) return;
  if (std::optional<CrashRecord> record = ParseRecord(directory.Read(file, kMaxRecordBytes).value_or(""))) {
    records_[file] = *std::move(record);
  } else {
    directory.Remove(file);
  }
}

std::vector<CrashRecord> Quarantine::Records() const {
  const std::scoped_lock lock(mutex_);
  std::vector<CrashRecord> current;
  for (const auto& [file, record] : records_) {
    if (IsCurrent(record)) current.push_back(record);
  }
  return current;
}

std::optional<CrashRecord> Quarantine::FindRefusal(const std::string& family) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [file, record] : records_) {
    if (record.was_alone && record.family == family && IsCurrent(record)) return record;
  }
  return std::nullopt;
}

std::optional<CrashRecord> Quarantine::Find(const std::string& work, const std::string& family,
                                            const std::stop_token& stop) const {
  std::vector<CrashRecord> records = Records();
  if (store_ != nullptr) {
    const std::optional<std::string> verdict =
        SharedStore::Visit(store_).Load(std::array{VerdictKey(family)})[0];
    if (std::optional<CrashRecord> record = ParseRecord(verdict.value_or(""))) return record;
    for (const std::string& text : store_->crash_marks().FindAbandoned(std::array{family, work}, stop)) {
      if (std::optional<CrashRecord> record = ParseRecord(text))
        records.emplace_back(*std::move(record)).is_hearsay = true;
    }
  }
  std::optional<CrashRecord> found;
  for (const CrashRecord& record : records) {
    if (record.was_alone && record.family == family) return record;
    if (record.work == work) found = record;
  }
  return found;
}

void Quarantine::Convict(const CrashRecord& record) {
  const std::string file = NewNoteName();
  Write(file, PrintRecord(record));
  std::unique_lock lock(mutex_);
  records_[file] = record;
  lock.unlock();
  PublishVerdicts();
}

void Quarantine::PublishVerdicts() const {
  SharedStore::Visit visit(store_);  // First, so that a purge from now on voids what is saved.
  std::vector<SharedStore::Visit::Entry> verdicts;
  for (const CrashRecord& record : Records()) {
    if (record.was_alone) verdicts.emplace_back(VerdictKey(record.family), PrintRecord(record));
  }
  visit.Save(std::move(verdicts), "the replicas");
}

void Quarantine::Clear() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [file, record] : std::exchange(records_, {})) Remove(file);
}

void Quarantine::StopNoting() {
  std::unique_lock lock(mutex_);
  is_noting_ = false;
  const std::map<std::string, Running> running = std::exchange(running_, {});
  lock.unlock();
  for (const auto& [file, note] : running) Withdraw(file, note);
}

void Quarantine::Withdraw(const std::string& file, const Running& note) const {
  Remove(file);
  for (const std::string& key : note.keys) store_->crash_marks().Drop(key);
}

void Quarantine::Remove(const std::string& file) const {
  if (!directory_.empty()) unlink((directory_ / file).c_str());
}

// A disk that takes nothing is reported by the dumps and the cache, and stops no compile.
FileDescriptor Quarantine::Write(const std::string& file, std::string_view text) const {
  if (directory_.empty()) return FileDescriptor();
  FileDescriptor locked(open((directory_ / file).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR));
  flock(locked.get(), LOCK_EX | LOCK_NB);
  locked.Write(text).IgnoreError();
  return locked;
}

Quarantine::Note::Note(Quarantine& quarantine, const CrashRecord& record, bool is_shared)
    : quarantine_(quarantine), file_(NewNoteName()) {
  const std::string text = PrintRecord(record);
  Running note{{}, quarantine.Write(file_, text)};
  if (is_shared && quarantine.store_ != nullptr) {
    note.keys.push_back(record.work);
    if (record.was_alone) note.keys.push_back(record.family);
    for (const std::string& key : note.keys) quarantine.store_->crash_marks().Hold(key, text);
  }
  std::unique_lock lock(quarantine.mutex_);
  std::erase_if(quarantine.records_, [&](const auto& entry) {
    const bool is_replaced = !entry.second.was_alone && entry.second.work == record.work;
    if (is_replaced) quarantine.Remove(entry.first);
    return is_replaced;
  });
  if (quarantine.is_noting_) {
    quarantine.running_[file_] = std::move(note);
  } else {
    lock.unlock();
    quarantine.Withdraw(file_, note);
  }
}

Quarantine::Note::~Note() {
  std::unique_lock lock(quarantine_.mutex_);
  const auto note = quarantine_.running_.extract(file_);
  lock.unlock();
  if (note) quarantine_.Withdraw(file_, note.mapped());
}

}  // namespace graphkiln
