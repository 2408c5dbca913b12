#include "routing/snapshot.h"

#include <stdlib.h>

static void destroy(struct snapshot *snapshot)
{
    for (size_t index = 0; index < snapshot->routing_count; index++)
        listener_release(snapshot->routings[index].listener);
    for (size_t index = 0; index < snapshot->pool_count; index++)
        pool_destroy(snapshot->pools[index]);
    free(snapshot->routings);
    free(snapshot->pools);
    free(snapshot);
}

struct snapshot *snapshot_create(size_t listener_room, size_t pool_room)
{
    struct snapshot *snapshot = calloc(1, sizeof(*snapshot));

    if (!snapshot)
        return NULL;
    snapshot->references = 1;
    snapshot->routings = calloc(listener_room, sizeof(struct routing));
    snapshot->pools = calloc(pool_room, sizeof(struct pool *));
    if (snapshot->routings && snapshot->pools)
        return snapshot;
    destroy(snapshot);
    return NULL;
}

void snapshot_add_pool(struct snapshot *snapshot, struct pool *pool)
{
    snapshot->pools[snapshot->pool_count++] = pool;
}

void snapshot_add_listener(struct snapshot *snapshot, struct listener *listener, struct pool *pool)
{
    snapshot->routings[snapshot->routing_count++] = (struct routing){listener, pool};
}

struct snapshot *snapshot_retain(struct snapshot *snapshot)
{
    snapshot->references++;
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot)
{
    if (snapshot && --snapshot->references == 0)
        destroy(snapshot);
}

const struct routing *snapshot_find(const struct snapshot *snapshot,
                                    const struct listener *listener)
{
    for (size_t index = 0; index < snapshot->routing_count; index++)
        if (snapshot->routings[index].listener == listener)
            return &snapshot->routings[index];
    return NULL;
}
