#include "server/store/redis_connection.h"

#include <netdb.h>
#include <poll.h>

#include <array>
#include <span>

#include <hiredis/hiredis.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <re2/re2.h>

#include "core/base/files.h"

namespace graphkiln {
namespace {

constexpr std::chrono::nanoseconds kTimeForEachByte(25);  // 40 MB/s.
constexpr size_t kMaxItems = 10'000;
// Larger replies are read one at a time, which bounds the memory that a store can make us take.
constexpr size_t kLargeReplyBytes = size_t{8} << 20U;
constexpr int kTimeoutsForATurn = 8;

Status Broken(const std::string& cause) { return absl::UnavailableError(cause); }

// Why the last call of OpenSSL's failed.
std::string OpenSslCause() {
  const auto error = ERR_get_error();
  const int number = ERR_SYSTEM_ERROR(error) ? ERR_GET_REASON(error) : errno;
  if (const char* reason = ERR_reason_error_string(error); error != 0 && reason != nullptr) return reason;
  return number != 0 ? std::generic_category().message(number) : "the connection was closed";
}

StatusOr<std::shared_ptr<SSL_CTX>> MakeTlsContext(const StoreOptions& options) {
  const auto refusal = [](std::string_view flag, const std::string& path) {
    return Invalid("{} {}: {}", flag, Escape(path), OpenSslCause());
  };
  ERR_clear_error();
  std::shared_ptr<SSL_CTX> tls(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (!tls) return Broken(OpenSslCause());
  SSL_CTX_set_min_proto_version(tls.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return -1; });  // Or it would prompt.
  if (options.tls_ca.empty()) {
    SSL_CTX_set_default_verify_paths(tls.get());
  } else if (SSL_CTX_load_verify_file(tls.get(), options.tls_ca.c_str()) != 1) {
    return refusal("--cache-tls-ca", options.tls_ca);
  }
  if (options.tls_cert.empty()) return tls;
  if (SSL_CTX_use_certificate_chain_file(tls.get(), options.tls_cert.c_str()) != 1)
    return refusal("--cache-tls-cert", options.tls_cert);
  if (SSL_CTX_use_PrivateKey_file(tls.get(), options.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls.get()) != 1)
    return refusal("--cache-tls-key", options.tls_key);
  return tls;
}

// hiredis would allocate whatever length an array claims. With these, it draws on the count in `privdata`.
redisReplyObjectFunctions* WithBoundedArrays(const redisReplyObjectFunctions& usual) {
  static const redisReplyObjectFunctions kUsual = usual;
  static redisReplyObjectFunctions bounded = [] {
    redisReplyObjectFunctions functions = kUsual;
    functions.createArray = [](const redisReadTask* task, auto items) -> void* {
      size_t& left = *static_cast<size_t*>(task->privdata);
      if (std::cmp_greater(items, left)) return nullptr;
      left -= items;
      return kUsual.createArray(task, items);
    };
    return functions;
  }();
  return &bounded;
}

void CollectStrings(const redisReply& array, std::vector<std::string>& strings) {
  for (const redisReply* item : std::span(array.element, array.elements)) {
    if (item->type == REDIS_REPLY_STRING) strings.emplace_back(item->str, item->len);
    if (item->type == REDIS_REPLY_ARRAY) CollectStrings(*item, strings);
  }
}

RedisReply ToReply(const redisReply& parsed) {
  using enum RedisReply::Kind;
  if (parsed.type == REDIS_REPLY_NIL) return {};
  RedisReply reply{.kind = parsed.type == REDIS_REPLY_ERROR ? kError : kValue};
  if (parsed.str != nullptr) reply.text.assign(parsed.str, parsed.len);
  if (parsed.type == REDIS_REPLY_INTEGER) reply.text = std::to_string(parsed.integer);
  if (parsed.type == REDIS_REPLY_ARRAY) CollectStrings(parsed, reply.items);
  return reply;
}

}  // namespace

StatusOr<RedisEndpoint> RedisEndpoint::Read(const StoreOptions& options) {
  RedisEndpoint endpoint{.timeout = std::chrono::milliseconds(options.timeout_ms)};
  GK_ASSIGN_OR_RETURN(endpoint.url, StoreUrl::Of(options));
  endpoint.address = endpoint.url.host;
  if (!options.password_file.empty()) {
    GK_ASSIGN_OR_RETURN(endpoint.password, ReadSecretLine("--cache-password-file", options.password_file));
  }
  if (endpoint.url.uses_tls) {
    GK_ASSIGN_OR_RETURN(endpoint.tls, MakeTlsContext(options));
  }
  return endpoint;
}

RedisConnection::RedisConnection(redisContext* context, std::chrono::milliseconds timeout)
    : context_(context, redisFree), stream_(nullptr, BIO_free_all), timeout_(timeout) {}

StatusOr<int> RedisConnection::Await(const auto& call) {
  while (true) {
    ERR_clear_error();
    errno = 0;
    if (const int result = call(); result > 0) return result;
    if (!BIO_should_retry(stream_.get())) return Broken(OpenSslCause());
    // The clock is read only after a try, so that a delay of our own is not held against the store.
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    if (left.count() <= 0) return Broken(fmt::format("no answer within {} ms", timeout_.count()));
    pollfd socket{.fd = context_->fd, .events = POLLIN};
    if (BIO_should_write(stream_.get())) socket.events = POLLOUT;
    poll(&socket, 1, static_cast<int>(left.count()));
  }
}

StatusOr<RedisConnection> RedisConnection::Open(const RedisEndpoint& endpoint) {
  const timeval timeout = {.tv_sec = endpoint.timeout.count() / 1000,
                           .tv_usec = endpoint.timeout.count() % 1000 * 1000};
  RedisConnection connection(redisConnectWithTimeout(endpoint.address.c_str(), endpoint.url.port, timeout),
                             endpoint.timeout);
  redisContext* context = connection.context_.get();
  if (context == nullptr || context->err != 0)
    return Broken(fmt::format("cannot connect: {}", context != nullptr ? context->errstr : "out of memory"));
  redisEnableKeepAlive(context);
  context->reader->fn = WithBoundedArrays(*context->reader->fn);
  connection.stream_.reset(BIO_new_socket(context->fd, BIO_NOCLOSE));
  if (!connection.stream_ || BIO_socket_nbio(context->fd, 1) != 1) return Broken(OpenSslCause());
  if (endpoint.tls) GK_RETURN_IF_ERROR(At("TLS failed", connection.StartTls(endpoint)));
  GK_RETURN_IF_ERROR(connection.LogIn(endpoint));
  return connection;
}

Status RedisConnection::StartTls(const RedisEndpoint& endpoint) {
  BIO* filter = BIO_new_ssl(endpoint.tls.get(), /*client=*/1);
  if (filter == nullptr) return Broken(OpenSslCause());
  stream_.reset(BIO_push(filter, stream_.release()));
  SSL* session = nullptr;
  BIO_get_ssl(filter, &session);
  const char* host = endpoint.url.host.c_str();
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) != 1 &&
      (SSL_set1_host(session, host) != 1 || SSL_set_tlsext_host_name(session, host) != 1))
    return Broken(OpenSslCause());
  deadline_ = Clock::now() + timeout_;
  const Status shaken = Await([&] { return static_cast<int>(BIO_do_handshake(filter)); }).status();
  const auto verified = SSL_get_verify_result(session);
  return verified == X509_V_OK ? shaken : Broken(X509_verify_cert_error_string(verified));
}

Status RedisConnection::LogIn(const RedisEndpoint& endpoint) {
  const auto run = [&](const RedisCommand& command, std::string_view what) -> Status {
    GK_ASSIGN_OR_RETURN(const RedisReplies replies, Exchange({command}));
    if (replies[0].kind != RedisReply::Kind::kError) return OkStatus();
    // The rest of an error may quote the command, and so the password.
    std::string code;
    RE2::PartialMatch(replies[0].text, "^([A-Z]{1,16}) ", &code);
    return Broken(fmt::format("it refused {} ({})", what, code));
  };
  const StoreUrl& url = endpoint.url;
  if (!endpoint.password.empty()) {
    GK_RETURN_IF_ERROR(run(url.user.empty() ? RedisCommand{"AUTH", endpoint.password}
                                            : RedisCommand{"AUTH", url.user, endpoint.password},
                           "the password"));
  }
  return url.database.empty() ? OkStatus() : run({"SELECT", url.database}, "the database");
}

StatusOr<RedisReplies> RedisConnection::Exchange(const RedisCommands& commands) {
  deadline_ = Clock::now() + timeout_;
  received_bytes_ = 0;
  items_left_ = kMaxItems;
  context_->reader->privdata = &items_left_;
  for (const RedisCommand& command : commands) GK_RETURN_IF_ERROR(Send(command));
  static std::timed_mutex large_reply;
  std::unique_lock large_turn(large_reply, std::defer_lock);
  RedisReplies replies(commands.size());
  for (RedisReply& reply : replies) {
    GK_ASSIGN_OR_RETURN(reply, Receive(large_turn));
  }
  if (context_->reader->pos < context_->reader->len) return Broken("it sent more than was asked for");
  // The reader gives a large buffer back only when it is next fed.
  if (received_bytes_ > REDIS_READER_MAX_BUF) {
    redisReader* fresh = redisReaderCreateWithFunctions(context_->reader->fn);
    if (fresh != nullptr) redisReaderFree(std::exchange(context_->reader, fresh));
  }
  return replies;
}

Status RedisConnection::Send(const RedisCommand& command) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* text = nullptr;
  const auto size = redisFormatCommandArgv(&text, static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) return Broken("out of memory");
  const std::unique_ptr<char, void (*)(char*)> owner(text, redisFreeCommand);
  constexpr size_t kChunkBytes = size_t{256} << 10U;
  for (std::string_view rest(text, size); !rest.empty();) {
    const int chunk = static_cast<int>(std::min(rest.size(), kChunkBytes));
    GK_ASSIGN_OR_RETURN(const int sent, Await([&] { return BIO_write(stream_.get(), rest.data(), chunk); }));
    deadline_ += sent * kTimeForEachByte;
    rest.remove_prefix(sent);
  }
  return OkStatus();
}

StatusOr<RedisReply> RedisConnection::Receive(std::unique_lock<std::timed_mutex>& large_turn) {
  redisReader& reader = *context_->reader;
  std::array<char, size_t{64} << 10U> chunk;  // NOLINT(*-member-init): a read fills it.
  while (true) {
    void* parsed = nullptr;
    if (redisReaderGetReply(&reader, &parsed) != REDIS_OK) return Broken("it sent a malformed reply");
    if (parsed != nullptr) {
      const std::unique_ptr<void, void (*)(void*)> owner(parsed, freeReplyObject);
      return ToReply(*static_cast<redisReply*>(parsed));
    }
    if (received_bytes_ > kLargeReplyBytes && !large_turn) {
      const Clock::time_point start = Clock::now();
      if (!large_turn.try_lock_for(kTimeoutsForATurn * timeout_))
        return Broken("its large replies are too slow");
      deadline_ += Clock::now() - start;
    }
    // A sender that never pauses gives Await no cause to read the clock.
    if (received_bytes_ > chunk.size() && Clock::now() > deadline_ + timeout_)
      return Broken("it sent a reply that did not end");
    GK_ASSIGN_OR_RETURN(const int size,
                        Await([&] { return BIO_read(stream_.get(), chunk.data(), chunk.size()); }));
    received_bytes_ += size;
    if (received_bytes_ > kMaxRedisReplyBytes)
      return Broken(fmt::format("it sent a reply of over {} bytes", kMaxRedisReplyBytes));
    deadline_ += size * kTimeForEachByte;
    redisReaderFeed(&reader, chunk.data(), size);
  }
}

bool RedisConnection::is_idle() const {
  pollfd socket{.fd = context_->fd, .events = POLLIN};
  return poll(&socket, 1, 0) == 0;
}

std::string RedisConnection::peer() const {
  sockaddr_storage place = {};
  socklen_t size = sizeof place;
  std::array<char, NI_MAXHOST> host{};
  if (auto* address = reinterpret_cast<sockaddr*>(&place); getpeername(context_->fd, address, &size) == 0)
    getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace graphkiln
