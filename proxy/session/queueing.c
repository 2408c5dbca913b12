/* PHASE_QUEUED: waits in a pool's queue until a backend has room. Meanwhile the client's socket is
 * watched for a reset only. Its bytes and its FIN stay in the kernel, for the backend. */
#include <stdlib.h>

#include "net/socket.h"
#include "session/session.h"
#include "upstream/queue.h"

/* How long a session waits for the other backends before it may try a failed one again. */
#define SECOND_CHANCE_MS 1000

/* A session's entry in a queue. It is allocated apart, since its message may outlive the
 * session. */
struct queue_entry {
    struct waiter waiter;
    struct session *session; /* NULL once the session has given up */
    bool is_woken;           /* the message has arrived */
};

static void discard(struct queue_entry *entry)
{
    if (entry->waiter.pick.slot.backend)
        backend_remove_session(entry->waiter.pick.slot.backend);
    free(entry);
}

static struct queue_entry *end_wait(struct session *session)
{
    struct dial *dial = &session->setup->dial;
    struct queue_entry *entry = dial->queue_entry;

    dial->queue_entry = NULL;
    session->state.queue_ms += (uint32_t)(session->loop->now - dial->waiting_since);
    return entry;
}

static void leave(struct session *session)
{
    if (!session->setup->dial.queue_entry)
        return;
    struct queue_entry *entry = end_wait(session);
    entry->session = NULL;
    if (entry->is_woken || queue_leave(&entry->waiter))
        discard(entry);
}

/* The queue has let the session out, with a slot or to pick again. on_stopped() goes on. */
static void on_wake(struct message *message, void *receiver)
{
    struct queue_entry *entry = CONTAINER_OF(message, struct queue_entry, waiter.message);
    struct session *session = entry->session;
    struct session_loop *loop = receiver;

    if (!session) {
        discard(entry);
        return;
    }
    entry->is_woken = true;
    timers_cancel(&loop->timers, &session->timer);
    io_stop(loop->io, &session->legs[CLIENT].socket);
}

static void on_stopped(struct session *session)
{
    struct queue_entry *entry = end_wait(session);

    session->setup->dial.pick = entry->waiter.pick;
    free(entry);
    session_enter(session, PHASE_DIALLING);
}

/* A Unix client that has closed shows here too. What it sent is still delivered. */
static void on_failed(struct io_socket *socket)
{
    if (socket_take_error(socket->fd) < 0)
        session_end(session_of(socket), CLOSE_CLIENT_RESET);
}

/* Also the `readable` handler, since preread's wait for bytes may still hold the input slot. */
static void watch_for_reset(struct io_socket *socket)
{
    if (socket->input == IO_IDLE)
        io_request(session_of(socket)->loop->io, socket, IO_FAILURE);
}

static int64_t deadline_of(const struct session *session)
{
    const struct dial *dial = &session->setup->dial;

    return dial->waiting_since + dial->routed->queue_timeout - session->state.queue_ms;
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    struct dial *dial = &session->setup->dial;

    if (session->loop->now >= deadline_of(session)) {
        session_end(session, CLOSE_QUEUE_TIMEOUT);
    } else if (queue_leave(&dial->queue_entry->waiter)) {
        bytes_clear(&dial->request.tried);
        on_wake(&dial->queue_entry->waiter.message, session->loop);
    }
}

static void enter(struct session *session)
{
    struct session_loop *loop = session->loop;
    struct dial *dial = &session->setup->dial;
    struct queue_entry *entry = malloc(sizeof(*entry));
    bool has_waited = dial->place;

    dial->place = has_waited ? dial->place : clock_nanoseconds();
    if (entry)
        *entry = (struct queue_entry){.waiter = {.message = {.deliver = on_wake},
                                                 .mailbox = &loop->mailbox,
                                                 .pool = dial->routed,
                                                 .request = &dial->request,
                                                 .since = dial->place,
                                                 .has_waited = has_waited},
                                      .session = session};
    if (!entry || !queue_join(dial->pick.pool, &entry->waiter)) {
        session_end(session, entry ? CLOSE_QUEUE_FULL : CLOSE_OUT_OF_RESOURCES);
        free(entry);
        return;
    }
    dial->queue_entry = entry;
    dial->waiting_since = loop->now;
    timers_set(&loop->timers, &session->timer, deadline_of(session));
    if (dial->request.tried.length > 0 && dial->retries_left > 0)
        timers_hasten(&loop->timers, &session->timer, loop->now + SECOND_CHANCE_MS);
    watch_for_reset(&session->legs[CLIENT].socket);
}

static const struct io_handlers handlers = {
    .readable = watch_for_reset, .failed = on_failed, .stopped = session_on_stopped};

const struct phase queued_phase = {.enter = enter,
                                   .on_io = &handlers,
                                   .on_deadline = on_timer,
                                   .on_stop = on_stopped,
                                   .leave = leave};
