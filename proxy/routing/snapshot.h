#pragma once

#include "routing/listener.h"
#include "routing/pool.h"

/* Where one listener's sessions go. */
struct routing {
    struct listener *listener;
    struct pool *pool;
};

/*
 * Everything that routes a new session. The control thread fills it in, and it never changes once
 * published. It owns its pools and holds its listeners. Workers and dialling sessions hold it; a
 * relaying session does not.
 */
struct snapshot {
    _Atomic int64_t references;
    struct routing *routings;
    size_t routing_count;
    struct pool **pools;
    size_t pool_count;
};

/* Empty, with room for that many, and one reference. NULL if out of memory. */
struct snapshot *snapshot_create(size_t listener_room, size_t pool_room);
/* Each takes over the caller's pool or reference. */
void snapshot_add_pool(struct snapshot *snapshot, struct pool *pool);
void snapshot_add_listener(struct snapshot *snapshot, struct listener *listener, struct pool *pool);

struct snapshot *snapshot_retain(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

/* NULL if the listener is not in this snapshot. */
const struct routing *snapshot_find(const struct snapshot *snapshot,
                                    const struct listener *listener);
