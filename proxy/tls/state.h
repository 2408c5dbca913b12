/* The state of a context and of a stream, which OpenSSL's callbacks share. Private to tls/. */
#pragma once

#include <openssl/ssl.h>
#include <pthread.h>

#include "base/bytes.h"
#include "tls/authorities.h"
#include "tls/certificates.h"

#define RULES_SIZE 24 /* of their digest; a hash of the server name fills a session id context */
#define KEPT_SESSIONS 256

/* A backend's last ticket. */
struct kept_session {
    uint64_t backend;
    int64_t verified_at; /* its last full handshake, by clock_now() */
    SSL_SESSION *session;
};

struct tls_context {
    _Atomic int64_t references;
    SSL_CTX *library;
    struct tls_certificates *own;
    struct tls_certificates *folder;
    struct bytes protocols; /* each a length byte and a name */
    char *host;
    bool requires_close_notify;

    /* A server's. */
    struct name_map allowed_names;
    int64_t crls_expire_at;
    uint8_t rules[RULES_SIZE];
    char rules_text[2 * RULES_SIZE + 1];

    /* A client's, by the backend's hash. */
    pthread_mutex_t lock;
    struct kept_session *sessions;
};

/* The application data of its SSL. */
struct tls_stream {
    SSL *library;
    struct tls_context *context;     /* held */
    const struct tls_choice *choice; /* a server's certificates; NULL if none has the name */
    char *protocol;                  /* a server's: what ALPN must choose; or NULL */
    char *refused_name;              /* a server's: of the client that did not verify; or NULL */
    uint64_t backend;                /* a client's: under which its tickets are kept */
    uint32_t replied;                /* bytes that reading has made, and that may still be queued */
};

/* The slot for a backend's ticket. */
static inline struct kept_session *kept_session_of(const struct tls_stream *stream)
{
    return &stream->context->sessions[stream->backend % KEPT_SESSIONS];
}
