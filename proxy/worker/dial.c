#include "worker/dial.h"

#include <errno.h>
#include <string.h>

#include "io/socket.h"
#include "worker/acceptor.h"
#include "worker/flow.h"
#include "worker/intake.h"
#include "worker/relay.h"

#define WAIT_STEP_MS 25
#define SAME_BACKEND_PAUSE_MS 100

static const struct io_handlers handlers;

static void drop_attempt(struct session *session)
{
    struct io_socket *socket = &session->legs[BACKEND].socket;

    if (socket->fd >= 0)
        socket_close(socket->fd, false);
    socket->fd = -1;
    backend_remove_session(session->claims.backend);
    session->claims.backend = NULL;
}

static void attempt_after(struct session *session, int64_t delay)
{
    timers_set(&session->worker->timers, &session->timer, session->worker->now + delay);
}

/* For what is not a backend's fault, and so costs no retry. */
static void wait_or_end(struct session *session, enum close_reason reason)
{
    if (session->worker->now < session->intake->dial.give_up_at)
        attempt_after(session, WAIT_STEP_MS);
    else
        session_end(session, reason);
}

static void handle_shortage(struct session *session, int error)
{
    if (error != -EADDRNOTAVAIL)
        acceptors_back_off(session->worker, "open a socket to a backend", error);
    else if (log_limit_allows(&session->intake->dial.pool->failure_log))
        log_warn("cannot connect to backend %s of pool %s: no local port is free, or this host "
                 "lacks its source address",
                 session->claims.backend->name, session->intake->dial.pool->name);
    drop_attempt(session);
    wait_or_end(session, CLOSE_OUT_OF_RESOURCES);
}

/* The engine must have let go of the attempt's socket. */
static void handle_failure(struct session *session, int error)
{
    struct dial *dial = &session->intake->dial;

    session->claims.backend->connect_failures++;
    if (log_limit_allows(&dial->pool->failure_log))
        log_warn("cannot connect to backend %s of pool %s: %s", session->claims.backend->name,
                 dial->pool->name, strerror(-error));
    if (dial->retries_left-- == 0) {
        session_end(session, error == -ETIMEDOUT ? CLOSE_CONNECT_TIMEOUT : CLOSE_CONNECT_FAILED);
        return;
    }
    drop_attempt(session);
    counter_add(&session->worker->counters.retries, 1);
    dial->give_up_at = session->worker->now + dial->pool->connect_timeout;
    attempt_after(session, pool_has_untried(dial->pool, &dial->tried) ? 0 : SAME_BACKEND_PAUSE_MS);
}

static int start_connect(struct session *session, const struct peer *source)
{
    const union address *address = &session->claims.backend->address;
    int fd = socket_open(address);

    if (fd < 0)
        return fd;
    session->legs[BACKEND].socket = (struct io_socket){.handlers = &handlers, .fd = fd};
    session->legs[BACKEND].state.is_unix = address->any.sa_family == AF_UNIX;
    int error =
        socket_configure(fd, address->any.sa_family, session->worker->shared->receive_buffer);
    if (!error && source)
        error = socket_bind_source(fd, source, session->intake->dial.pool->from_client);
    return error ? error : socket_connect(fd, address);
}

/* False if the pool wants a source, and has none of the backend's family. It never falls back to
 * another address: the backend may go by it. */
static bool choose_source(struct session *session, const struct peer **source)
{
    const struct pool *pool = session->intake->dial.pool;
    struct backend *backend = session->claims.backend;
    enum peer_kind kind = peer_from_address(&backend->address).kind;

    *source = NULL;
    if ((!pool->from_client && pool->source_count == 0) || kind == PEER_UNIX)
        return true;
    *source = pool->from_client ? intake_client(session->intake) : pool_next_source(pool, backend);
    return *source && (*source)->kind == kind;
}

/* Not the backend's fault, so it costs no retry. */
static void pass_over(struct session *session)
{
    struct dial *dial = &session->intake->dial;

    drop_attempt(session);
    if (pool_has_untried(dial->pool, &dial->tried)) {
        attempt_after(session, 0);
        return;
    }
    if (log_limit_allows(&dial->pool->failure_log))
        log_warn("pool %s has no backend left of the family of its source address",
                 dial->pool->name);
    session_end(session, CLOSE_NO_BACKEND);
}

static void attempt(struct session *session)
{
    struct dial *dial = &session->intake->dial;
    const struct peer *source;

    session->claims.backend =
        dial->destination ? dial->destination : pool_pick(dial->pool, &dial->tried);
    if (!session->claims.backend) {
        wait_or_end(session, CLOSE_NO_BACKEND);
        return;
    }
    backend_add_session(session->claims.backend);
    if (!choose_source(session, &source)) {
        pass_over(session);
        return;
    }
    int error = start_connect(session, source);
    if (socket_error_is_shortage(error)) {
        handle_shortage(session, error);
    } else if (error == -EAGAIN) { /* a Unix socket's queue is full, where TCP would keep trying */
        drop_attempt(session);
        wait_or_end(session, CLOSE_CONNECT_TIMEOUT);
    } else if (error) {
        handle_failure(session, error);
    } else {
        io_request(session->worker->io, &session->legs[BACKEND].socket, IO_WRITABLE);
        attempt_after(session, dial->pool->connect_timeout);
    }
}

static void abandon_attempt(struct session *session, int error)
{
    session->intake->dial.error = error;
    timers_cancel(&session->worker->timers, &session->timer);
    io_stop(session->worker->io, &session->legs[BACKEND].socket);
}

static void on_stopped(struct io_socket *socket)
{
    struct session *session = CONTAINER_OF(socket, struct leg, socket)->session;

    handle_failure(session, session->intake->dial.error);
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);

    if (session->claims.backend)
        abandon_attempt(session, -ETIMEDOUT);
    else
        attempt(session);
}

static void on_connect_over(struct io_socket *socket, bool may_have_failed)
{
    struct leg *leg = CONTAINER_OF(socket, struct leg, socket);
    struct session *session = leg->session;
    int error =
        socket_finish_connect(socket->fd, &session->claims.backend->address, may_have_failed);

    /* A backend that reset before we looked was reached all the same, and may have spoken. */
    if (error && !socket_error_is_reset(error)) {
        abandon_attempt(session, error);
        return;
    }
    session->claims.backend->sessions_total++;
    intake_finish(session);
    session->state.last_progress = session->worker->now;
    socket->handlers = &flow_handlers;
    if (error)
        relay_break(leg, error);
    relay_start(session);
}

static const struct io_handlers handlers = {.writable = on_connect_over, .stopped = on_stopped};

void dial_start(struct session *session)
{
    struct dial *dial = &session->intake->dial;

    dial->retries_left = (int)dial->pool->retries;
    dial->give_up_at = session->worker->now + dial->pool->connect_timeout;
    session->phase = PHASE_DIALLING;
    session->timer.expire = on_timer;
    attempt(session);
}
