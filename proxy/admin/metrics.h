/* The status, in Prometheus's text format. */
#pragma once

#include "admin/cursor.h"
#include "admin/reply.h"

/* How a member of the status becomes series. */
enum shape {
    SHAPE_NUMBER,  /* also a boolean; null gives no series */
    SHAPE_NUMBERS, /* an object, with a series for each member */
    SHAPE_WORD,    /* a text, or an object's `name`, as the label of a series that is 1 */
    SHAPE_IS_UP,   /* 1 if the text is "up" */
    SHAPE_BYTES,   /* `bytes_in` and `bytes_out` */
    SHAPE_HISTOGRAM,
};

/* A row of the table of metrics. */
struct metric {
    const char *name;   /* after its scope's prefix */
    unsigned scopes;    /* a bit for each enum scope that has it */
    const char *type;   /* Prometheus's */
    const char *member; /* of the status */
    enum shape shape;
    const char *labels; /* those beyond its scope's; NULL if there are none */
    const char *help;
};

/* What the metrics of one scope share. */
struct scope_info {
    const char *prefix;
    const char *labels; /* their names, for the reference; or NULL */
};

extern const struct scope_info scopes[SCOPE_COUNT];

/* A row of the table of metrics; NULL past its end. */
const struct metric *metric_at(size_t index);

/* A new reply that streams all metrics. NULL if out of memory. */
struct admin_reply *metrics_reply(struct instance *instance);
