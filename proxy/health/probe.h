/* The kinds of check. A probe runs on the control thread's event loop and never blocks. */
#pragma once

#include <event2/event.h>

#include "config/config.h"

enum probe_outcome {
    PROBE_PASSED,
    PROBE_FAILED,
    PROBE_NOT_RUN, /* this host lacked something; it says nothing about the backend */
};

struct probe {
    struct event_base *base;
    const struct check_config *config;
    union address address;
    const struct peer *source; /* or NULL */
    /* Called once for each start, perhaps from within it. `why` is NULL after a pass. */
    void (*finish)(struct probe *probe, enum probe_outcome outcome, const char *why);
    void *running; /* the kind's own state; NULL between runs */
};

struct probe_kind {
    const char *name;
    void (*start)(struct probe *probe);
    /* Abandons a run, without calling `finish`. */
    void (*cancel)(struct probe *probe);
};

extern const struct probe_kind tcp_probe;

/* A row of the table of kinds; NULL past its end. */
const struct probe_kind *probe_kind_at(size_t index);
