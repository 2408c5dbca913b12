/* Turns the `tls` groups into contexts, and checks the rules between them. Each function that
 * returns a context gives NULL after a mistake. Private to config/. */
#pragma once

#include "config/loader.h"

/* A context for a pool or a check. `owner` begins its messages, as in "pool web: tls". */
struct tls_context *load_client_tls(struct loader *loader, const char *owner,
                                    const struct tls_config *config);
/* Sets the pool's context, if it has `tls`. */
void load_pool_tls(struct loader *loader, struct pool_config *pool);
/* Sets the listener's context, if it has `tls`. The pools must be loaded. */
void load_listener_tls(struct loader *loader, struct listener_config *listener);
/* The context of a route under a listener that is loaded; NULL if it does not terminate TLS. */
struct tls_context *load_route_tls(struct loader *loader, const struct listener_config *listener,
                                   const struct route_config *route);
