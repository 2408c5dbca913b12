/* A session's life cycle: creating it, changing its phase, and releasing what it holds. */
#include "session/session.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/memory_budget.h"
#include "host/sizing.h"
#include "net/socket.h"
#include "tls/stream.h"
#include "upstream/queue.h"

/* What belonged to the loop before is dropped: requests, pipes, turns and the timer. */
static void clear_loop_state(struct session *session)
{
    session->phase = PHASE_NEW;
    session->timer = (struct timer){0};
    session->flushing_since = 0;
    session->transfer = NULL;
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        leg->socket = (struct io_socket){.fd = leg->socket.fd};
        leg->flow = (struct flow){.held = leg->flow.held, .paid_until_us = leg->flow.paid_until_us};
    }
}

struct session *session_create(struct session_loop *loop, const struct session *quiesced)
{
    struct session *session = malloc(sizeof(*session));

    if (!session)
        return NULL;
    if (quiesced) {
        *session = *quiesced;
        clear_loop_state(session);
    } else {
        *session = (struct session){.legs = {{.socket.fd = -1}, {.socket.fd = -1}}};
    }
    session->loop = loop;
    session->legs[CLIENT].session = session->legs[BACKEND].session = session;
    TAILQ_INSERT_TAIL(&loop->sessions, session, link);
    counter_add(&loop->session_count, 1);
    loop->load_changed = true;
    return session;
}

void session_enter(struct session *session, enum phase_id phase)
{
    const struct phase *next = phases[phase];

    if (phases[session->phase]->leave)
        phases[session->phase]->leave(session);
    timers_cancel(&session->loop->timers, &session->timer);
    session->phase = phase;
    session->timer.expire = next->on_deadline;
    session->legs[CLIENT].socket.handlers = session->legs[BACKEND].socket.handlers = next->on_io;
    next->enter(session);
}

void session_end(struct session *session, enum close_reason reason)
{
    if (session->phase == PHASE_CLOSING)
        return;
    session->state.reason = (uint8_t)reason;
    session_enter(session, PHASE_CLOSING);
}

void session_stop_io(struct session *session)
{
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        scheduler_remove(&session->loop->scheduler, &leg->flow.schedule);
        if (leg->socket.fd >= 0)
            io_stop(session->loop->io, &leg->socket);
    }
}

void session_on_stopped(struct io_socket *socket)
{
    struct leg *leg = CONTAINER_OF(socket, struct leg, socket);

    if (!leg_other(leg)->socket.stopping)
        phases[leg->session->phase]->on_stop(leg->session);
}

void session_unlist(struct session *session)
{
    struct session_cursor *cursor;

    LIST_FOREACH (cursor, &session->loop->cursors, link)
        if (cursor->next == session)
            cursor->next = TAILQ_NEXT(session, link);
    TAILQ_REMOVE(&session->loop->sessions, session, link);
}

void session_free(struct session *session)
{
    counter_add(&session->loop->session_count, -1);
    session->loop->load_changed = true;
    free(session);
}

void session_leave_setup(struct session *session)
{
    if (phases[session->phase]->leave)
        phases[session->phase]->leave(session);
    session->phase = PHASE_NEW;
    session_free_setup(session);
}

void session_free_setup(struct session *session)
{
    struct setup *setup = session->setup;

    if (!setup)
        return;
    if (setup->dial.destination)
        backend_release(setup->dial.destination);
    bytes_clear(&setup->dial.request.tried);
    bytes_clear(&setup->tlvs);
    bytes_clear(&setup->handshake.output);
    free(setup->handshake.protocol);
    if (setup->reserved)
        memory_budget_charge(-setup->reserved);
    snapshot_release(setup->snapshot);
    free(setup);
    session->setup = NULL;
}

void leg_free_codec(struct leg *leg)
{
    struct codec *codec = leg->codec;

    if (!codec)
        return;
    if (leg->transport == TRANSPORT_TLS)
        memory_budget_charge(-TLS_LEG_MEMORY);
    if (codec->outer_fd >= 0)
        close(codec->outer_fd);
    tls_stream_free(codec->tls);
    tls_context_release(codec->context);
    bytes_clear(&codec->undecoded);
    bytes_clear(&codec->facts);
    free(codec);
    leg->codec = NULL;
    leg->transport = TRANSPORT_PLAIN;
}

void session_drop_backend(struct session *session)
{
    struct io_socket *socket = &session->legs[BACKEND].socket;

    if (socket->fd >= 0)
        socket_close(socket->fd, false);
    socket->fd = -1;
    leg_free_codec(&session->legs[BACKEND]);
    if (session->slots.backend)
        backend_remove_session(session->slots.backend);
    session->slots.backend = NULL;
}

void session_slots_release(const struct session_slots *slots, struct session_shared *shared)
{
    if (slots->backend)
        backend_remove_session(slots->backend);
    if (slots->client)
        clients_leave(slots->client);
    if (slots->has_listener_slot)
        slots->listener->admitted--;
    listener_remove_session(slots->listener);
    shared->sessions--;
}

void session_count_ending(struct session_loop *loop, const struct session_slots *slots,
                          enum close_reason reason)
{
    counter_add(&loop->counters.closed[reason], 1);
    session_slots_release(slots, loop->shared);
    if (timer_is_set(&loop->resume_accepting))
        timers_hasten(&loop->timers, &loop->resume_accepting, loop->now);
}

const struct peer *session_client(struct session *session)
{
    if (session->state.client.kind == PEER_ANY)
        session->state.client =
            socket_remote(leg_outer_fd(&session->legs[CLIENT]), session->state.family);
    return &session->state.client;
}
