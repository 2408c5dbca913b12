/* The table of transports, what those with a codec share, and the plain one: a TCP or Unix stream
 * socket as it is. */
#include "session/transport.h"

#include <errno.h>
#include <stdlib.h>

#include "base/memory_budget.h"
#include "host/sizing.h"
#include "net/socket.h"

static void plain_shut_down(struct leg *leg)
{
    socket_send_fin(leg->socket.fd);
}

/* A write can take a TCP socket's error, after which a read shows a clean end, so then the kernel
 * is asked whether a FIN came. On a Unix socket a write gives EPIPE, and leaves the error. */
static int plain_judge_end(const struct leg *leg, int result, bool write_may_have_failed)
{
    if (result < 0)
        return result;
    bool is_whole = leg->state.is_unix
                        ? !leg->state.was_reset
                        : !write_may_have_failed || socket_received_fin(leg->socket.fd);
    return is_whole ? 0 : -ECONNRESET;
}

static void plain_close(struct leg *leg, bool is_whole, bool is_shared)
{
    if (is_shared)
        socket_end_for_all(leg->socket.fd, is_whole);
    socket_close(leg->socket.fd, is_whole);
}

const struct transport plain_transport = {
    .shut_down = plain_shut_down, .judge_end = plain_judge_end, .close = plain_close};

const struct transport *const transports[TRANSPORT_COUNT] = {
    [TRANSPORT_PLAIN] = &plain_transport,
    [TRANSPORT_TLS] = &tls_transport,
    [TRANSPORT_BRIDGE] = &bridge_transport,
};

bool transport_open(struct leg *leg, enum transport_kind kind)
{
    if (!(leg->codec = malloc(sizeof(*leg->codec))))
        return false;
    *leg->codec = (struct codec){.outer_fd = -1};
    leg->transport = (uint8_t)kind;
    if (kind == TRANSPORT_TLS)
        memory_budget_charge(TLS_LEG_MEMORY);
    return true;
}

/* Bytes that come while others wait only join them, so that those are decoded by the flow's own
 * turn, which therefore never finds them gone. */
struct tls_input transport_decode(struct leg *leg, const char *wire, size_t length, size_t limit)
{
    struct codec *codec = leg->codec;
    struct bytes *waiting = &codec->undecoded;
    char *stream = leg->session->loop->scratch + SCRATCH_HALF;
    size_t offered = length > 0 ? length : MIN(waiting->length, limit);
    struct tls_input input = {length > 0 ? wire : bytes_front(waiting), offered};
    size_t decoded = 0;

    if (!codec->ending && (length == 0 || waiting->length == 0))
        decoded = transport_of(leg)->decode(leg, &input, stream);
    if (codec->ending)
        bytes_clear(waiting);
    else if (length == 0)
        bytes_consume(waiting, offered - input.length);
    else if (input.length > 0)
        codec->ending = bytes_append(waiting, input.data, input.length);
    return (struct tls_input){stream, decoded};
}

struct tls_input transport_encode(struct leg *leg, const char *stream, size_t length)
{
    char *wire = leg->session->loop->scratch + (leg_other(leg)->codec ? 0 : SCRATCH_HALF);
    ssize_t result = transport_of(leg)->encode(leg, stream, length, wire);

    return result < 0 ? (struct tls_input){0} : (struct tls_input){wire, (size_t)result};
}
