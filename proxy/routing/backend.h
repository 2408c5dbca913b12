#pragma once

#include <stdatomic.h>

#include "base/address.h"

#define BACKEND_FAILURE_SIZE 128

enum backend_state { BACKEND_UNCHECKED, BACKEND_UP, BACKEND_DOWN };

/* One address that sessions go to. It lives for as long as a pool or a session refers to it. */
struct backend {
    _Atomic int64_t references;
    _Atomic int64_t sessions; /* connects in progress included */
    _Atomic int64_t sessions_total;
    _Atomic int64_t connect_failures;
    _Atomic uint64_t source_turn;
    _Atomic enum backend_state state;
    union address address;
    char last_failure[BACKEND_FAILURE_SIZE]; /* of its check; the control thread's alone */
    char name[];
};

/* With one reference, the caller's. NULL if out of memory. */
struct backend *backend_create(const char *name, const union address *address,
                               enum backend_state state);
void backend_release(struct backend *backend);

/* A session's reference, which also counts as load. */
void backend_add_session(struct backend *backend);
void backend_remove_session(struct backend *backend);

const char *backend_state_name(enum backend_state state);
