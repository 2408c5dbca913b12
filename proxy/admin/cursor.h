/*
 * A cursor walks the listeners, pools or backends over many turns of the control loop, while
 * reloads and discovery add, remove and reorder them.
 *
 * Each reply owns one bit of the items' `due_in` masks. A cursor sets that bit in all items when it
 * starts, and clears it in each one that it returns. So an item that is there throughout comes
 * exactly once, no name comes twice, and a reply holds no copy of the list. Items that arrive or
 * are renamed meanwhile are left out.
 *
 * Certificates are made anew by each reload, so they have no mask. They are sorted, and a cursor
 * goes on after the last one that it returned.
 */
#pragma once

#include "control/instance.h"

/* The kinds of item in the status. The first SCOPE_COUNT have metrics. */
enum scope {
    SCOPE_PROCESS,
    SCOPE_WORKER,
    SCOPE_LISTENER,
    SCOPE_POOL,
    SCOPE_BACKEND,
    SCOPE_CERTIFICATE,
    SCOPE_SOURCE
};
#define SCOPE_COUNT SCOPE_SOURCE

/* What a cursor returns. Its pointers last until the loop runs again, or any cursor is advanced. */
struct item {
    enum scope scope;
    size_t index;                  /* of a worker, or of a listener in the config */
    struct membership *membership; /* of a pool, a backend or a backend source */
    struct member *member;         /* of a backend */
    struct backend_source *source; /* of a backend source */
    const struct config_certificate *certificate;
};

/* A position in the items of one scope. */
struct status_cursor {
    struct instance *instance;
    uint64_t bit; /* its own, in the `due_in` masks */
    enum scope scope;
    const char *pool; /* the name of the only pool to walk, or NULL for all */

    size_t position;         /* among the workers, listeners, pools or certificates */
    struct member_walk walk; /* within the pool at `position` */
    char *certificate_texts; /* the last one's file, name and kind, each with its NUL; or NULL */
};

/* Takes a bit that no other reply has; false if there is none. A copy of the cursor may walk
 * another scope at the same time. Close only one of the two: the one that walks the certificates.
 */
bool cursor_open(struct status_cursor *cursor, struct instance *instance);
/* Gives the cursor's bit back, and frees what it holds. */
void cursor_close(const struct status_cursor *cursor);

/* Starts a walk over all items of that scope. `pool` is not copied, and may be NULL. */
void cursor_start(struct status_cursor *cursor, enum scope scope, const char *pool);
/* Fills in the next item. False once there is none. It refreshes the memberships first. */
bool cursor_next(struct status_cursor *cursor, struct item *item);
/* As cursor_next(), among the listeners, pools, backends or sources that `is_wanted` accepts. The
 * others stay due. */
bool cursor_next_if(struct status_cursor *cursor, struct item *item,
                    bool (*is_wanted)(const struct item *item, const void *argument),
                    const void *argument);
