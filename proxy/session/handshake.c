/*
 * PHASE_HANDSHAKE: the TLS handshake with a client, whose ClientHello preread has read.
 * PHASE_SECURING: that with a backend that has just connected, after what goes before it in clear.
 *
 * A step may take a millisecond, so none runs from an event. Sessions queue for a step, and each
 * turn of the loop takes only a few. Handshakes that have begun go first, so that under a flood the
 * work that has been done is not lost.
 *
 * Neither phase decodes anything. What comes behind a handshake waits in the codec for the relay.
 */
#include "session/handshake.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "net/socket.h"
#include "proto/postgres_start.h"
#include "session/bridge.h"
#include "session/dial.h"
#include "session/preread.h"
#include "session/send_proxy.h"
#include "session/setup.h"

#define TURN_NS 400000
#define READ_SIZE ((size_t)16 * KIB)
#define LEAST_ANSWER_MS 1000 /* for a client, however long its ClientHello has waited for us */

enum { BEGUN, NOT_BEGUN }; /* the loop's queues */

static struct leg *leg_of(struct session *session)
{
    return &session->legs[session->phase == PHASE_HANDSHAKE ? CLIENT : BACKEND];
}

static void join_queue(struct session *session)
{
    struct handshake *handshake = &session->setup->handshake;
    const struct leg *leg = leg_of(session);

    if (handshake->queue)
        return;
    handshake->queue =
        &session->loop->handshakes[leg->codec && leg->codec->context ? NOT_BEGUN : BEGUN];
    TAILQ_INSERT_TAIL(handshake->queue, session->setup, handshake.link);
}

static void leave_queue(struct session *session)
{
    struct handshake *handshake = &session->setup->handshake;

    if (handshake->queue)
        TAILQ_REMOVE(handshake->queue, session->setup, handshake.link);
    handshake->queue = NULL;
}

/* Gives the attempt up; the dial counts it against the backend, and tries another. */
static void fail_backend(struct session *session, int error, const char *cause)
{
    if (cause)
        transport_log_tls(&session->legs[BACKEND], cause);
    session->setup->dial.error = error;
    session_enter(session, PHASE_DIALLING);
}

/* After a read or a write that gave `result`. */
static void fail_io(struct session *session, ssize_t result)
{
    struct leg *leg = leg_of(session);
    const char *cause = result == 0 || socket_error_is_reset((int)result)
                            ? "it has closed the connection in the handshake"
                            : strerror((int)-result);

    if (socket_error_is_shortage((int)result)) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    } else if (leg_side(leg) == BACKEND) {
        fail_backend(session, -EPROTO, cause);
    } else {
        if (leg->transport == TRANSPORT_TLS) /* or else the old process has said why */
            transport_log_tls(leg, cause);
        session_end(session, CLOSE_TLS_FAILED);
    }
}

static void fail_tls(struct session *session)
{
    struct leg *leg = leg_of(session);
    const struct bytes *alert = &session->setup->handshake.output;
    enum close_reason reason = leg->codec->tls ? transport_report_tls(leg) : CLOSE_TLS_FAILED;

    if (alert->length > 0 &&
        socket_write(leg->socket.fd, bytes_front(alert), alert->length) == alert->length)
        leg->codec->ending = -EPROTO;
    if (leg_side(leg) == BACKEND)
        fail_backend(session, -EPROTO, NULL);
    else
        session_end(session, reason);
}

static void await(struct leg *leg, enum io_request request)
{
    if ((request == IO_WRITABLE ? leg->socket.output : leg->socket.input) == IO_IDLE)
        io_request(leg->session->loop->io, &leg->socket, request);
}

/* Each function from here to take_step() returns false if the step must stop there: to wait, or
 * because the session has left its phase. */

static bool send_output(struct session *session)
{
    struct bytes *output = &session->setup->handshake.output;
    struct leg *leg = leg_of(session);

    if (output->length == 0)
        return true;
    ssize_t result = socket_write(leg->socket.fd, bytes_front(output), output->length);
    if (result < 0 && result != -EAGAIN) {
        fail_io(session, result);
        return false;
    }
    bytes_consume(output, (size_t)MAX(result, 0));
    if (session->phase == PHASE_HANDSHAKE)
        preread_note_answer(session);
    if (output->length > 0)
        await(leg, IO_WRITABLE);
    return output->length == 0;
}

static bool receive(struct session *session, struct tls_input *input)
{
    struct leg *leg = leg_of(session);
    ssize_t result = socket_read(leg->socket.fd, session->loop->scratch, READ_SIZE);

    *input = (struct tls_input){session->loop->scratch, (size_t)MAX(result, 0)};
    if (result == -EAGAIN)
        await(leg, IO_READABLE);
    else if (result <= 0)
        fail_io(session, result);
    return result > 0;
}

/* Bytes behind the answer would pass for ones that had come through TLS. */
static bool receive_consent(struct session *session)
{
    struct tls_input answer;

    if (!receive(session, &answer))
        return false;
    session->setup->handshake.awaits_consent = false;
    if (answer.length == 1 && *answer.data == 'S')
        return true;
    fail_backend(session, -EPROTO,
                 answer.length == 1 && *answer.data == 'N'
                     ? "it does not offer TLS; set ssl = on in PostgreSQL"
                     : "it does not answer a request for TLS as PostgreSQL does");
    return false;
}

static bool open_stream(struct session *session)
{
    struct leg *leg = leg_of(session);
    struct codec *codec = leg->codec;
    const struct backend *backend = session->slots.backend;
    char address[ADDRESS_TEXT_SIZE];
    char host[HOST_SIZE];

    if (leg_side(leg) == CLIENT) {
        int64_t least = MIN(session->slots.listener->preread_timeout, LEAST_ANSWER_MS);

        codec->tls = tls_stream_accept(codec->context, session->server_name ?: "",
                                       session->setup->handshake.protocol);
        if (session->timer.deadline < session->loop->now + least)
            timers_set(&session->loop->timers, &session->timer, session->loop->now + least);
    } else {
        host_strip(address_format(&backend->address, address), host, sizeof(host));
        codec->tls = tls_stream_connect(session->setup->dial.pool->tls, backend->host ?: host,
                                        XXH3_64bits(address, strlen(address)),
                                        session_tls_fact(session, TLS_FACT_PROTOCOL));
    }
    tls_context_release(codec->context);
    codec->context = NULL;
    if (!codec->tls)
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    return codec->tls;
}

static bool advance_handshake(struct session *session)
{
    struct leg *leg = leg_of(session);
    struct codec *codec = leg->codec;
    struct bytes *waiting = &codec->undecoded;
    struct tls_input input = {waiting->length > 0 ? bytes_front(waiting) : NULL, waiting->length};
    bool is_first = leg->transport == TRANSPORT_TLS && !codec->tls;

    if (is_first ? !open_stream(session) : input.length == 0 && !receive(session, &input))
        return false;
    enum tls_result result =
        transport_of(leg)->handshake(leg, &input, &session->setup->handshake.output);
    if (result == TLS_IS_BROKEN) {
        fail_tls(session);
        return false;
    }
    session->setup->handshake.is_over = result == TLS_IS_DONE;
    if (waiting->length > 0)
        bytes_consume(waiting, waiting->length - input.length);
    else if (input.length > 0 && bytes_append(waiting, input.data, input.length) < 0)
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    return session->phase != PHASE_CLOSING;
}

static void finish(struct session *session)
{
    session->setup->handshake.is_over = false;
    if (leg_of(session)->codec)
        leg_of(session)->codec->is_ready = true;
    if (session->phase == PHASE_SECURING) {
        dial_finish(session, 0);
    } else if (!session_is_bridge(session)) {
        setup_route_secured(session);
    } else if (bridge_send_facts(session)) {
        session_leave_setup(session);
        session_enter(session, PHASE_RELAYING);
    } else {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    }
}

static void take_step(struct session *session)
{
    const struct leg *leg = leg_of(session);

    if (!send_output(session) ||
        (session->setup->handshake.awaits_consent && !receive_consent(session)))
        return;
    if (leg->codec && !session->setup->handshake.is_over &&
        !(advance_handshake(session) && send_output(session)))
        return;
    if (!leg->codec || session->setup->handshake.is_over)
        finish(session);
    else if (transport_has_input(leg))
        join_queue(session);
    else
        await(leg_of(session), IO_READABLE);
}

void handshakes_run(struct session_loop *loop)
{
    int64_t end = clock_nanoseconds() + TURN_NS;

    do {
        struct setup *next =
            TAILQ_FIRST(&loop->handshakes[BEGUN]) ?: TAILQ_FIRST(&loop->handshakes[NOT_BEGUN]);

        leave_queue(next->session);
        take_step(next->session);
    } while (handshakes_are_due(loop) && clock_nanoseconds() < end);
}

/* While the backend's handshake runs, preread's wait for the client's bytes may be pending. */
static void on_readable(struct io_socket *socket)
{
    if (socket == &leg_of(session_of(socket))->socket)
        join_queue(session_of(socket));
}

static void on_writable(struct io_socket *socket, bool may_have_failed)
{
    (void)may_have_failed;
    join_queue(session_of(socket));
}

static const struct io_handlers handlers = {.readable = on_readable, .writable = on_writable};

static void enter_with_client(struct session *session)
{
    join_queue(session);
    preread_join(session, session->legs[CLIENT].codec->undecoded.length);
}

static void leave_with_client(struct session *session)
{
    leave_queue(session);
    preread_leave(session);
}

static void on_client_timeout(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);

    transport_log_tls(&session->legs[CLIENT], "the handshake has not ended within preread_timeout");
    session_end(session, CLOSE_PREREAD_TIMEOUT);
}

const struct phase handshake_phase = {.enter = enter_with_client,
                                      .on_io = &handlers,
                                      .on_deadline = on_client_timeout,
                                      .leave = leave_with_client};

static void enter_with_backend(struct session *session)
{
    struct handshake *handshake = &session->setup->handshake;
    const struct pool *pool = session->setup->dial.pool;

    handshake->awaits_consent = dial_asks_for_tls(session);
    if (!send_proxy_header(session, &handshake->output))
        return;
    if ((pool->tls && !transport_open(&session->legs[BACKEND], TRANSPORT_TLS)) ||
        (handshake->awaits_consent &&
         bytes_append(&handshake->output, POSTGRES_TLS_REQUEST, POSTGRES_REQUEST_SIZE) < 0)) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    timers_set(&session->loop->timers, &session->timer, session->loop->now + pool->connect_timeout);
    join_queue(session);
}

static void leave_with_backend(struct session *session)
{
    leave_queue(session);
    bytes_clear(&session->setup->handshake.output);
    session->setup->handshake.awaits_consent = session->setup->handshake.is_over = false;
}

static void on_backend_timeout(struct timer *timer)
{
    fail_backend(CONTAINER_OF(timer, struct session, timer), -ETIMEDOUT,
                 "the handshake has not ended within connect_timeout; does that port speak TLS?");
}

const struct phase securing_phase = {.enter = enter_with_backend,
                                     .on_io = &handlers,
                                     .on_deadline = on_backend_timeout,
                                     .leave = leave_with_backend};
