/* A listener's routes, by server name, client address and ALPN. */
#pragma once

#include "net/prefix_table.h"
#include "proto/client_hello.h"
#include "upstream/pool.h"

/* Where the clients of one server name, prefix and ALPN protocol go. */
struct route {
    char *protocol;          /* or NULL for any */
    struct pool *pool;       /* or NULL to refuse */
    struct tls_context *tls; /* held; NULL unless it terminates TLS */
};

/* The routing table of one listener. All zeroes is an empty one. */
struct routes {
    char **names; /* sorted; group N + 1 of `prefixes` is for name N, and group 0 for any */
    size_t name_count;
    struct prefix_table prefixes; /* its values index `routes` */
    struct route *routes;
    size_t route_count;
    bool need_hello;  /* a route or its pool's balancer depends on the TLS ClientHello */
    bool terminate;   /* a route has `tls` */
    bool originate;   /* a route's pool may have */
    bool need_client; /* a route depends on the client's address */
};

/* Fills in a zeroed table. `pools` are those of the config, in its order. False if out of memory;
 * close it either way. */
bool routes_open(struct routes *routes, const struct listener_config *config,
                 struct pool *const *pools);
/* Frees what the table holds, which does not include the pools. */
void routes_close(struct routes *routes);

/* Finds a client's route. The most specific name wins, then the longest prefix, then the client's
 * preferred protocol. `hello` is NULL for a client that sent none. Returns NULL if no route
 * matches. */
const struct route *routes_find(const struct routes *routes, const struct peer *client,
                                const struct client_hello *hello);
