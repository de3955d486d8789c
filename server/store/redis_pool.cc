#include "server/store/redis_pool.h"

#include <algorithm>

#include <absl/strings/str_replace.h>

#include "core/base/text.h"

namespace graphkiln {
namespace {

constexpr size_t kMostConnections = 16;
constexpr std::chrono::steady_clock::duration kFirstRest = std::chrono::milliseconds(500);
constexpr std::chrono::steady_clock::duration kLongestRest = std::chrono::seconds(16);

// Connects, unless `connection` is fit for use.
StatusOr<RedisReplies> ExchangeOn(std::optional<RedisConnection>& connection, const RedisEndpoint& endpoint,
                                  const RedisCommands& commands) try {
  if (!connection || !connection->is_idle()) {
    GK_ASSIGN_OR_RETURN(connection, RedisConnection::Open(endpoint));
  }
  GK_ASSIGN_OR_RETURN(RedisReplies replies, connection->Exchange(commands));
  for (size_t i = 0; i < replies.size(); ++i) {
    std::string& text = replies[i].text;
    // INFO only feeds metrics and shares, and many a store's rules forbid it.
    if (replies[i].kind != RedisReply::Kind::kError || text.starts_with("OOM ") ||
        text.starts_with("WRONGTYPE ") || commands[i][0] == "INFO")
      continue;
    absl::StrReplaceAll({{endpoint.password, "..."}}, &text);
    return absl::UnavailableError(fmt::format("it answered {} with {}", commands[i][0], Cite(text)));
  }
  return replies;
} catch (const std::bad_alloc&) {
  return absl::UnavailableError("there is no memory for its reply");
}

}  // namespace

StatusOr<RedisReplies> RedisPool::Exchange(const RedisCommands& commands) {
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex_);
  const bool has_room = returned_.wait_for(lock, std::chrono::milliseconds(options_.timeout_ms),
                                           [&] { return !endpoint_ || in_use_ < kMostConnections; });
  if (!endpoint_) return failure_;
  if (!has_room) return absl::UnavailableError("all connections to it are busy");
  const std::shared_ptr<const RedisEndpoint> endpoint = endpoint_;
  std::optional<RedisConnection> connection;
  if (!idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  ++in_use_;
  lock.unlock();

  StatusOr<RedisReplies> replies = ExchangeOn(connection, *endpoint, commands);

  lock.lock();
  --in_use_;
  returned_.notify_one();
  const Clock::time_point now = Clock::now();
  ++traffic_.exchanges;
  traffic_.time += now - start;
  if (endpoint != endpoint_) return replies;  // Another failure has been noted meanwhile.
  if (replies.ok()) {
    idle_.push_back(*std::move(connection));
  } else {
    rest_ = now > rest_ends_ + kLongestRest ? kFirstRest : std::clamp(2 * rest_, kFirstRest, kLongestRest);
    rest_ends_ = now + rest_;
    NoteFailure(replies.status());
  }
  return replies;
}

StatusOr<RedisReplies> RedisPool::Probe(const RedisCommands& commands) {
  std::unique_lock lock(mutex_);
  const bool needs_reconnect = std::exchange(needs_reconnect_, false) || !probe_->is_idle();
  lock.unlock();
  const Status connected = needs_reconnect ? Reconnect() : OkStatus();
  StatusOr<RedisReplies> replies = connected.ok() ? ExchangeOn(probe_, *probed_, commands) : connected;
  lock.lock();
  if (!replies.ok()) {
    NoteFailure(replies.status());
  } else if (endpoint_ != probed_ && Clock::now() >= rest_ends_) {
    endpoint_ = probed_;
    idle_.clear();
  }
  return replies;
}

// The name may stand for another machine by now, and the files may have been renewed.
Status RedisPool::Reconnect() {
  probe_.reset();
  GK_ASSIGN_OR_RETURN(RedisEndpoint endpoint, RedisEndpoint::Read(options_));
  GK_ASSIGN_OR_RETURN(probe_, RedisConnection::Open(endpoint));
  endpoint.address = probe_->peer();
  probed_ = std::make_shared<const RedisEndpoint>(std::move(endpoint));
  return OkStatus();
}

void RedisPool::NoteFailure(const Status& failure) {
  ++traffic_.failures;
  failure_ = absl::UnavailableError(failure.message());
  needs_reconnect_ = true;
  endpoint_.reset();
  idle_.clear();
  returned_.notify_all();
}

Status RedisPool::state() const {
  const std::scoped_lock lock(mutex_);
  return endpoint_ ? OkStatus() : failure_;
}

RedisTraffic RedisPool::traffic() const {
  const std::scoped_lock lock(mutex_);
  return traffic_;
}

}  // namespace graphkiln
