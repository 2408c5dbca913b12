/* One backend's health check: it runs a script on a schedule, and reports each result to its owner.
 * It knows nothing of pools: its owner, membership/health.c, marks the backend up or down. This
 * whole folder runs on the control thread. */
#pragma once

#include "check/verdict.h"

#define HOST_TEXT_SIZE (HOST_SIZE + sizeof("[]:65535"))

/* The backend to check. */
struct check_target {
    union address address;
    const struct backend_config *backend;
    const char *found_host;     /* the name that discovery gave it, or NULL */
    enum send_proxy send_proxy; /* what it expects on its own port */
};

struct check;

/* Whom a check works for. */
struct check_owner {
    void *context;
    const enum health *health; /* the backend's, which decides the interval */
    /* Before each run: sets the runner's `source` and `has_sessions`. Returns why the run must fail
     * untried, or NULL. */
    const char *(*before_run)(struct check *check);
    /* After each run. `why` is NULL after a pass. */
    void (*report)(struct check *check, enum check_outcome outcome, const char *why);
};

/* The schedule of one backend's check. Times are milliseconds of clock_now(). */
struct check {
    struct runner runner;
    struct check_owner owner;
    struct event *timer;
    int64_t started;     /* when the last run began */
    int64_t due;         /* when the next run begins */
    uint32_t stagger;    /* 2^32ths by which the first interval is shorter, to spread the checks */
    int64_t streak;      /* for health_verdict() */
    bool is_on_own_port; /* the backend's, so it inherits its pool's TLS */
    char tls_name[HOST_TEXT_SIZE]; /* for SNI, and to verify the certificate */
};

/* A hash of what a check with those settings asks of that backend, and of what passes. Results
 * under one question say nothing about another. Timing, TLS and passwords are no part of it.
 * `config` is NULL for no check. The hash is neither of the two values below. */
uint64_t check_question(const struct check_config *config, const struct backend_config *backend);
#define QUESTION_UNSTATED 0 /* not known, and taken to be the present one */
#define QUESTION_DOUBTFUL 1 /* not known, and taken to be another */

/* Allocates all that the check needs. Start or destroy it before the loop runs again. NULL if out
 * of memory. */
struct check *check_create(struct event_base *base, const struct check_config *config,
                           const struct check_target *target, struct check_owner owner);
/* Puts a created check into force, in place of `running`, which may be NULL. It runs as soon as the
 * loop does; but if `running` asks the same of the same address, that goes on at its pace instead.
 * Returns the one that runs, and destroys the other. `config` must last until the next
 * call. It cannot fail. */
struct check *check_start(struct check *created, struct check *running,
                          const struct check_config *config);
/* Stops and frees the check, without a report. NULL is allowed. */
void check_destroy(struct check *check);
