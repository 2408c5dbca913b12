/* One end of a TLS connection, from memory to memory. It does no I/O, so its owner can read and
 * write many records at once, in whatever way it moves plain bytes. One thread at a time may use
 * it. */
#pragma once

#include <sys/types.h>

#include "base/bytes.h"
#include "base/text.h"
#include "tls/context.h"

/* The most by which a call's output exceeds its input: a record that earlier calls have begun, or
 * the overhead of the smallest records that a client may ask for, on 300 KiB. */
#define TLS_GROWTH (24 * KIB)

struct tls_stream;

enum tls_result {
    TLS_GOES_ON,  /* it wants more input, or another call for what is left */
    TLS_IS_DONE,  /* the handshake is complete; or in the stream, close_notify has come */
    TLS_IS_BROKEN /* for good; tls_stream_explain() says why */
};

/* Bytes from the peer. A call advances past what it has taken. */
struct tls_input {
    const char *data;
    size_t length;
};

/* Why a stream broke, as far as that decides the close reason. */
enum tls_fault { TLS_FAULT_OTHER, TLS_FAULT_UNKNOWN_NAME, TLS_FAULT_CLIENT_CERTIFICATE };

/* What tls_stream_describe() tells. Each is empty if there is none. */
enum tls_fact {
    TLS_FACT_VERSION,
    TLS_FACT_CIPHER,
    TLS_FACT_PROTOCOL,
    TLS_FACT_CLIENT_NAME,
    TLS_FACT_COMMON_NAME,
    TLS_FACT_CLIENT_RULES, /* under which the client was verified */
    TLS_FACT_RESUMED,
    TLS_FACT_COUNT
};

/* Begins as a server. `server_name` may be empty. ALPN chooses `protocol`, which the client must
 * have offered, unless that is NULL. Returns NULL if out of memory. */
struct tls_stream *tls_stream_accept(struct tls_context *context, const char *server_name,
                                     const char *protocol);
/* Begins as a client of `host`, unless the context names another. It resumes the last session of
 * the same `backend`, which is any hash of its address. If `protocol` is among the context's, it
 * offers only that. Returns NULL if out of memory. */
struct tls_stream *tls_stream_connect(struct tls_context *context, const char *host,
                                      uint64_t backend, const char *protocol);
/* Frees the stream and sends nothing. NULL is allowed. */
void tls_stream_free(struct tls_stream *stream);

/* Advances the handshake, and appends what the peer must be sent, which may be an alert. */
enum tls_result tls_stream_handshake(struct tls_stream *stream, struct tls_input *input,
                                     struct bytes *output);
/* Decrypts into `plain`, and sets `length`; there may be bytes with any result. It leaves input
 * when that has very many records, which would take long. What the peer must be sent in reply is
 * appended to `replies`. */
enum tls_result tls_stream_decrypt(struct tls_stream *stream, struct tls_input *input, char *plain,
                                   size_t *length, struct bytes *replies);
/* Encrypts all the bytes into `wire`, and returns how many that makes, or -1. With no bytes, it
 * writes close_notify. */
ssize_t tls_stream_encrypt(struct tls_stream *stream, const char *plain, size_t length, char *wire);

/* Whether the connection may end here without close_notify, and the stream count as whole. */
bool tls_stream_may_end_silently(const struct tls_stream *stream);
/* Directly after TLS_IS_BROKEN, which it must follow: writes the cause. */
enum tls_fault tls_stream_explain(struct tls_stream *stream, char cause[TEXT_LINE_SIZE]);

/* After a server's handshake: appends the facts, each ended by a NUL. False if out of memory. */
bool tls_stream_describe(const struct tls_stream *stream, struct bytes *facts);
/* One of the facts. It is empty if they are too few, or malformed. */
const char *tls_fact(const struct bytes *facts, enum tls_fact which);
/* Whether the client of a finished handshake also passes the rules of another context. */
bool tls_stream_passes(const struct tls_stream *stream, const struct tls_context *context);
