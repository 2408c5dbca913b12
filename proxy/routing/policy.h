/* Whom one listener serves, and where they go. It belongs to a snapshot. */
#pragma once

#include "routing/listener.h"
#include "routing/routes.h"

enum peer_trust { PEER_DIRECT, PEER_SENDS_HEADER, PEER_REFUSED };

struct policy {
    struct listener *listener;
    struct pool *pool; /* for what no route matches; NULL to refuse that */
    enum original_destination original_destination;
    struct routes routes;
    struct prefix_set *proxies; /* held, or NULL */
    bool allow_direct;
    struct prefix_set *access;    /* held, or NULL */
    struct client_table *clients; /* the listener's; NULL without per-client limits */
    bool denies_unlisted;
    bool needs_client; /* something above, or a limit, depends on the client's address */
};

/* Fills in a zeroed policy, and takes a reference to the listener. `pools` are those of the config,
 * in its order. False if out of memory; close it either way. */
bool policy_open(struct policy *policy, struct listener *listener,
                 const struct listener_config *config, struct pool *const *pools);
void policy_close(struct policy *policy);

/* For the peer of the socket. */
enum peer_trust policy_trust(const struct policy *policy, const struct peer *peer);
/* For the real client. */
bool policy_allows(const struct policy *policy, const struct peer *client);
