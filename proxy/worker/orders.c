/* How a worker takes a new config, ends the sessions of cut backends, and drains for a shutdown. */
#include "worker/orders.h"

#include <stdlib.h>

#include "session/arming.h"
#include "session/dial.h"
#include "session/quiesce.h"
#include "session/timeouts.h"
#include "worker/acceptor.h"
#include "worker/state.h"

#define CUT_STEP_MS 10

/* The message of worker_publish(). It holds its snapshot. */
struct publication {
    struct message message;
    struct snapshot *snapshot;
    bool changes_timeouts;
};

static void on_publication(struct message *message, void *receiver)
{
    struct publication *publication = CONTAINER_OF(message, struct publication, message);
    struct worker *worker = worker_of(receiver);
    struct session *session;

    snapshot_release(worker->loop.snapshot);
    worker->loop.snapshot = publication->snapshot;
    TAILQ_FOREACH (session, &worker->loop.sessions, link) {
        arming_review(session);
        /* A session that is connecting finishes that attempt under the old config. */
        if (session->phase == PHASE_PREREAD || session->phase == PHASE_QUEUED)
            session_restart_if_stale(session);
        else if (session->phase >= PHASE_RELAYING && publication->changes_timeouts)
            timeouts_review(session);
    }
    free(publication);
}

bool worker_prealloc_publications(struct prealloc *publications, size_t count)
{
    return prealloc_fill(publications, count, sizeof(struct publication));
}

void worker_publish(struct worker *worker, struct prealloc *publications, struct snapshot *snapshot,
                    bool changes_timeouts)
{
    struct publication *publication = prealloc_take(publications);

    *publication = (struct publication){
        {.deliver = on_publication}, snapshot_retain(snapshot), changes_timeouts};
    mailbox_post(&worker->loop.mailbox, &publication->message);
}

static bool take_one(_Atomic int64_t *count)
{
    int64_t seen = *count;

    while (seen > 0)
        if (atomic_compare_exchange_weak(count, &seen, seen - 1))
            return true;
    return false;
}

/* One pass over the sessions serves any number of cut backends. */
static void on_sweep(struct message *message, void *receiver)
{
    struct worker *worker = worker_of(receiver);

    (void)message;
    worker->sweep_is_posted = false;
    for (struct session *session = TAILQ_FIRST(&worker->loop.sessions), *next; session;
         session = next) {
        next = TAILQ_NEXT(session, link);
        if (session_is_cut(session) && session->phase < PHASE_RELAYING)
            dial_again(session);
        else if (session_is_cut(session))
            session_end(session, session->slots.backend->cut_reason);
        else if (session_is_established(session) && take_one(&session->slots.backend->to_shed))
            session_end(session, CLOSE_REBALANCED);
    }
}

void workers_sweep(struct workers *workers)
{
    for (size_t index = 0; index < workers->count; index++) {
        struct worker *worker = workers->all[index];

        if (atomic_exchange(&worker->sweep_is_posted, true))
            continue;
        worker->sweep.deliver = on_sweep;
        mailbox_post(&worker->loop.mailbox, &worker->sweep);
    }
}

/* Cuts this step's share of the sessions, so that their clients do not all come back at once. It
 * keeps running past the deadline, for sessions that arrive from other workers. */
static void cut_sessions(struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, drain.timer);
    struct drain *drain = &worker->drain;
    int64_t time_left = drain->deadline - worker->loop.now;
    int64_t open = counter_get(&worker->loop.session_count);
    int64_t spared = 0;

    drain->overdue = time_left <= 0;
    drain->most_open = MAX(drain->most_open, open);
    if (!drain->overdue)
        spared = 1 + drain->most_open * time_left / (drain->deadline - drain->first_cut);
    for (; open > spared && !TAILQ_EMPTY(&worker->loop.sessions); open--)
        session_end(TAILQ_FIRST(&worker->loop.sessions), CLOSE_SHUTDOWN);
    timers_set(&worker->loop.timers, timer, worker->loop.now + CUT_STEP_MS);
}

static void on_begin(struct message *message, void *receiver)
{
    struct worker *worker = worker_of(receiver);

    (void)message;
    acceptors_close(worker);
    timers_set(&worker->loop.timers, &worker->drain.timer, worker->drain.first_cut);
}

static void on_abort(struct message *message, void *receiver)
{
    struct worker *worker = worker_of(receiver);

    (void)message;
    worker->drain.deadline = worker->loop.now;
    cut_sessions(&worker->drain.timer);
}

void worker_drain(struct worker *worker, int64_t first_cut, int64_t deadline)
{
    struct drain *drain = &worker->drain;

    drain->first_cut = first_cut;
    drain->deadline = deadline;
    drain->timer.expire = cut_sessions;
    drain->begin.deliver = on_begin;
    mailbox_post(&worker->loop.mailbox, &drain->begin);
}

void worker_abort(struct worker *worker)
{
    worker->drain.abort.deliver = on_abort;
    mailbox_post(&worker->loop.mailbox, &worker->drain.abort);
}
