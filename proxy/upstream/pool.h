/* A pool's settings, and picking a backend for a session from the pool or its fallbacks. Any thread
 * may pick. Times are in milliseconds. */
#pragma once

#include "config/config.h"
#include "upstream/balancer.h"

/* A pool's settings. It belongs to one snapshot, and never changes. */
struct pool {
    struct upstream *upstream; /* held */
    const char *name;
    const struct balancer *balancer;
    const struct pool *fallback; /* or NULL */
    bool needs_client;           /* its balancer, or a fallback's, hashes the client's address */
    bool needs_name;             /* its balancer, or a fallback's, hashes the server name */
    bool may_use_tls;            /* it, or a fallback, has `tls` */
    bool fails_over;             /* a check will soon replace a backend whose connects fail */
    enum when_all_down when_all_down;
    int64_t connect_timeout;
    int64_t retries;
    int64_t queue_timeout;
    int64_t max_queue;
    int64_t eject_after; /* failed connects in a row, or NEVER */
    enum send_proxy send_proxy;
    struct tls_context *tls; /* held; or NULL */
    enum starttls starttls;
    int64_t opening; /* equal for pools whose connections begin alike */
    bool sends_tlvs;
    bool forwards_tlv[UINT8_MAX + 1]; /* by the type of a PROXY v2 TLV */
    bool from_client;                 /* connections come from the client's own address */
    struct peer *sources;             /* the local addresses to connect from */
    size_t source_count;
};

/* How a pick ended, from best to worst. */
enum pick_outcome {
    PICK_DONE,
    PICK_WAIT,      /* for room, or for a first check */
    PICK_ALL_TRIED, /* there are usable backends, but the request has tried them */
    PICK_NONE,      /* no backend is usable */
};

/* A session's slot on a backend, which includes a reference. */
struct backend_slot {
    struct backend *backend;
    uint32_t cuts; /* the backend's, from before it was seen to be usable */
};

/* The result of pool_pick(). */
struct pick {
    enum pick_outcome outcome;
    const struct pool *pool;  /* that of the backend, or the one to wait at */
    struct backend_slot slot; /* its backend is NULL unless PICK_DONE */
};

/* Creates a pool from its config, and takes a reference to the upstream. The caller links
 * `fallback`. NULL if out of memory. */
struct pool *pool_create(const struct pool_config *config, struct upstream *upstream);
/* Frees the pool, and releases its upstream. */
void pool_destroy(struct pool *pool);

/* Takes over the set, and frees the one before. For the control thread. A set's backends hold the
 * upstream, so the last call must give NULL. */
void upstream_set_backend_set(struct upstream *upstream, struct backend_set *backend_set);

/* The conditions of a pick from one upstream. */
struct pick_rules {
    bool last_resort;   /* use the backend set only if its `is_last_resort` equals this */
    bool first_in_line; /* the request is at the head of the queue, so it need not wait */
    int64_t opening;    /* that of the caller's pool; it waits if the set expects another */
};

/* Picks among the upstream's own backends. With PICK_DONE it has taken a slot, and set `slot`. */
enum pick_outcome upstream_pick(struct upstream *upstream, const struct request *request,
                                struct pick_rules rules, struct backend_slot *slot);
/* Takes a slot on a backend of the pool or of one of its fallbacks. No request overtakes a queue.
 * `served_queue` is the upstream whose queue the request heads, or NULL. */
struct pick pool_pick(const struct pool *pool, const struct request *request,
                      const struct upstream *served_queue);

/* Whether a socket cannot be bound to that address, because this host does not have it. */
bool source_is_absent(const struct peer *source);
/* Sets the address from which millrace's own probes reach the backend as sessions do; NULL for any.
 * Returns why there is none, or NULL. */
const char *pool_find_probe_source(const struct pool *pool, const struct backend *backend,
                                   const struct peer **source);
/* The address that the backend's next connection comes from: each of the pool's in turn, among
 * those of the backend's family. NULL if there is none. */
const struct peer *pool_next_source(const struct pool *pool, struct backend *backend);
