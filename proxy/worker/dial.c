#include "worker/dial.h"

#include <errno.h>
#include <string.h>

#include "io/tcp.h"
#include "worker/acceptor.h"
#include "worker/flow.h"
#include "worker/relay.h"

#define WAIT_STEP_MS 25
#define SAME_BACKEND_PAUSE_MS 100

static const struct io_handlers handlers;

static void drop_attempt(struct session *session)
{
    struct io_socket *socket = &session->legs[BACKEND].socket;

    if (socket->fd >= 0)
        tcp_close(socket->fd, false);
    socket->fd = -1;
    backend_remove_session(session->backend);
    session->backend = NULL;
}

static void attempt_after(struct session *session, int64_t delay)
{
    timers_set(&session->worker->timers, &session->timer, session->worker->now + delay);
}

/* For what is not a backend's fault, and so costs no retry. */
static void wait_or_end(struct session *session, enum close_reason reason)
{
    if (session->worker->now < session->dial.give_up_at)
        attempt_after(session, WAIT_STEP_MS);
    else
        session_end(session, reason);
}

static void handle_shortage(struct session *session, int error)
{
    if (error != -EADDRNOTAVAIL)
        acceptors_back_off(session->worker, "open a socket to a backend", error);
    else if (log_limit_allows(&session->dial.pool->failure_log))
        log_warn("cannot connect to backend %s of pool %s: no local port or address is free",
                 session->backend->name, session->dial.pool->name);
    drop_attempt(session);
    wait_or_end(session, CLOSE_OUT_OF_RESOURCES);
}

/* The engine must have let go of the attempt's socket. */
static void handle_failure(struct session *session, int error)
{
    struct dial *dial = &session->dial;

    session->backend->connect_failures++;
    if (log_limit_allows(&dial->pool->failure_log))
        log_warn("cannot connect to backend %s of pool %s: %s", session->backend->name,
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

static int start_connect(struct session *session)
{
    const union address *address = &session->backend->address;
    int fd = tcp_open(address);

    if (fd < 0)
        return fd;
    session->legs[BACKEND].socket = (struct io_socket){.handlers = &handlers, .fd = fd};
    int error = tcp_configure(fd, session->worker->shared->receive_buffer);
    return error ? error : tcp_connect(fd, address);
}

static void attempt(struct session *session)
{
    struct dial *dial = &session->dial;

    session->backend = pool_pick(dial->pool, &dial->tried);
    if (!session->backend) {
        wait_or_end(session, CLOSE_NO_BACKEND);
        return;
    }
    backend_add_session(session->backend);
    int error = start_connect(session);
    if (tcp_error_is_shortage(error)) {
        handle_shortage(session, error);
    } else if (error) {
        handle_failure(session, error);
    } else {
        io_request(session->worker->io, &session->legs[BACKEND].socket, IO_WRITABLE);
        attempt_after(session, dial->pool->connect_timeout);
    }
}

static void abandon_attempt(struct session *session, int error)
{
    session->dial.error = error;
    timers_cancel(&session->worker->timers, &session->timer);
    io_stop(session->worker->io, &session->legs[BACKEND].socket);
}

static void on_stopped(struct io_socket *socket)
{
    struct session *session = CONTAINER_OF(socket, struct leg, socket)->session;

    handle_failure(session, session->dial.error);
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);

    if (session->backend)
        abandon_attempt(session, -ETIMEDOUT);
    else
        attempt(session);
}

static void on_connect_over(struct io_socket *socket, bool may_have_failed)
{
    struct leg *leg = CONTAINER_OF(socket, struct leg, socket);
    struct session *session = leg->session;
    int error = may_have_failed ? tcp_take_error(socket->fd) : 0;

    /* A backend that answered and reset before we looked has said something to pass on. */
    if (error && !tcp_has_input(socket->fd)) {
        abandon_attempt(session, error);
        return;
    }
    session->backend->sessions_total++;
    snapshot_release(session->dial.snapshot);
    session->dial.snapshot = NULL;
    session->state.last_progress = session->worker->now;
    socket->handlers = &flow_handlers;
    if (error)
        relay_break(leg, error);
    relay_start(session);
}

static const struct io_handlers handlers = {.writable = on_connect_over, .stopped = on_stopped};

void dial_start(struct session *session, struct pool *pool)
{
    session->dial = (struct dial){
        .snapshot = snapshot_retain(session->worker->snapshot),
        .pool = pool,
        .retries_left = (int)pool->retries,
        .give_up_at = session->worker->now + pool->connect_timeout,
    };
    session->timer.expire = on_timer;
    attempt(session);
}
