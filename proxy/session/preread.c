/*
 * PHASE_PREREAD: reads what setup needs to admit and route a session, which is a PROXY header, a
 * TLS ClientHello, or both. With `starttls`, PostgreSQL's request for TLS comes between the two.
 *
 * The bytes gather in the client flow's `held`, which the relay sends first, so the backend gets
 * them unchanged. Only a PROXY header and that request are taken out.
 *
 * A client that stalls here has cost itself almost nothing, so such sessions are the ones to go
 * when slots or memory run out.
 */
#include "session/preread.h"

#include <errno.h>

#include "net/socket.h"
#include "proto/postgres_start.h"
#include "proto/proxy_header.h"
#include "session/allowance.h"
#include "session/credit.h"
#include "session/setup.h"
#include "session/transport.h"

#define USUAL_READ ((size_t)16 * KIB)
#define STALLED_AFTER_MS 250
#define LONGEST_ROUND_TRIP_MS 375 /* that a handshake is given credit for */
#define UNIX_STALLED_AFTER_MS 25
#define ROOM_CHECK_MS 20 /* nothing tells a worker that another one has taken the last slot */

static struct bytes *first_bytes(struct session *session)
{
    return &session->legs[CLIENT].flow.held;
}

void preread_leave(struct session *session)
{
    struct session_loop *loop = session->loop;

    TAILQ_REMOVE(&loop->prereading, session->setup, preread.link);
    loop->preread_count--;
    loop->preread_bytes -= session->setup->preread.charged;
}

static bool is_full(const struct session_loop *loop)
{
    return loop->shared->sessions >= loop->shared->max_connections ||
           !allowance_admits(1, USUAL_FIRST_WINDOW + 2 * TLS_HANDSHAKE_MEMORY);
}

/* Silence in the accept queue counts, or a long queue of silent clients would take minutes to
 * clear. A Unix socket does not tell that, but has no network to wait for either. */
static bool is_stalled(const struct setup *setup)
{
    const struct session *session = setup->session;
    int64_t age = session->loop->now - setup->preread.began;

    if (session->phase == PHASE_HANDSHAKE) {
        int round_trip = socket_traits(leg_outer_fd(&session->legs[CLIENT])).round_trip_us;

        return !setup->handshake.queue &&
               age >= STALLED_AFTER_MS + 2 * MIN(round_trip / 1000, LONGEST_ROUND_TRIP_MS);
    }
    if (session->state.family == AF_UNIX)
        return age >= UNIX_STALLED_AFTER_MS;
    if (!setup->postgres)
        age = MAX(age, socket_inspect(session->legs[CLIENT].socket.fd).since_heard);
    return age >= STALLED_AFTER_MS;
}

/* Up to half of the sessions in preread go at once, which leaves slots for other workers too. */
void preread_make_room(struct timer *timer)
{
    struct session_loop *loop = CONTAINER_OF(timer, struct session_loop, make_room);
    bool crowded = is_full(loop) && loop->now < loop->shared->crowded_until;
    size_t kept = crowded ? loop->preread_count / 2 : SIZE_MAX;

    while (loop->preread_count > kept && is_stalled(TAILQ_FIRST(&loop->prereading)))
        session_end(TAILQ_FIRST(&loop->prereading)->session, CLOSE_PREREAD_EVICTED);
    if (loop->preread_count > 0)
        timers_set(&loop->timers, timer, loop->now + ROOM_CHECK_MS);
}

void preread_note_answer(struct session *session)
{
    struct session_loop *loop = session->loop;

    session->setup->preread.began = loop->now;
    TAILQ_REMOVE(&loop->prereading, session->setup, preread.link);
    TAILQ_INSERT_TAIL(&loop->prereading, session->setup, preread.link);
}

/* Counts bytes against the loop's preread budget, and evicts the oldest sessions while it is
 * exceeded. That may end this session. */
static void charge(struct session *session, size_t length)
{
    struct session_loop *loop = session->loop;

    session->setup->preread.charged += length;
    loop->preread_bytes += length;
    credit_count_first_bytes(session);
    while (loop->preread_bytes > loop->shared->preread_budget)
        session_end(TAILQ_FIRST(&loop->prereading)->session, CLOSE_PREREAD_EVICTED);
}

static enum close_reason reason_for_end(struct session *session, ssize_t result)
{
    if (first_bytes(session)->length == 0)
        return CLOSE_EMPTY_PROBE;
    if (result < 0)
        return CLOSE_CLIENT_RESET;
    return session->setup->preread.expects_header ? CLOSE_BAD_PROXY_HEADER : CLOSE_BAD_CLIENT_HELLO;
}

static void read_more(struct session *session)
{
    struct bytes *bytes = first_bytes(session);
    char *scratch = session->loop->scratch;
    size_t wanted = MAX(session->setup->preread.needed - bytes->length, USUAL_READ);
    ssize_t result = socket_read(session->legs[CLIENT].socket.fd, scratch, wanted);

    _Static_assert(SCRATCH_SIZE >= CLIENT_HELLO_MAX_FRAMED_SIZE, "no parser needs more");
    if (result > 0 && bytes_append(bytes, scratch, (size_t)result) < 0)
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    else if (result > 0)
        charge(session, (size_t)result);
    else if (result != -EAGAIN)
        session_end(session, reason_for_end(session, result));
}

static void accept_header(struct session *session, const struct proxy_header *header)
{
    struct setup *setup = session->setup;

    if (header->client.kind != PEER_ANY) {
        session->state.client = header->client;
        setup->server = header->server;
    }
    if (header->tlvs.length > 0 &&
        bytes_append(&setup->tlvs, header->tlvs.data, header->tlvs.length) < 0) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    bytes_consume(first_bytes(session), header->length);
    session->header_shift = (int32_t)header->length;
    setup->preread.expects_header = false;
    setup->preread.needed = 1;
    if (setup_admit(session) && !setup->policy->routes.need_hello)
        setup_route(session, NULL, CLOSE_NO_ROUTE);
}

static void examine_header(struct session *session, const uint8_t *data, size_t length)
{
    struct proxy_header header;
    enum parse_result result = proxy_header_parse(data, length, &header);

    if (result == PARSE_NEED_MORE)
        session->setup->preread.needed = header.length;
    else if (result == PARSE_DONE)
        accept_header(session, &header);
    else
        session_end(session, CLOSE_BAD_PROXY_HEADER);
}

static void examine_hello(struct session *session, const uint8_t *data, size_t length)
{
    struct client_hello hello;
    enum parse_result result = client_hello_parse(data, length, &hello);

    if (result == PARSE_NEED_MORE)
        session->setup->preread.needed = hello.needed;
    else if (result == PARSE_INVALID ||
             (result == PARSE_FOREIGN && session->setup->postgres == POSTGRES_AGREED))
        session_end(session, CLOSE_BAD_CLIENT_HELLO);
    else
        setup_route(session, result == PARSE_DONE ? &hello : NULL, CLOSE_NO_ROUTE);
}

/* Bytes that come before our answer are in clear, and would pass for ones that came through TLS. A
 * new socket always takes one byte. */
static void examine_postgres(struct session *session, const uint8_t *data, size_t length)
{
    struct setup *setup = session->setup;
    enum postgres_start start = postgres_start_parse(data, length);
    bool agrees = start == POSTGRES_ASKS_FOR_TLS;

    if (start == POSTGRES_INCOMPLETE) {
        setup->preread.needed = POSTGRES_REQUEST_SIZE;
    } else if (!agrees && start != POSTGRES_ASKS_FOR_GSS) {
        examine_hello(session, data, length);
    } else if (length > POSTGRES_REQUEST_SIZE || (!agrees && setup->postgres)) {
        transport_log_tls(&session->legs[CLIENT],
                          "it has sent more before its request was answered");
        session_end(session, CLOSE_NOT_TLS);
    } else {
        socket_write(session->legs[CLIENT].socket.fd, agrees ? "S" : "N", 1);
        bytes_clear(first_bytes(session));
        setup->postgres = agrees ? POSTGRES_AGREED : POSTGRES_REFUSED_GSS;
        setup->preread.needed = 1;
        preread_note_answer(session);
    }
}

static void examine(struct session *session, const uint8_t *data, size_t length)
{
    const struct setup *setup = session->setup;

    if (setup->preread.expects_header)
        examine_header(session, data, length);
    else if (setup->policy->starttls && setup->postgres != POSTGRES_AGREED)
        examine_postgres(session, data, length);
    else
        examine_hello(session, data, length);
}

static void await_stall(struct session_loop *loop)
{
    timers_hasten(&loop->timers, &loop->make_room, loop->now + (is_full(loop) ? 0 : ROOM_CHECK_MS));
}

static void on_readable(struct io_socket *socket)
{
    struct session *session = session_of(socket);
    struct session_loop *loop = session->loop;
    const struct preread *preread = &session->setup->preread;
    const struct bytes *bytes = first_bytes(session);

    if (bytes->length < preread->needed) /* a resumed session may have them already */
        read_more(session);
    while (session->phase == PHASE_PREREAD && bytes->length >= preread->needed)
        examine(session, (const uint8_t *)bytes_front(bytes), bytes->length);
    if (session->phase != PHASE_PREREAD)
        return;
    io_request(loop->io, socket, IO_READABLE);
    await_stall(loop);
}

/* A silent client may be waiting for its server to speak. Half a ClientHello is not "no name". */
static void on_timeout(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);

    if (!session->setup->preread.expects_header && !session->setup->postgres &&
        first_bytes(session)->length == 0)
        setup_route(session, NULL, CLOSE_PREREAD_TIMEOUT);
    else
        session_end(session, CLOSE_PREREAD_TIMEOUT);
}

static void join(struct session *session)
{
    struct session_loop *loop = session->loop;
    struct preread *preread = &session->setup->preread;

    *preread = (struct preread){preread->expects_header, .needed = 1, .began = loop->now};
    TAILQ_INSERT_TAIL(&loop->prereading, session->setup, preread.link);
    loop->preread_count++;
    timers_set(&loop->timers, &session->timer,
               session->state.opened_at + session->slots.listener->preread_timeout);
}

void preread_join(struct session *session, size_t held)
{
    join(session);
    await_stall(session->loop);
    charge(session, held);
}

static void enter(struct session *session)
{
    join(session);
    on_readable(&session->legs[CLIENT].socket); /* the bytes have often arrived by now */
}

static const struct io_handlers handlers = {.readable = on_readable};

const struct phase preread_phase = {
    .enter = enter, .on_io = &handlers, .on_deadline = on_timeout, .leave = preread_leave};
