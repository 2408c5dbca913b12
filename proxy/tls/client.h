/* The client side of TLS on a non-blocking socket, for health checks and the Kubernetes API.
 * Sessions use stream.h. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "tls/context.h"

struct ssl_st;

/* Creates a client's context that trusts the authorities in a file. NULL if it cannot be read. */
struct tls_context *tls_context_trusting(const char *path);
/* Sets the name or IP address to verify, SNI, and the context's protocols for ALPN; or `protocol`
 * alone if it is one of them. False if out of memory. */
bool tls_name_server(struct ssl_st *tls, const struct tls_context *context, const char *host,
                     const char *protocol);

/* Makes a connection for tls_close() to free. `host` is the name or IP address to verify, and a
 * name is also sent as SNI. `fd` stays the caller's, and may be -1 if it is set later. NULL if out
 * of memory. */
struct ssl_st *tls_open(const struct tls_context *context, int fd, const char *host);
/* Lets the handshake succeed with a certificate that does not verify. The caller must then ask
 * tls_verify_error() before it trusts the peer. */
void tls_defer_rejection(struct ssl_st *tls);
/* Sends close_notify if that can be done at once, and frees the connection, which may be NULL. */
void tls_close(struct ssl_st *tls);

/* Negative results of the calls below, which may also return another negative errno. After the
 * first two, call again once the socket is readable or writable. */
#define TLS_WANTS_READ (-EAGAIN)
#define TLS_WANTS_WRITE (-EINPROGRESS)
#define TLS_FAILED (-EPROTO)

/* Advances the handshake. Returns 1 once it is done, 0 at the end of the stream, or a negative
 * result. */
ssize_t tls_handshake(struct ssl_st *tls);
/* Returns the number of bytes read, 0 at the end of the stream, or a negative result. */
ssize_t tls_read(struct ssl_st *tls, void *data, size_t capacity);
/* Returns the number of bytes taken, which may be fewer than `length`, or else as tls_read(). */
ssize_t tls_write(struct ssl_st *tls, const void *data, size_t length);
/* The bytes sent on the socket so far, with the handshake and record overhead. */
uint64_t tls_bytes_written(struct ssl_st *tls);
/* The bytes received on the socket so far, with the handshake and record overhead. */
uint64_t tls_bytes_read(struct ssl_st *tls);

/* Whether the server may yet reject the certificate that we presented. In TLS 1.3 our handshake is
 * over before it has seen that. */
bool tls_may_be_rejected(struct ssl_st *tls);
/* Sends close_notify and reads the server's reaction to our certificate. Returns 1 if the server
 * closes without an alert, or else as tls_read(). */
ssize_t tls_await_acceptance(struct ssl_st *tls);

/* Why the server's certificate did not verify; NULL if it did, or if verification is off. */
const char *tls_verify_error(struct ssl_st *tls);
/* Directly after TLS_FAILED: what the server holds against our certificate, or the lack of one, as
 * words to go before tls_failure(). NULL if that is not the cause. */
const char *tls_client_cert_error(struct ssl_st *tls);
/* Directly after TLS_FAILED: the cause, in OpenSSL's words. */
const char *tls_failure(void);
