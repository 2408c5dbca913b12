#pragma once

#include <sys/types.h>

#include "routing/pool.h"

struct balancer {
    const char *name;
    /* One block for the pool to keep as `balancer_state` and free. NULL if out of memory. */
    void *(*prepare)(const struct pool *pool);
    /* The index of a member that pool_may_use(), or -1. Workers call this concurrently. */
    ssize_t (*pick)(const struct pool *pool, uint64_t avoid);
};

extern const struct balancer round_robin_balancer;

/* A row of the table of balancers; NULL past its end. */
const struct balancer *balancer_at(size_t index);
