/*
 * A Unix socket has no reset, so the stream goes in frames: a length in 4 bytes, big-endian, and
 * that many bytes. An empty frame ends a whole stream, and a close without one is a cut, also when
 * a process dies. If the handshake was not over at the takeover, its facts are the first frame.
 *
 * The new process has a copy of the TLS connection's socket. It resets that to cut the session, so
 * nothing that is still in the bridge is delivered afterwards.
 */
#include "session/bridge.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "net/socket.h"

#define HEADER_SIZE sizeof(uint32_t)

/* Takes the next bytes of a frame, which are none while its header is being read. */
static struct tls_input take_piece(struct codec *codec, struct tls_input *input)
{
    for (; codec->header_length < HEADER_SIZE && input->length > 0; input->length--) {
        codec->frame_left = codec->frame_left << 8 | (uint8_t)*input->data++;
        if (++codec->header_length == HEADER_SIZE && codec->frame_left == 0)
            codec->ending = STREAM_ENDED;
    }
    struct tls_input piece = {input->data, MIN(codec->frame_left, input->length)};

    input->data += piece.length;
    input->length -= piece.length;
    codec->frame_left -= (uint32_t)piece.length;
    if (piece.length > 0 && codec->frame_left == 0)
        codec->header_length = 0;
    return piece;
}

static enum tls_result receive_facts(struct leg *leg, struct tls_input *input, struct bytes *output)
{
    struct codec *codec = leg->codec;
    struct tls_input piece = take_piece(codec, input);

    (void)output;
    if (codec->ending ||
        (piece.length > 0 && bytes_append(&codec->facts, piece.data, piece.length) < 0))
        return TLS_IS_BROKEN;
    return piece.length > 0 && codec->frame_left == 0 ? TLS_IS_DONE : TLS_GOES_ON;
}

static size_t decode(struct leg *leg, struct tls_input *input, char *stream)
{
    char *end = stream;

    while (input->length > 0 && !leg->codec->ending) {
        struct tls_input piece = take_piece(leg->codec, input);

        end = mempcpy(end, piece.data, piece.length);
    }
    return (size_t)(end - stream);
}

static ssize_t encode(struct leg *leg, const char *stream, size_t length, char *wire)
{
    (void)leg;
    memcpy(wire, &(uint32_t){htonl((uint32_t)length)}, HEADER_SIZE);
    if (length > 0)
        memcpy(wire + HEADER_SIZE, stream, length);
    return (ssize_t)(HEADER_SIZE + length);
}

/* With both directions shut down, the socket would look closed. */
static void stay_open(struct leg *leg)
{
    (void)leg;
}

static int judge_end(const struct leg *leg, int result, bool write_may_have_failed)
{
    (void)result, (void)write_may_have_failed;
    return leg->codec->ending ? MIN(leg->codec->ending, 0) : -ECONNRESET;
}

/* After a peer's reset, the old process first delivers what came before it. */
static void close_bridge(struct leg *leg, bool is_whole, bool is_shared)
{
    const char *ended_by = close_reasons[leg->session->state.reason].ended_by;

    (void)is_whole, (void)is_shared;
    if (leg->codec->outer_fd >= 0 && strcmp(ended_by, "proxy") == 0)
        socket_end_for_all(leg->codec->outer_fd, false);
    plain_transport.close(leg, false, true);
}

const struct transport bridge_transport = {receive_facts, decode,    encode,
                                           stay_open,     judge_end, close_bridge};

bool bridge_is_closed(const struct leg *leg)
{
    struct pollfd bridge = {.fd = leg->socket.fd};

    return poll(&bridge, 1, 0) > 0 && bridge.revents & POLLHUP;
}

bool bridge_send_facts(struct session *session)
{
    struct leg *client = &session->legs[CLIENT];
    struct tls_input frame = transport_encode(leg_other(client), bytes_front(&client->codec->facts),
                                              client->codec->facts.length);

    return bytes_append(&client->flow.held, frame.data, frame.length) == 0;
}
