/* What a server decides in a handshake: its certificate, the protocol, whether the client may come
 * in, and whether a ticket counts. Private to tls/. */
#pragma once

#include "tls/settings.h"
#include "tls/state.h"

/* Makes a new context a server's. False if out of memory. */
bool server_configure(struct tls_context *context, const struct tls_settings *settings);
/* Readies a stream for a client that has asked for that name, which may be empty. False if out of
 * memory. */
bool server_begin(struct tls_stream *stream, const char *server_name);
/* Verifies a client's chain and names, as a handshake does. */
bool server_verify_client(const struct tls_context *context, X509_STORE_CTX *check);
/* Writes a verified client's name: the one that is allowed, or else as certificate_get_name(). */
void server_name_client(const struct tls_context *context, const X509 *certificate,
                        char name[TLS_NAME_SIZE]);
