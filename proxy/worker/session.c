#include "worker/session.h"

#include <inttypes.h>
#include <stdlib.h>

#include "io/tcp.h"
#include "worker/dial.h"
#include "worker/flow.h"
#include "worker/handover.h"

struct session *session_create(struct worker *worker)
{
    struct session *session = malloc(sizeof(*session));

    if (!session)
        return NULL;
    *session = (struct session){.worker = worker};
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        leg->session = session;
        leg->socket = (struct io_socket){.handlers = &flow_handlers, .fd = -1};
    }
    TAILQ_INSERT_TAIL(&worker->sessions, session, link);
    counter_add(&worker->counters.sessions, 1);
    worker->load_changed = true;
    return session;
}

void session_free(struct session *session)
{
    struct worker *worker = session->worker;

    if (session->phase != PHASE_CLOSING)
        TAILQ_REMOVE(&worker->sessions, session, link);
    counter_add(&worker->counters.sessions, -1);
    worker->load_changed = true;
    free(session);
}

void session_refuse(struct worker *worker, int fd, enum close_reason reason)
{
    tcp_close(fd, false);
    counter_add(&worker->counters.closed[reason], 1);
}

void session_open(struct worker *worker, const struct routing *routing, int fd)
{
    struct session *session = session_create(worker);

    listener_add_session(routing->listener);
    if (!session) {
        tcp_close(fd, false);
        session_account(worker, routing->listener, NULL, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    session->listener = routing->listener;
    session->legs[CLIENT].socket.fd = fd;
    dial_start(session, routing->pool);
}

void session_account(struct worker *worker, struct listener *listener, struct backend *backend,
                     enum close_reason reason)
{
    counter_add(&worker->counters.closed[reason], 1);
    if (backend)
        backend_remove_session(backend);
    listener_remove_session(listener);
    worker->shared->sessions--;
    if (timer_is_set(&worker->resume_accepting))
        timers_hasten(&worker->timers, &worker->resume_accepting, worker->now);
}

void session_stop(struct session *session, enum phase phase)
{
    struct worker *worker = session->worker;

    session->phase = phase;
    timers_cancel(&worker->timers, &session->timer);
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        leg->socket.handlers = &flow_handlers;
        if (leg->socket.fd >= 0)
            io_stop(worker->io, &leg->socket);
    }
}

void session_end(struct session *session, enum close_reason reason)
{
    if (session->phase == PHASE_CLOSING)
        return;
    session->state.reason = (uint8_t)reason;
    TAILQ_REMOVE(&session->worker->sessions, session, link);
    session_stop(session, PHASE_CLOSING);
}

static void log_ending(const struct session *session)
{
    const struct close_reason_info *reason = &close_reasons[session->state.reason];

    log_debug("session ended: listener %s, backend %s, %" PRId64 " bytes in, %" PRId64
              " bytes out, %s (%s)",
              session->listener->name, session->backend ? session->backend->name : "none",
              session->legs[CLIENT].state.bytes_read, session->legs[BACKEND].state.bytes_read,
              reason->name, reason->meaning);
}

static void finish_closing(struct session *session)
{
    enum close_reason reason = session->state.reason;

    log_ending(session);
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        flow_discard(leg);
        if (leg->socket.fd >= 0)
            tcp_close(leg->socket.fd, close_reasons[reason].whole);
    }
    if (session->handover)
        session->handover->finish(session->handover, false);
    snapshot_release(session->dial.snapshot);
    session_account(session->worker, session->listener, session->backend, reason);
    session_free(session);
}

void session_on_stopped(struct io_socket *socket)
{
    struct leg *leg = CONTAINER_OF(socket, struct leg, socket);

    if (leg_other(leg)->socket.stopping)
        return;
    if (leg->session->phase == PHASE_DETACHING)
        handover_complete(leg->session);
    else
        finish_closing(leg->session);
}
