/* Plays a script against one address, on the control loop. It never blocks. */
#pragma once

#include <event2/event.h>

#include "check/script.h"
#include "tls/client.h"

/* The result of one run. */
enum check_outcome {
    CHECK_PASSED,
    CHECK_FAILED,
    CHECK_MISMATCH,   /* a reply came, and it was wrong */
    CHECK_FULL,       /* the server answered that it has no room for another client */
    CHECK_OTHER_ROLE, /* it is a replica where a primary is wanted, or the reverse */
    CHECK_NOT_RUN,    /* this host lacked something; it says nothing about the backend */
};

/* One connection at a time to the backend. The owner sets the fields up to `finish`, and zeroes the
 * rest. */
struct runner {
    struct event_base *base;
    const struct check_config *config;
    struct script script;
    union address address;
    const struct peer *source; /* the local address to connect from, or NULL */
    const char *tls_name;
    bool has_sessions; /* the backend had sessions when this run began */
    /* Called once for each start, perhaps from within it. `why` is NULL after a pass. */
    void (*finish)(struct runner *runner, enum check_outcome outcome, const char *why);

    struct event *event; /* NULL while there is no connection */
    enum { RUNNER_CONNECTING, RUNNER_TALKING, RUNNER_CLOSING } phase;
    struct ssl_st *tls;
    size_t step;           /* the index of the present step */
    size_t sent;           /* bytes of this step, or of `answer` */
    size_t bytes_read;     /* in this run */
    struct bytes received; /* what no judge has taken yet */
    struct bytes answer;   /* from a judge; it goes before the next step */
    void *state;           /* the judges', while there is a connection; or NULL */
    bool has_answer;       /* the server has replied to what was sent last */
    int64_t deadline;
};

/* Connects and plays the script, after dropping any earlier connection. */
void runner_start(struct runner *runner);
/* Drops the connection, if there is one, without calling `finish`. */
void runner_stop(struct runner *runner);
