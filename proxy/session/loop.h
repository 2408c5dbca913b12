/*
 * What sessions need from the thread that runs them: its engine, clock, timers and buffers. Each
 * worker has one loop, and only that worker's thread touches it, but for the counts and the
 * mailbox at its end.
 */
#pragma once

#include "base/clock.h"
#include "base/mailbox.h"
#include "base/timers.h"
#include "ebpf/fast_path.h"
#include "io/io.h"
#include "io/pipes.h"
#include "routing/snapshot.h"
#include "session/scheduler.h"
#include "telemetry/access_log.h"
#include "telemetry/fast_status.h"

#define SCRATCH_SIZE (256 * KIB)

/* What the sessions of all workers have in common. Only the atomics change while they run. */
struct session_shared {
    enum zero_copy zero_copy;
    /* Until then another process may have copies of the sockets: a predecessor that is leaving, or
     * a successor that failed and may hang. A close alone would not reach the peers. */
    _Atomic int64_t sockets_shared_until;
    _Atomic int64_t max_connections;
    _Atomic bool has_memory_limit; /* a cgroup limits the process's memory */
    _Atomic size_t preread_budget; /* the bytes that each loop may hold for sessions in preread */
    uint64_t process_id;           /* random; the first half of every session id */
    struct mailbox *control;       /* the control thread's mailbox */
    /* Runs on the control thread, each time a backend has shown a fault `eject_after` times. */
    void (*on_failing)(struct backend *backend, enum backend_fault fault);
    struct fast_path *fast_path;    /* NULL unless it is loaded */
    struct fast_owner *fast_owners; /* by the number of the pair */
    _Atomic uint32_t route_epoch;   /* rises whenever a route or a device may have changed */

    /* The slots taken under max_connections, also by sessions on their way between workers. */
    _Alignas(CACHE_LINE) _Atomic int64_t sessions;
    _Atomic int64_t crowded_until; /* until then, a connection is known to wait for a slot */
    _Atomic int64_t queued_bytes;  /* in all buffers and sockets, as last measured */
    _Atomic int64_t extra_credit;  /* bytes of credit beyond SMALLEST_SHARE a session */
    _Atomic int64_t fast_sessions; /* in PHASE_FAST */
    _Atomic int64_t fast_outcomes[FAST_STATUS_COUNT]; /* sessions that reached each final status */
};

/* A position in a loop's `sessions` that lasts across turns. */
struct session_cursor {
    struct session *next; /* moves on if that session goes; NULL at the end */
    LIST_ENTRY(session_cursor) link;
};

TAILQ_HEAD(setup_queue, setup);

/* One thread's sessions, and all that they use. Times are from clock_now(). */
struct session_loop {
    struct session_shared *shared;
    struct io *io;
    int64_t now;   /* clock_now() at the start of this turn */
    char *scratch; /* two halves of SCRATCH_SIZE bytes or more, for use within one call */
    struct pipe_pool pipes;
    struct scheduler scheduler;
    struct timers timers;
    struct snapshot *snapshot;      /* the latest config; held */
    TAILQ_HEAD(, session) sessions; /* oldest first; none that is closing */
    LIST_HEAD(, session_cursor) cursors;
    unsigned index;           /* the worker's number */
    uint64_t sessions_opened; /* the next serial number for a session id */
    int route_fd;             /* for looking up routes; -1 without the fast path */
    bool load_changed;        /* `session_count` has changed since steering was last told */
    bool is_quiesced;         /* for a takeover: nothing is accepted or dialled */

    struct timer resume_accepting; /* set while any acceptor is paused; a free slot hastens it */
    int64_t short_until;           /* descriptors or memory ran out: no accepting before then */
    int64_t next_port_search;      /* until then, no connect to where local ports ran out */
    union address without_ports;   /* the last destination for which they ran out */

    struct setup_queue handshakes[2]; /* that wait for a step; see handshake.c */
    struct setup_queue prereading;    /* longest silent first; also those in PHASE_HANDSHAKE */
    size_t preread_count;
    size_t preread_bytes;   /* held by the sessions in `prereading` */
    struct timer make_room; /* evicts stalled sessions from preread */

    struct access_batch *log_batch; /* access log records not yet submitted, or NULL */
    struct timer submit_log;        /* submits `log_batch` */

    /* Written by this loop, and read by any thread. */
    _Alignas(CACHE_LINE) struct counters counters;
    struct counter session_count;
    struct counter adopted; /* sessions that came from another worker or process */

    /* Any thread may post. A message's `receiver` is this loop. */
    _Alignas(CACHE_LINE) struct mailbox mailbox;
};

/* Closes the idle pipes and stops accepting for a moment, after `action`, such as "accept a
 * connection", has run out of descriptors or memory. */
void loop_back_off(struct session_loop *loop, const char *action, int error);
