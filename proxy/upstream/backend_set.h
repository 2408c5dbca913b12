/* The backends of a pool that take new sessions now. The control thread makes a new set for each
 * change, and a set never changes once an upstream has it. */
#pragma once

#include "upstream/backend.h"

#define SEED_BLOCK 64 /* this many may be read past the last seed of a level */

/* One backend in a set. */
struct set_entry {
    struct backend *backend; /* held */
    int64_t weight;
    int64_t weight_before; /* the sum over the entries before it in its level */
    bool is_ramping;       /* slow start has reduced its weight */
};

/* Backends of one rank. A later level serves only the clients whom the earlier ones cannot. */
struct priority_level {
    struct set_entry *entries;
    uint16_t *seeds[2]; /* bits 0-15 and 16-31 of each backend's seed, packed for hashing */
    size_t count;
    int64_t total_weight;
    int64_t heaviest; /* the largest weight */
};

/* The priority levels of a pool, the preferred first. */
struct backend_set {
    const struct balancer *balancer;
    int64_t opening;     /* that of the pool whose backends it has */
    bool is_pending;     /* a first check or look-up is under way, so clients wait for backends */
    bool is_last_resort; /* its backends are down, and are tried all the same */
    size_t level_count;
    struct priority_level levels[];
};

/* Creates an empty set with room for that many entries and levels. NULL if out of memory. */
struct backend_set *backend_set_create(const struct balancer *balancer, size_t entry_room,
                                       size_t level_room);
/* Appends a backend to the last level or to a new one, and takes a reference to it. The first entry
 * must open a level, and the set must have room. */
struct set_entry *backend_set_add(struct backend_set *backend_set, struct backend *backend,
                                  int64_t weight, bool opens_level);
/* Releases the set's backends and frees it. NULL is allowed. */
void backend_set_destroy(struct backend_set *backend_set);

/* Weighted round robin: the index of the entry that gets `turn`. Any `total_weight` turns in a row
 * give each entry its weight, spread evenly over them. */
size_t level_entry_at(const struct priority_level *level, uint64_t turn);
