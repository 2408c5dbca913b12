/* Why a session ended. Each session is counted under exactly one reason. */
#pragma once

#include <stdbool.h>

enum close_reason {
    CLOSE_CLIENT_CLOSED,
    CLOSE_BACKEND_CLOSED,
    CLOSE_CLIENT_RESET,
    CLOSE_BACKEND_RESET,
    CLOSE_CLIENT_VANISHED,
    CLOSE_BACKEND_VANISHED,
    CLOSE_IDLE_TIMEOUT,
    CLOSE_HALF_CLOSE_TIMEOUT,
    CLOSE_EMPTY_PROBE,
    CLOSE_PREREAD_TIMEOUT,
    CLOSE_PREREAD_EVICTED,
    CLOSE_BAD_PROXY_HEADER,
    CLOSE_BAD_CLIENT_HELLO,
    CLOSE_NOT_TLS,
    CLOSE_TLS_UNKNOWN_NAME,
    CLOSE_TLS_REJECTED,
    CLOSE_TLS_FAILED,
    CLOSE_BACKEND_TLS_FAILED,
    CLOSE_CLIENT_TRUNCATED,
    CLOSE_BACKEND_TRUNCATED,
    CLOSE_UNTRUSTED_PEER,
    CLOSE_NOT_REDIRECTED,
    CLOSE_DENIED,
    CLOSE_CLIENT_LIMIT,
    CLOSE_CLIENT_RATE,
    CLOSE_LISTENER_FULL,
    CLOSE_NO_ROUTE,
    CLOSE_ROUTE_REFUSED,
    CLOSE_CONNECT_FAILED,
    CLOSE_CONNECT_TIMEOUT,
    CLOSE_NO_BACKEND,
    CLOSE_QUEUE_FULL,
    CLOSE_QUEUE_TIMEOUT,
    CLOSE_BACKEND_DOWN,
    CLOSE_BACKEND_REMOVED,
    CLOSE_FAILBACK,
    CLOSE_MAX_AGE,
    CLOSE_REBALANCED,
    CLOSE_KILLED,
    CLOSE_OUT_OF_RESOURCES,
    CLOSE_SHUTDOWN,
    CLOSE_REASON_COUNT
};

/* What users see of a close reason, and how it closes the sockets. */
struct close_reason_info {
    const char *name;
    const char *ended_by; /* "client", "backend" or "proxy" */
    bool whole;           /* both streams arrived in full; any other ending resets both sides */
    const char *meaning;  /* for the manual */
};

extern const struct close_reason_info close_reasons[CLOSE_REASON_COUNT];
