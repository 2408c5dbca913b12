/* Shared by the steering program and its loader. */
#pragma once

#include <linux/types.h>

/* Tells the reuseport groups apart: what their sockets are bound to. */
struct steer_group {
    __u32 ip[4];
    __u32 family;
    __u32 port; /* in host order */
    __u32 device;
};

/* One per worker, in a memory-mapped array, each on a cache line of its own. */
struct steer_load {
    /* On CLOCK_MONOTONIC. Past this time the worker counts as stalled. */
    __u64 alive_until_ns;
    /* The program adds one for each connection that it sends, so that a burst spreads before the
     * worker has seen any of it. The worker then writes the true number over that guess. */
    __u64 sessions;
    __u8 padding[48];
};
