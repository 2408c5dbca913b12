/* Where a session stands with the kernel fast path, and if it stays on the relay, why. */
#pragma once

/* The numbers are part of the takeover format, so a new one goes at the end. */
enum fast_status {
    FAST_STATUS_OFF,
    FAST_STATUS_NEW,
    FAST_STATUS_ARMED,
    /* From here on, each is final, and is counted as an outcome. */
    FAST_STATUS_ON,
    FAST_STATUS_UNIX,
    FAST_STATUS_FAMILY,
    FAST_STATUS_OPTIONS,
    FAST_STATUS_SEGMENT_SIZE,
    FAST_STATUS_ROUTE,
    FAST_STATUS_UNSEEN,
    FAST_STATUS_HALF_CLOSED,
    FAST_STATUS_FULL,
    FAST_STATUS_DISTANCE,
    FAST_STATUS_TLS,
    FAST_STATUS_COUNT
};

/* A status as users see it. */
struct fast_status_info {
    const char *name;
    const char *meaning;
};

extern const struct fast_status_info fast_statuses[FAST_STATUS_COUNT];
