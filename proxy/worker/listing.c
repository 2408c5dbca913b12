/* A listing posts itself to the worker's mailbox again after each batch, and keeps its position in
 * a cursor that survives the end of any session. */
#include "worker/listing.h"

#include "session/client.h"
#include "session/fast.h"
#include "session/stats.h"
#include "worker/state.h"

#define SESSIONS_PER_TURN 32 /* a visitor may ask the kernel about both sockets */

static void on_step(struct message *message, void *receiver)
{
    struct session_visitor *visitor = CONTAINER_OF(message, struct session_visitor, step);
    struct worker *worker = worker_of(receiver);
    struct session_record record;

    for (int seen = 0; seen < SESSIONS_PER_TURN && visitor->cursor.next && visitor->left > 0;
         seen++) {
        struct session *session = visitor->cursor.next;

        visitor->cursor.next = TAILQ_NEXT(session, link);
        visitor->left--;
        if (visitor->needs_real_client && client_is_unknown(session))
            continue;
        fast_count_bytes(session);
        stats_describe(session, &record);
        enum close_reason reason = visitor->visit(visitor, &record, session->slots.backend);
        if (reason != VISITOR_KEEP)
            session_end(session, reason);
    }
    if (visitor->cursor.next && visitor->left > 0) {
        mailbox_post(&worker->loop.mailbox, &visitor->step);
        return;
    }
    LIST_REMOVE(&visitor->cursor, link);
    if (visitor->finish)
        visitor->finish(visitor, &worker->loop);
    mailbox_post(worker->loop.shared->control, &visitor->done);
}

static void on_start(struct message *message, void *receiver)
{
    struct session_visitor *visitor = CONTAINER_OF(message, struct session_visitor, step);
    struct worker *worker = worker_of(receiver);

    visitor->cursor.next = TAILQ_FIRST(&worker->loop.sessions);
    visitor->left = counter_get(&worker->loop.session_count);
    visitor->step.deliver = on_step;
    LIST_INSERT_HEAD(&worker->loop.cursors, &visitor->cursor, link);
    on_step(message, receiver);
}

void worker_list_sessions(struct worker *worker, struct session_visitor *visitor)
{
    visitor->step.deliver = on_start;
    mailbox_post(&worker->loop.mailbox, &visitor->step);
}
