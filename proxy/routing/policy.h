/* Whom one listener serves, and where they go. It belongs to a snapshot. */
#pragma once

#include "routing/listener.h"
#include "routing/routes.h"

/* Whether a socket's peer is the client itself, a proxy that must send a PROXY header, or
 * refused. */
enum peer_trust { PEER_DIRECT, PEER_SENDS_HEADER, PEER_REFUSED };

/* One listener's access rules and routes under one config. It never changes once open. */
struct policy {
    struct listener *listener; /* held */
    struct pool *pool;         /* for what no route matches; NULL to refuse that */
    struct tls_context *tls;   /* for the same; held, or NULL */
    enum starttls starttls;
    int tls_legs; /* how many of a session's legs may have TLS */
    enum original_destination original_destination;
    struct routes routes;
    struct prefix_set *proxies;   /* who must send a PROXY header; held, or NULL */
    bool allow_direct;            /* peers outside `proxies` may connect */
    struct prefix_set *access;    /* the allow and deny rules; held, or NULL */
    struct client_table *clients; /* the listener's; NULL without per-client limits */
    struct prefix_set *exempt;    /* from those limits; held, or NULL */
    bool denies_unlisted;         /* there is an allow list */
    bool needs_client;            /* something above, or a limit, depends on the client's address */
};

/* Fills in a zeroed policy, and takes a reference to the listener. `pools` are those of the config,
 * in its order. False if out of memory; close it either way. */
bool policy_open(struct policy *policy, struct listener *listener,
                 const struct listener_config *config, struct pool *const *pools);
/* Frees the policy's routes, and releases what it holds. */
void policy_close(struct policy *policy);

/* How to treat the peer of an accepted socket, by `require_proxy_from` and `allow_direct`. */
enum peer_trust policy_trust(const struct policy *policy, const struct peer *peer);
/* Whether the access rules admit the client, which a PROXY header may have named. */
bool policy_allows(const struct policy *policy, const struct peer *client);
/* Whether per-client limits apply to the client: it has an IP address, and is not exempt. */
bool policy_limits(const struct policy *policy, const struct peer *client);
