#pragma once

#include "base/log.h"
#include "config/config.h"
#include "routing/backend.h"

struct pool_member {
    struct backend *backend;
    int64_t weight;
};

/* Belongs to one snapshot. After pool_seal() only its atomics change. */
struct pool {
    const struct balancer *balancer;
    void *balancer_state;
    struct pool_member *members;
    size_t member_count;
    int64_t connect_timeout;
    int64_t retries;
    enum send_proxy send_proxy;
    bool forwards_tlv[UINT8_MAX + 1];
    bool from_client;
    struct peer *sources;
    size_t source_count;
    struct log_limit failure_log;
    char name[];
};

/* The members that one session has tried, as bits by index modulo 64. In a larger pool a few
 * others are passed over with them, which does no harm. Starts as all zeroes. */
struct tried {
    uint64_t all;
    uint64_t last;
};

/* NULL if out of memory. */
struct pool *pool_create(const struct pool_config *config);
/* Takes over the caller's reference, also when it fails. Both return 0 or -ENOMEM. */
int pool_add(struct pool *pool, struct backend *backend, int64_t weight);
int pool_seal(struct pool *pool);
void pool_destroy(struct pool *pool);

/* A backend that is up, or NULL. It prefers one not tried yet, and then any but the last. */
struct backend *pool_pick(const struct pool *pool, struct tried *tried);
/* Whether pool_pick() would give a backend not tried yet. */
bool pool_has_untried(const struct pool *pool, const struct tried *tried);

/* The address that the backend's next connection comes from: each of the pool's in turn, among
 * those of the backend's family. NULL if there is none. */
const struct peer *pool_next_source(const struct pool *pool, struct backend *backend);

/* For balancers: whether a member is up and not among the bits of `avoid`. */
bool pool_may_use(const struct pool *pool, size_t member, uint64_t avoid);
