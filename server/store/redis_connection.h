// One connection to Redis or Valkey, which may stall or answer anything.
//
// hiredis connects, writes commands and parses replies. The bytes pass through OpenSSL here, since Debian
// 12's hiredis has no TLS, and none bounds the time or the size of a whole reply.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <openssl/types.h>

#include "server/store/store_options.h"

struct redisContext;  // NOLINT(readability-identifier-naming): it is hiredis's.

namespace graphkiln {

// Of all the replies to one exchange.
inline constexpr size_t kMaxRedisReplyBytes = size_t{129} << 20U;

using RedisCommand = std::vector<std::string_view>;
using RedisCommands = std::vector<RedisCommand>;

struct RedisReply {
  enum class Kind : uint8_t { kNil, kValue, kError };

  Kind kind = Kind::kNil;
  std::string text;                // Of a string, a number, a status or an error.
  std::vector<std::string> items;  // The strings of an array, and of those in it.
};
using RedisReplies = std::vector<RedisReply>;

// All that a connection needs, with the options' files read.
struct RedisEndpoint {
  StoreUrl url;
  std::string address;  // The URL's host, or a number that it stood for.
  std::string password;
  std::shared_ptr<SSL_CTX> tls;  // Null for plain text.
  std::chrono::milliseconds timeout{};

  static StatusOr<RedisEndpoint> Read(const StoreOptions& options);
};

// Of no use after an error.
class RedisConnection {
 public:
  static StatusOr<RedisConnection> Open(const RedisEndpoint& endpoint);

  // One round trip, with a reply for each command. It may take the timeout, and longer only as fast as bytes
  // move.
  StatusOr<RedisReplies> Exchange(const RedisCommands& commands);

  // False once the store has closed it, or has spoken unasked.
  bool is_idle() const;
  // As a number.
  std::string peer() const;

 private:
  using Clock = std::chrono::steady_clock;

  RedisConnection(redisContext* context, std::chrono::milliseconds timeout);

  Status StartTls(const RedisEndpoint& endpoint);
  Status LogIn(const RedisEndpoint& endpoint);
  Status Send(const RedisCommand& command);
  StatusOr<RedisReply> Receive(std::unique_lock<std::timed_mutex>& large_turn);
  // Repeats a call on `stream_` until it gives a positive number.
  StatusOr<int> Await(const auto& call);

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
  std::unique_ptr<BIO, void (*)(BIO*)> stream_;
  std::chrono::milliseconds timeout_;
  // Of the exchange under way.
  Clock::time_point deadline_;
  size_t received_bytes_ = 0;
  size_t items_left_ = 0;
};

}  // namespace graphkiln
