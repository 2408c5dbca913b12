/* One group of TLS settings, ready for handshakes: as a server for a listener or a route, or as a
 * client for a pool or a check. It is built on the control thread, and then any thread may use
 * it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "tls/settings.h"

struct tls_context;

/* Creates a context with one reference. NULL if out of memory. */
struct tls_context *tls_context_create(const struct tls_settings *settings);
/* Takes a reference, and returns the context. Here and below, NULL is allowed. */
struct tls_context *tls_context_retain(struct tls_context *context);
/* Drops a reference. */
void tls_context_release(struct tls_context *context);

/* A server's rules for client certificates, as a text that is equal only for equal rules. Empty if
 * it asks for none. */
const char *tls_context_client_rules(const struct tls_context *context);
