/* The fields of the takeover's messages. Each function serves for writing and for reading, and sets
 * `has_failed` on a wrong value. Texts that it reads are the caller's to free. */
#pragma once

#include "control/bindings.h"
#include "membership/memberships.h"
#include "proto/fields.h"
#include "session/pack.h"

/* An address that the old process listens on. */
struct binding_message {
    enum binding_role role;
    union address address;
    bool both_families;
    char *listener;   /* its name; NULL for the other roles */
    struct bytes fds; /* their numbers in the old process, as in a message of descriptors */
};

/* A pool. The messages of its backends follow it. */
struct pool_message {
    char *name;
    int64_t on_remove;    /* the setting, in milliseconds */
    bool is_settled;      /* its first round of look-ups and checks is over */
    bool holds_readiness; /* it still keeps the process from being ready */
};

/* A backend of the pool that was sent last. */
struct backend_message {
    char *name;
    union address address;
    bool is_active;       /* it is the active one of `failover` */
    struct member member; /* its state; the only pointers that travel are its texts */
    /* Its failed connects, as in struct backend. */
    int64_t failures_in_a_row;
    int64_t failing_since;
    int64_t connect_failed_at;
    int connect_errno; /* positive */
};

/* A listener that sessions or counters refer to. */
struct listener_message {
    char *name;
    struct listener_config timeouts; /* for its sessions, if the new config lacks it */
};

/* A session. It refers to other messages by their numbers, which count from 1 for each type. */
struct session_message {
    uint64_t listener; /* the number of its listener's message */
    uint64_t backend;  /* that of its backend's, or 0 */
    uint64_t pool;     /* only for an intercepted session, which has a `destination` instead */
    struct peer destination;
    bool counts_for_client;         /* it holds a slot under per_client */
    bool is_cut;                    /* its backend's sessions are due to be cut */
    struct packed_session *session; /* its descriptors are the old process's numbers */
};

/* The fast path, without its devices. The maps are the old process's numbers. */
struct fast_path_message {
    uint32_t layout;
    bool has_sessions;
    struct fast_holdings holdings;
};

/* Whose counters a message carries. The numbers are part of the format. */
enum counted {
    COUNTED_WORKER = 0,
    COUNTED_LISTENER = 1,
    COUNTED_POOL = 2,
    COUNTED_BACKEND = 3,
    COUNTED_PROCESS = 4
};

/* The counters of one worker, listener, pool or backend, or of the process. */
struct counts_message {
    enum counted kind;
    uint64_t index; /* a worker's index, or else the number of the owner's message */
    char *text;     /* see counts.h */
};

/* Writes or reads MESSAGE_BINDING. After reading, clear `fds`. */
void message_binding(struct fields *fields, struct binding_message *message);
/* Writes or reads MESSAGE_POOL. */
void message_pool(struct fields *fields, struct pool_message *message);
/* Writes or reads MESSAGE_BACKEND. */
void message_backend(struct fields *fields, struct backend_message *message);
/* Writes or reads MESSAGE_LISTENER. */
void message_listener(struct fields *fields, struct listener_message *message);
/* Writes or reads MESSAGE_SESSION. `session` must be set for reading too. */
void message_session(struct fields *fields, struct session_message *message);
/* Writes or reads MESSAGE_COUNTS. */
void message_counts(struct fields *fields, struct counts_message *message);
/* The fast path's maps. */
void message_fast_path(struct fields *fields, struct fast_path_message *message);
/* Its programs on one device. The links are the old process's numbers. */
void message_fast_device(struct fields *fields, struct fast_device *device);
