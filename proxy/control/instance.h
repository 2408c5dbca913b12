/* A running proxy, as the control thread holds it. */
#pragma once

#include <event2/event.h>

#include "base/lines.h"
#include "control/bindings.h"
#include "membership/memberships.h"
#include "worker/worker.h"

#define FEATURE_WHY_SIZE 200

struct instance;

/* The variant of a kernel-dependent feature that is in use. */
struct feature {
    const char *name;
    char why[FEATURE_WHY_SIZE]; /* why not the best; empty if it is the best, or was asked for */
};

/* How a reload reaches the servers of the admin socket and the status port, which are a layer
 * above. */
struct instance_hooks {
    /* Gets ready to serve on the plan's sockets. On failure it logs the cause and returns false. */
    bool (*prepare_bindings)(struct instance *instance, const struct bindings *plan);
    /* Switches to what was prepared if `is_committed`, or else drops it, if any. It cannot fail. */
    void (*finish_bindings)(struct instance *instance, bool is_committed);
};

/* The stages of a process's life. The order matters: states are compared. */
enum instance_state {
    INSTANCE_SERVING,
    INSTANCE_DELAYING, /* no longer ready, and still accepting */
    INSTANCE_DRAINING, /* no longer accepting; sessions may end until the deadline */
    INSTANCE_ABORTING, /* resetting the sessions that are left */
    INSTANCE_TAKEN_OVER,
};

/* The periodic jobs of the control loop. */
enum instance_timer {
    TIMER_WATCH,     /* polls the config's files */
    TIMER_DRAIN,     /* polls a shutdown */
    TIMER_NOTIFY,    /* tells systemd of readiness and health */
    TIMER_STEERING,  /* retries attaching the BPF program */
    TIMER_MEMORY,    /* updates the memory budget */
    TIMER_FAST_PATH, /* frees the pairs of ended sessions */
    TIMER_COUNT
};

/* The state of the whole process. Workers see only `shared` and `workers`, and post to
 * `mailbox`. */
struct instance {
    struct session_shared shared;
    struct workers workers;
    const struct instance_hooks *hooks;
    const char *config_path; /* or NULL */
    struct file_list files;  /* those read by the last attempt to load the config */
    struct host host;
    struct sizing sizing;
    struct feature engine;
    struct feature steering;
    struct feature zero_copy;
    struct feature fast_path;
    struct fast_holdings inherited_fast_path; /* in a takeover, until the fast path is chosen */
    bool inherits_fast_sessions;              /* the process before has some */
    struct event *network_changes;            /* with the fast path: devices and routes */

    /* The generation in force. */
    struct config *config;
    struct snapshot *snapshot;
    struct bindings bindings;

    struct event_base *base;
    struct memberships memberships;
    struct mailbox mailbox;
    struct event *mail;        /* fires when the mailbox has messages */
    struct stealing *stealing; /* or NULL */
    uint64_t last_stamp;       /* of `files`, at the last poll */
    _Atomic int64_t reloads;
    _Atomic int64_t failed_reloads;
    int64_t reload_failed_at; /* by clock_now(); 0 unless the last reload failed */
    _Atomic int64_t takeovers;
    struct takeover_sender *sender; /* while the workers are quiesced for a takeover; or NULL */

    enum instance_state state;
    bool is_lingering;      /* it has been taken over, and stays for its TLS connections */
    bool has_been_ready;    /* systemd has been told READY=1 */
    int64_t started_at;     /* by clock_now() */
    int64_t drain_deadline; /* when the drain ends; while delaying, when the delay does */
    struct event *signals[4];
    struct event *timers[TIMER_COUNT]; /* each repeats until it is deleted */
};

/* Takes the result of starting the named thread: true for 0, or else logs the error. */
bool instance_check_thread(const char *name, int error);
/* Opens the config's access log into `output`, whose `fd` is -1 if there is none. On failure it
 * logs the cause and returns false. */
bool instance_open_access_log(const struct config *config, struct line_output *output);
/* Starts the access log's thread, if the config has a log. On failure it logs the cause and returns
 * false. */
bool instance_start_access_log(const struct config *config);

/* Why the instance is not ready for new clients, or NULL if it is. The text lasts until the next
 * call. */
const char *instance_why_unready(struct instance *instance);
/* Whether every worker's loop is turning. */
bool instance_is_healthy(const struct instance *instance);
