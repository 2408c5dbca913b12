/* Visits each of a worker's sessions, a few in each turn of its loop, so that it never stalls. */
#pragma once

#include "telemetry/session_record.h"
#include "worker/workers.h"

#define VISITOR_KEEP CLOSE_REASON_COUNT

/* One listing of one worker's sessions. The caller sets the members up to `done.deliver`. */
struct session_visitor {
    /* Runs on the worker's thread. `backend` may be NULL. Returns the reason to end the session
     * with, or VISITOR_KEEP. */
    enum close_reason (*visit)(struct session_visitor *visitor, const struct session_record *record,
                               const struct backend *backend);
    /* Runs on the worker's thread after the last session, unless it is NULL. */
    void (*finish)(struct session_visitor *visitor, const struct session_loop *loop);
    bool needs_real_client; /* leave out the sessions whose PROXY header has yet to come */
    /* Posted to the control thread after the last session. */
    struct message done;

    /* The rest is the worker's. */
    struct message step;
    struct session_cursor cursor;
    int64_t left; /* the most sessions still to visit, so that new ones cannot prolong it */
};

/* Starts a listing. `visitor` must last until its `done` is delivered. Sessions that open meanwhile
 * may be left out. */
void worker_list_sessions(struct worker *worker, struct session_visitor *visitor);
