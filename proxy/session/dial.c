/* PHASE_DIALLING: takes a slot on a backend of the session's pool and connects to it, with retries
 * on others. None of the client's bytes is sent before a connect and its TLS handshake
 * have succeeded, so a retry repeats none. */
#include "session/dial.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "net/socket.h"
#include "session/arming.h"
#include "session/credit.h"
#include "session/faults.h"
#include "session/quiesce.h"
#include "session/relay.h"
#include "session/send_proxy.h"
#include "session/stats.h"
#include "session/transport.h"
#include "upstream/queue.h"

#define WAIT_STEP_MS 25
/* How often a slow dial asks whether its client has reset. To have the engine watch for that would
 * cost every session a request and its cancellation. */
#define CLIENT_CHECK_MS 100
/* A connect that finds no free port has searched them all, which takes milliseconds. A worker
 * spends no more than this fraction of its time on that. */
#define PORT_SEARCH_FRACTION 40
#define LONGEST_PORT_PAUSE_MS 500

/* The pauses, in milliseconds, before going back to a backend that has failed. The default retries
 * thus outlast a restart of three seconds. */
static const int64_t pauses[] = {250, 1000, 2000};

static void attempt_after(struct session *session, int64_t delay)
{
    struct session_loop *loop = session->loop;

    session->setup->dial.due = loop->now + delay;
    timers_set(&loop->timers, &session->timer, loop->now + MIN(delay, CLIENT_CHECK_MS));
}

/* Tries again shortly after a failure that is not the backend's fault, and so costs no retry. After
 * `connect_timeout` of that, ends the session with `reason`. */
static void wait_or_end(struct session *session, enum close_reason reason)
{
    struct dial *dial = &session->setup->dial;

    if (!dial->give_up_at)
        dial->give_up_at = session->loop->now + dial->pool->connect_timeout;
    if (session->loop->now < dial->give_up_at)
        attempt_after(session, WAIT_STEP_MS);
    else
        session_end(session, reason);
}

static void report_failure(struct session *session, int error)
{
    const struct pool *pool = session->setup->dial.pool;

    if (log_limit_allows(&pool->upstream->failure_log))
        log_warn("cannot connect to backend %s of pool %s: %s", session->slots.backend->name,
                 pool->name, strerror(-error));
    faults_note_failed_connect(session, error);
}

static void try_next_backend(struct session *session)
{
    struct request *request = &session->setup->dial.request;
    uintptr_t identity = (uintptr_t)session->slots.backend;

    session_drop_backend(session);
    request->is_retry = true;
    if (bytes_append(&request->tried, &identity, sizeof(identity)) < 0)
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    else
        attempt_after(session, 0);
}

static void attempt_after_port_search(struct session *session)
{
    struct session_loop *loop = session->loop;
    struct dial *dial = &session->setup->dial;
    int64_t pause = (clock_nanoseconds() - dial->began_ns) * PORT_SEARCH_FRACTION / 1000000;

    loop->next_port_search =
        MAX(loop->next_port_search, loop->now) + CLAMP(pause, 1, LONGEST_PORT_PAUSE_MS);
    session->slots.backend->sources_without_ports |= dial->source_bit;
    loop->without_ports = session->slots.backend->address;
    if (log_limit_allows(&dial->pool->upstream->failure_log))
        log_warn("cannot connect to backend %s of pool %s: no local port is free, or this host "
                 "lacks its source address",
                 session->slots.backend->name, dial->pool->name);
    session_drop_backend(session);
    attempt_after(session, 0);
}

static void handle_shortage(struct session *session, int error)
{
    if (error == -EADDRNOTAVAIL) {
        attempt_after_port_search(session);
        return;
    }
    loop_back_off(session->loop, "open a socket to a backend", error);
    session_drop_backend(session);
    wait_or_end(session, CLOSE_OUT_OF_RESOURCES);
}

/* Until the health check notices a crash, trying again is this session's way of waiting in the
 * queue. */
static bool awaits_failover(const struct session *session)
{
    const struct dial *dial = &session->setup->dial;

    return dial->pool->fails_over && dial->routed->retries > 0 &&
           session->loop->now < session->state.opened_at + dial->routed->queue_timeout;
}

/* Counts a failed connect, and retries or ends the session. The engine must have let go of the
 * attempt's socket. */
static void handle_failure(struct session *session, int error)
{
    struct dial *dial = &session->setup->dial;

    report_failure(session, error);
    if (dial->retries_left == 0 && !awaits_failover(session)) {
        session_end(session, error == -ETIMEDOUT ? CLOSE_CONNECT_TIMEOUT
                             : error == -EPROTO  ? CLOSE_BACKEND_TLS_FAILED
                                                 : CLOSE_CONNECT_FAILED);
        return;
    }
    dial->retries_left -= dial->retries_left > 0;
    stats_add_retry(session);
    dial->has_failed = true;
    dial->give_up_at = 0;
    try_next_backend(session);
}

/* Every backend has been tried: starts another round after a pause, or ends the session. If none
 * failed, they were all passed over, for lack of ports or of a source address of their family. */
static void handle_all_tried(struct session *session)
{
    struct dial *dial = &session->setup->dial;
    bool lacks_ports = dial->lacks_ports;

    dial->lacks_ports = false;
    if (!dial->has_failed && lacks_ports) {
        bytes_clear(&dial->request.tried);
        wait_or_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    if (!dial->has_failed) {
        if (log_limit_allows(&dial->routed->upstream->failure_log))
            log_warn("pool %s has no backend left of the family of its source address",
                     dial->routed->name);
        session_end(session, CLOSE_NO_BACKEND);
        return;
    }
    dial->has_failed = false;
    bytes_clear(&dial->request.tried);
    attempt_after(session, pauses[awaits_failover(session) ? 0 : dial->pauses]);
    dial->pauses = MIN(dial->pauses + 1, (int)ARRAY_SIZE(pauses) - 1);
}

/* A client that we have answered in the backend's place has already begun its handshake. */
bool dial_asks_for_tls(const struct session *session)
{
    const struct setup *setup = session->setup;
    const struct pool *pool = setup->dial.pool;

    return setup->passes_tls && !pool->tls ? pool->starttls || setup->postgres == POSTGRES_AGREED
                                           : pool->starttls && pool->tls;
}

static bool must_secure(const struct session *session)
{
    return session->setup->dial.pool->tls || dial_asks_for_tls(session);
}

static bool has_first_bytes(const struct session *session)
{
    const struct leg *client = &session->legs[CLIENT];

    return client->flow.held.length > 0 || transport_has_input(client) ||
           session->setup->dial.pool->send_proxy != SEND_PROXY_OFF ||
           socket_input_length(client->socket.fd) > 0;
}

/* The backend's address. A port of * is the one that the client connected to, as the kernel has it:
 * a PROXY header must not choose where we connect. */
static union address address_to_dial(const struct session *session)
{
    union address address = session->slots.backend->address;

    if (address_lacks_port(&address))
        address_set_port(&address, session->setup->original_destination.port
                                       ?: socket_local(leg_outer_fd(&session->legs[CLIENT])).port);
    return address;
}

static int start_connect(struct session *session, const struct peer *source)
{
    union address target = address_to_dial(session);
    const union address *address = &target;
    int fd = socket_open(address);

    if (fd < 0)
        return fd;
    session->legs[BACKEND].socket = (struct io_socket){.handlers = dialling_phase.on_io, .fd = fd};
    session->legs[BACKEND].state.is_unix = address->any.sa_family == AF_UNIX;
    arming_prepare_dial(session);
    credit_prepare_dial(session);
    int error = socket_configure(fd, address->any.sa_family);
    if (!error && source)
        error = socket_bind_source(fd, source, session->setup->dial.pool->from_client);
    session->setup->dial.holds_ack =
        !session->legs[BACKEND].state.is_unix && !must_secure(session) && has_first_bytes(session);
    if (session->setup->dial.holds_ack)
        socket_hold_ack(fd, true);
    return error ? error : socket_connect(fd, address);
}

/* Picks the local address to connect from. False if the pool wants a source, and has none of the
 * backend's family. It never falls back to another address: the backend may go by it. */
static bool choose_source(struct session *session, const struct peer **source)
{
    const struct pool *pool = session->setup->dial.pool;
    struct backend *backend = session->slots.backend;
    enum peer_kind kind = peer_from_address(&backend->address).kind;

    *source = NULL;
    if ((!pool->from_client && pool->source_count == 0) || kind == PEER_UNIX)
        return true;
    *source = pool->from_client ? session_client(session) : pool_next_source(pool, backend);
    return *source && (*source)->kind == kind;
}

static uint64_t source_bit_of(const struct pool *pool, const struct peer *source)
{
    uint64_t number = 0;

    if (source)
        number = pool->from_client ? XXH3_64bits(source->ip, peer_ip_size(source->kind))
                                   : (uint64_t)(source - pool->sources);
    return UINT64_C(1) << number % 64;
}

/* Ports are counted for each pair of source and destination, so another source, or else another
 * backend, may well have some. */
static bool choose_source_with_ports(struct session *session, const struct peer **source)
{
    struct dial *dial = &session->setup->dial;
    struct backend *backend = session->slots.backend;
    bool may_search = session->loop->now >= session->loop->next_port_search;

    /* An intercepted connection has a backend of its own, which has no history. */
    if (dial->destination && !may_search &&
        address_equal(&backend->address, &session->loop->without_ports))
        backend->sources_without_ports = UINT64_MAX;
    for (size_t left = MAX(dial->pool->source_count, 1); left > 0; left--) {
        if (!choose_source(session, source))
            return false;
        dial->source_bit = source_bit_of(dial->pool, *source);
        if (may_search || !(backend->sources_without_ports & dial->source_bit))
            return true;
    }
    dial->lacks_ports = true;
    return false;
}

static void connect_to(struct session *session, const struct pick *pick)
{
    struct dial *dial = &session->setup->dial;
    const struct peer *source;

    dial->pool = pick->pool;
    session->slots.backend = pick->slot.backend;
    session->slots.backend_cuts = pick->slot.cuts;
    if (!choose_source_with_ports(session, &source)) {
        try_next_backend(session);
        return;
    }
    dial->began_ns = clock_nanoseconds();
    int error = start_connect(session, source);
    if (!error && session->slots.backend->sources_without_ports & dial->source_bit)
        session->slots.backend->sources_without_ports &= ~dial->source_bit;
    if (socket_error_is_shortage(error)) {
        handle_shortage(session, error);
    } else if (error == -EAGAIN) { /* a Unix socket's queue is full, where TCP would keep trying */
        session_drop_backend(session);
        wait_or_end(session, CLOSE_CONNECT_TIMEOUT);
    } else if (error) {
        handle_failure(session, error);
    } else {
        io_request(session->loop->io, &session->legs[BACKEND].socket, IO_WRITABLE);
        attempt_after(session, dial->pool->connect_timeout);
    }
}

static struct pick pick_destination(struct dial *dial)
{
    if (dial->request.tried.length > 0)
        return (struct pick){.outcome = PICK_ALL_TRIED};
    backend_add_session(dial->destination);
    return (struct pick){PICK_DONE, dial->routed, {.backend = dial->destination}};
}

static void join_queue(struct session *session, const struct pool *pool)
{
    session->setup->dial.pick = (struct pick){PICK_WAIT, pool, {0}};
    session_enter(session, PHASE_QUEUED);
}

static void attempt(struct session *session)
{
    struct dial *dial = &session->setup->dial;

    if (session->loop->is_quiesced) { /* the next process will choose */
        attempt_after(session, WAIT_STEP_MS);
        return;
    }
    if (session_restart_if_stale(session))
        return;
    struct pick pick =
        dial->destination ? pick_destination(dial) : pool_pick(dial->routed, &dial->request, NULL);

    if (pick.outcome == PICK_DONE)
        connect_to(session, &pick);
    else if (pick.outcome == PICK_WAIT)
        join_queue(session, pick.pool);
    else if (pick.outcome == PICK_ALL_TRIED)
        handle_all_tried(session);
    else
        session_end(session, CLOSE_NO_BACKEND);
}

/* Cancels the connect in progress; on_stopped() goes on. `error` is 0 if the backend is not at
 * fault. */
static void abandon_attempt(struct session *session, int error)
{
    session->setup->dial.error = error;
    timers_cancel(&session->loop->timers, &session->timer);
    io_stop(session->loop->io, &session->legs[BACKEND].socket);
}

static void on_stopped(struct session *session)
{
    if (session->setup->dial.error) {
        handle_failure(session, session->setup->dial.error);
        return;
    }
    session_drop_backend(session);
    attempt(session);
}

/* The pending error may be a passing one, from an ICMP message. */
static bool has_client_reset(const struct session *session)
{
    int error = socket_take_error(session->legs[CLIENT].socket.fd);

    return socket_error_is_reset(error) || error == -ETIMEDOUT || error == -ECONNABORTED;
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    int64_t left = session->setup->dial.due - session->loop->now;

    if (has_client_reset(session))
        session_end(session, CLOSE_CLIENT_RESET);
    else if (left > 0)
        attempt_after(session, left);
    else if (session->slots.backend)
        abandon_attempt(session, -ETIMEDOUT);
    else
        attempt(session);
}

/* What preread has read is still as the client sent it. */
static bool encode_first_bytes(struct session *session)
{
    struct bytes *held = &session->legs[CLIENT].flow.held;

    if (!session->legs[BACKEND].codec || held->length == 0)
        return true;
    struct tls_input wire =
        transport_encode(&session->legs[BACKEND], bytes_front(held), held->length);
    bytes_clear(held);
    if (wire.length > 0 && bytes_append(held, wire.data, wire.length) == 0)
        return true;
    session_end(session, CLOSE_OUT_OF_RESOURCES);
    return false;
}

void dial_finish(struct session *session, int error)
{
    struct leg *leg = &session->legs[BACKEND];
    bool is_secured = session->phase == PHASE_SECURING;
    bool holds_ack = session->setup->dial.holds_ack;

    if (session_is_cut(session)) {
        dial_again(session);
        return;
    }
    stats_add_connect(session, (clock_nanoseconds() - session->setup->dial.began_ns) / 1000);
    if (session->slots.backend->failures_in_a_row > 0)
        session->slots.backend->failures_in_a_row = 0;
    if (is_secured ? !encode_first_bytes(session)
                   : !send_proxy_header(session, &session->legs[CLIENT].flow.held))
        return;
    credit_finish_dial(session);
    arming_start(session, is_secured || session->legs[CLIENT].codec || session->setup->postgres);
    session_leave_setup(session);
    session->state.last_progress = session->loop->now;
    session->legs[CLIENT].has_early_input = holds_ack || is_secured;
    if (error)
        relay_break(leg, error);
    if (session->phase != PHASE_CLOSING)
        session_enter(session, PHASE_RELAYING);
    if (holds_ack)
        socket_hold_ack(leg->socket.fd, false);
}

static void on_connect_done(struct io_socket *socket, bool may_have_failed)
{
    struct session *session = session_of(socket);
    union address address = address_to_dial(session);
    int error = socket_finish_connect(socket->fd, &address, may_have_failed);

    if (error == -EINPROGRESS) {
        io_request(session->loop->io, socket, IO_WRITABLE);
        return;
    }
    /* A backend that reset before we looked was reached all the same, and may have spoken. */
    if (error && !socket_error_is_reset(error))
        abandon_attempt(session, error);
    else if (must_secure(session))
        session_enter(session, PHASE_SECURING);
    else
        dial_finish(session, error);
}

/* Computes the keys that hashing balancers use. A Unix client has no address to keep it on one
 * backend, so its session id stands in. */
static void make_keys(struct session *session, struct request *request)
{
    const struct peer *client = session_client(session);
    char name[SERVER_NAME_SIZE];

    request->key = client->kind == PEER_UNIX
                       ? XXH3_64bits(session->state.id, sizeof(session->state.id))
                       : XXH3_64bits(client->ip, peer_ip_size(client->kind));
    request->name_key = request->key;
    if (!session->server_name)
        return;
    memcpy(name, session->server_name, strlen(session->server_name) + 1);
    host_name_normalise(name);
    request->name_key = XXH3_64bits(name, strlen(name));
}

/* From the queue, a session comes with a slot, unless its backend was cut on the way. From
 * PHASE_SECURING, it comes with a connection to give up. */
static void enter(struct session *session)
{
    struct dial *dial = &session->setup->dial;
    struct pick pick = dial->pick;

    if (session->legs[BACKEND].socket.fd >= 0) {
        abandon_attempt(session, dial->error);
        return;
    }
    if (!dial->has_begun) {
        if (dial->routed->needs_client)
            make_keys(session, &dial->request);
        dial->retries_left = (int)MAX(dial->routed->retries - session->state.retries, 0);
        dial->has_begun = true;
    }
    if (pick.slot.backend && pick.slot.cuts == pick.slot.backend->cuts) {
        connect_to(session, &pick);
        return;
    }
    if (pick.slot.backend)
        backend_remove_session(pick.slot.backend);
    attempt(session);
}

void dial_again(struct session *session)
{
    if (session->legs[BACKEND].socket.stopping)
        return;
    session->setup->dial.error = 0;
    session_enter(session, PHASE_DIALLING);
}

/* Preread's wait for more bytes may still be pending. The relay will ask again. */
static void ignore_input(struct io_socket *socket)
{
    (void)socket;
}

static const struct io_handlers handlers = {
    .readable = ignore_input, .writable = on_connect_done, .stopped = session_on_stopped};

const struct phase dialling_phase = {
    .enter = enter, .on_io = &handlers, .on_deadline = on_timer, .on_stop = on_stopped};
