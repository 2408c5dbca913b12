/* A backend as the workers see it. Any thread may use it, unless noted. The control thread marks it
 * up or down in membership/health.c, and workers see that as `is_usable` and a new backend set. */
#pragma once

#include <stdatomic.h>

#include "net/address.h"
#include "upstream/upstream.h"

struct member;

/* What workers report of a backend, so that it may be ejected. */
enum backend_fault { FAULT_CONNECTS_FAIL, FAULT_HANGS_UP };

/* One address that sessions go to. It lives for as long as a pool or a session refers to it. */
struct backend {
    _Atomic int64_t references;
    _Atomic int64_t sessions; /* connects in progress included */
    _Atomic int64_t max_connections;
    _Atomic bool is_usable; /* it takes new sessions; cleared even while a backend set lists it */
    /* The number of orders to cut its sessions. A session that began at a lower number must end. */
    _Atomic uint32_t cuts;
    _Atomic enum close_reason cut_reason;
    _Atomic int64_t to_shed; /* sessions that the next sweeps end, oldest first */

    _Atomic int64_t connect_failures;
    _Atomic int64_t failures_in_a_row;
    _Atomic int64_t failing_since;     /* by clock_now(): the first of `failures_in_a_row` */
    _Atomic int64_t connect_failed_at; /* the last failed connect, or 0 */
    _Atomic int last_connect_error;    /* a negative errno */
    _Atomic int64_t hangups;           /* sessions that it ended without having sent a byte */
    _Atomic int64_t eject_after;       /* its pool's: the faults that make a report */
    /* A bit for each source address whose last connect found no free port. */
    _Atomic uint64_t sources_without_ports;
    _Atomic bool is_far; /* a millisecond away or more; known only once memory has been short */
    _Atomic uint64_t source_turn; /* rotates the pool's source addresses */
    struct upstream *upstream;    /* held */
    struct member *member;        /* the control thread's alone; NULL once it has let go */
    _Atomic uint64_t seed;        /* for hashing; the same on every replica */
    union address address;
    struct counters counters;
    const char *_Atomic name;
    const char *_Atomic host;    /* that its certificate must have; NULL if its pool has no TLS */
    struct interned_name *names; /* every name and host that it has had */
};

/* Creates a backend, not yet usable, that holds `upstream` and has one reference, the caller's.
 * NULL if out of memory. */
struct backend *backend_create(struct upstream *upstream, const char *name,
                               const union address *address);
/* Changes the name, on the control thread. Without memory, the old name stays. */
void backend_rename(struct backend *backend, const char *name);
/* Takes a reference, and returns the backend. */
struct backend *backend_retain(struct backend *backend);
/* Drops a reference. The last one frees the backend, and releases its upstream. */
void backend_release(struct backend *backend);

/* Why a connect to a backend failed, in words. `error` is a negative errno. */
const char *backend_error_text(int error);

/* Takes a slot under the backend's `max_connections`, and a reference. False if the backend is full
 * or unusable. backend_remove_session() in queue.h gives both back. */
bool backend_add_session(struct backend *backend);
/* Takes a slot and a reference even if the backend is full or unusable, for a session that came in
 * a takeover. */
void backend_inherit_session(struct backend *backend);

/* Orders the backend's present sessions to end with `reason`. Workers end them when they are told
 * to sweep. */
void backend_cut(struct backend *backend, enum close_reason reason);
