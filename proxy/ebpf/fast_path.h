/*
 * Loads the fast path's programs, keeps them on every device, and manages the maps that they share
 * with the workers. bpf/fast_path.bpf.c explains the switch, and bpf/fast_path.h has the layout.
 *
 * Nothing is pinned: the programs leave the devices when the last process that has them ends.
 */
#pragma once

#include <stddef.h>

#include "bpf/fast_path.h"
#include "net/peer.h"

#define FAST_NO_PAIR UINT32_MAX
/* What the maps take for each session that they have room for. */
#define FAST_PAIR_MEMORY (sizeof(struct fast_pair) + sizeof(struct fast_bucket))

struct fast_path;

enum fast_map { FAST_MAP_BUCKETS, FAST_MAP_PAIRS, FAST_MAP_RINGS, FAST_MAP_STRIPS, FAST_MAP_COUNT };

/* The programs on one device. The numbers are part of the takeover format. */
struct fast_device {
    unsigned ifindex;
    bool is_bare; /* its packets have no Ethernet header */
    int links[2]; /* for what it receives, and for what it sends */
};

/* All that the kernel holds for the fast path, which a takeover passes on. */
struct fast_holdings {
    int maps[FAST_MAP_COUNT];
    uint64_t seed;
    uint32_t capacity;   /* pairs; 0 if there are no holdings */
    uint32_t first_ring; /* that of worker 0 */
    struct fast_device *devices;
    size_t device_count;
};

/* Closes the descriptors, frees the list and zeroes the struct. */
void fast_holdings_close(struct fast_holdings *holdings);

/* For the control thread. */

/* Takes over `inherited` if it has a capacity, and otherwise makes maps with room for `capacity`
 * sessions and attaches to every device. It needs CAP_BPF and CAP_NET_ADMIN, which nothing later
 * does. What it inherits it leaves as it is. Returns 0, or a negative errno and the step that
 * failed. */
int fast_path_open(struct fast_path **path, struct fast_holdings *inherited, uint32_t capacity,
                   unsigned worker_count, const char **failed_step);
/* Returns what fast_path_open() would on this host, but attaches to no device and keeps nothing. */
int fast_path_probe(const char **failed_step);
/* Once the maps are this process's alone, and before a worker uses them: finds the pairs that are
 * free, and puts this process's programs and rings in place, without a gap. 0 or -errno. */
int fast_path_take_charge(struct fast_path *path);
/* Attaches to the devices that are new, and forgets those that are gone. 0 or the first error. */
int fast_path_follow_devices(struct fast_path *path);
/* Frees the pairs that have lingered long enough. Call it about once a second. */
void fast_path_reap(struct fast_path *path);
/* What a successor needs. It lasts until the next call on the control thread. */
const struct fast_holdings *fast_path_holdings(const struct fast_path *path);
/* NULL is allowed. */
void fast_path_close(struct fast_path *path);
/* Closes the links and the maps' descriptors, so that this process keeps no program attached. */
void fast_path_close_holdings(struct fast_path *path);

/* For any thread. */

/* The pair with that number, or NULL if it is out of range. */
struct fast_pair *fast_path_pair(const struct fast_path *path, uint32_t number);
/* The pair's state. It waits out FAST_SWITCHING, which lasts for a few instructions. */
enum fast_state fast_pair_state(struct fast_pair *pair);
/* Changes the state if it is `from`, and returns whether it was. */
bool fast_pair_change_state(struct fast_pair *pair, enum fast_state from, enum fast_state to);

/* Copies the model into a free pair and arms it. Returns its number, or FAST_NO_PAIR if there is no
 * room in the pairs or in a bucket. */
uint32_t fast_path_arm(struct fast_path *path, const struct fast_pair *model);
/* The caller lets go of a pair that it has made retired or lingering. */
void fast_path_release(struct fast_path *path, uint32_t number);
/* Has the SYN of that socket leave without the options named by the FAST_STRIP_ flags. */
void fast_path_strip_options(const struct fast_path *path, int fd, uint32_t flags);
/* Sends an IP packet to the peer of that side, past this host's firewall. It may get lost. */
void fast_path_send(const struct fast_path *path, uint32_t number, unsigned side,
                    const void *packet, size_t length);

/* For a worker. */

/* What a pair's `worker` must be for its events to reach that worker. */
uint32_t fast_path_ring_of(const struct fast_path *path, unsigned worker);
/* A descriptor that is readable while the worker has events. */
int fast_path_event_fd(const struct fast_path *path, unsigned worker);
/* Calls `handle` for each pair that has news for the worker. Returns false if the ring may have
 * overflowed, so that the worker has to look at all of its pairs. */
bool fast_path_take_events(struct fast_path *path, unsigned worker,
                           void (*handle)(void *context, uint32_t number), void *context);

/* A connection of this host, as the programs know it. */
struct fast_tuple fast_tuple_of(const struct peer *local, const struct peer *remote);
/* The two ends of such a connection. */
struct peer fast_tuple_local(const struct fast_tuple *tuple);
struct peer fast_tuple_remote(const struct fast_tuple *tuple);
