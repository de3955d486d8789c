#include "server/edge/lanes.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace graphkiln {
namespace {

// A lookup ends soon, and a whole job's ranks may ask at once.
PoolLimits LimitsForLookups(const PoolLimits& compiles) {
  constexpr size_t kCompileThreadsForEach = 8;
  return {.threads = std::max<size_t>(2, compiles.threads / kCompileThreadsForEach),
          .queue = {.requests = 65536, .bytes = SIZE_MAX / 4}};
}

// Since Linux 6.12, a thread that wakes takes the core at once only from one with a longer time slice. Its
// share of the core stays the same. Earlier kernels ignore this.
void AskForLongSlices() {
  // The kernel's sched_attr, which glibc lacks before 2.41.
  struct {
    uint32_t size = 48;
    uint32_t policy = 0;
    uint64_t flags = 0;
    int32_t nice = 0;
    uint32_t priority = 0;
    uint64_t slice_nanoseconds = 0;
    std::array<uint64_t, 2> for_deadlines{};
  } attributes;
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.slice_nanoseconds = 20'000'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

struct Lanes::Passage : Request {
  grpc::Slice bytes;
  std::shared_ptr<CompileCall> call;
  std::chrono::nanoseconds waited{};
};

Lanes::Lanes(PoolLimits limits, Service& service)
    : service_(service),
      compiles_(limits, AskForLongSlices),
      storage_(LimitsForLookups(limits), AskForLongSlices),
      memory_(LimitsForLookups(limits)) {}

void Lanes::Drain() {
  for (ThreadPool* lane : {&memory_, &storage_, &compiles_}) lane->Drain();
}

size_t Lanes::queued_bytes() const {
  return memory_.load().queued_bytes + storage_.load().queued_bytes + compiles_.load().queued_bytes;
}

std::vector<Reading> Lanes::Read() const {
  std::vector<Reading> readings = callers_.Read(compiles_, service_);
  readings.emplace_back("graphkiln_lookup_queue_depth", "Compile requests that wait for a look in the cache.",
                        memory_.load().queued + storage_.load().queued);
  return readings;
}

void Lanes::Submit(Request request) {
  request.context.spread = std::bind_front(&ThreadPool::Share, &compiles_, request.context.caller.name);
  const auto passage = std::make_shared<Passage>(std::move(request));
  if (const Status queued = memory_.Submit(TaskFor(&Lanes::LookInMemory, passage)); !queued.ok())
    passage->refuse(queued);
}

Task Lanes::TaskFor(Step step, const std::shared_ptr<Passage>& passage) {
  const auto run = [this, step, passage, queued_at = std::chrono::steady_clock::now()] {
    passage->waited += std::chrono::steady_clock::now() - queued_at;
    const Status wanted = passage->context.CheckWanted();
    if (wanted.ok()) return (this->*step)(passage);
    service_.metrics().RequestWaited(passage->waited);
    passage->refuse(At("in the queue", wanted));
  };
  return {.caller = passage->context.caller.name, .job = passage->job, .bytes = passage->size, .run = run};
}

void Lanes::LookInMemory(const std::shared_ptr<Passage>& passage) {
  passage->bytes = passage->take_bytes();
  passage->call =
      service_.Begin({reinterpret_cast<const char*>(passage->bytes.begin()), passage->bytes.size()},
                     passage->context, passage->respond);
  if (passage->call->AnswerFromMemory()) return service_.metrics().RequestWaited(passage->waited);
  // A compile thread looks in storage too, and then need not read the graph a second time.
  if (!passage->call->may_be_stored()) return QueueCompile(passage);
  if (compiles_.SubmitIfIdle(TaskFor(&Lanes::Compile, passage))) return;
  if (!storage_.Submit(TaskFor(&Lanes::LookInStorage, passage)).ok()) QueueCompile(passage);
}

void Lanes::LookInStorage(const std::shared_ptr<Passage>& passage) {
  if (compiles_.SubmitIfIdle(TaskFor(&Lanes::Compile, passage))) return;
  if (passage->call->AnswerFromStorage()) return service_.metrics().RequestWaited(passage->waited);
  QueueCompile(passage);
}

void Lanes::QueueCompile(const std::shared_ptr<Passage>& passage) {
  if (const Status queued = compiles_.Submit(TaskFor(&Lanes::Compile, passage)); !queued.ok())
    passage->refuse(queued);
}

void Lanes::Compile(const std::shared_ptr<Passage>& passage) {
  service_.metrics().RequestWaited(passage->waited);
  const auto start = std::chrono::steady_clock::now();
  passage->call->Compile();
  callers_.NoteCompile(passage->context.caller.name, std::chrono::steady_clock::now() - start);
}

}  // namespace graphkiln
