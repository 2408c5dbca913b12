/* The part of a listener that outlives reloads: its counts, and the settings of open sessions. */
#pragma once

#include <stdatomic.h>

#include "config/config.h"
#include "routing/client_limits.h"
#include "telemetry/counters.h"

/* Shared by all threads. A listener lives for as long as a snapshot, a listening socket or a
 * session refers to it. */
struct listener {
    _Atomic int64_t references;
    struct listener *_Atomic successor; /* held; took its address when a reload removed it */
    _Atomic int64_t sessions;
    _Atomic int64_t admitted;     /* the sessions past preread, which max_connections limits */
    struct client_table *clients; /* the control thread's pointer; NULL until a policy needs it */
    /* A reload changes these for open sessions too. */
    _Atomic int64_t max_connections;
    _Atomic int64_t preread_timeout;
    _Atomic int64_t idle_timeout;
    _Atomic int64_t half_close_timeout;
    _Atomic int64_t dead_peer_timeout;
    _Atomic int64_t max_age;
    _Atomic int64_t bandwidth;  /* bytes a second, for each flow; or NEVER */
    _Atomic bool has_fast_path; /* sessions that have switched stay fast without it */
    _Atomic int64_t fast_path_max_rtt;
    uint64_t message_number; /* in the last takeover that described it */
    struct counters counters;
    uint64_t due_in; /* the control thread's: a bit for each admin reply that has yet to list it */
    char name[];
};

/* Creates a listener with one reference, the caller's. NULL if out of memory. */
struct listener *listener_create(const char *name);
/* Applies the config's limits and timeouts, on the control thread. Returns true if a timeout or
 * the bandwidth of relaying sessions has changed. */
bool listener_configure(struct listener *listener, const struct listener_config *config);
/* Takes a reference, and returns the listener. */
struct listener *listener_retain(struct listener *listener);
/* Drops a reference. The last one frees the listener and releases its successor. NULL is
 * allowed. */
void listener_release(struct listener *listener);
/* The listener's last successor, or the listener itself if it has none. Takes no reference. */
struct listener *listener_successor(struct listener *listener);

/* Counts a session, and takes a reference for it. */
void listener_add_session(struct listener *listener);
/* Undoes listener_add_session(), which may free the listener. */
void listener_remove_session(struct listener *listener);
