/* How the bytes on a leg's socket relate to its stream. The relay reads and writes the socket
 * itself, and has the transport convert. So the relay, the endings and the timeouts exist once, and
 * whatever a flow holds is ready for the socket that it goes to. */
#pragma once

#include "session/session.h"
#include "tls/stream.h"

/* A loop's scratch has two such halves, and a conversion writes to the one it does not read. */
#define SCRATCH_HALF (SCRATCH_SIZE + 2 * TLS_GROWTH)

/* The operations of one transport. None blocks. The plain one has only the last three. */
struct transport {
    /* Advances the handshake, and appends what the peer must be sent. */
    enum tls_result (*handshake)(struct leg *leg, struct tls_input *input, struct bytes *output);
    /* Writes the stream's bytes, returns how many, and may set `ending`. It may leave input. */
    size_t (*decode)(struct leg *leg, struct tls_input *input, char *stream);
    /* Writes what the socket must be sent for those bytes, or with none for the end of a whole
     * stream. Returns how many bytes that makes, or -1. */
    ssize_t (*encode)(struct leg *leg, const char *stream, size_t length, char *wire);
    /* Half-closes the socket, after all of a whole stream. The other direction stays open. */
    void (*shut_down)(struct leg *leg);
    /* After the last read, which gave `result`: 0 if the peer ended its stream, or else the error
     * that cut it. `write_may_have_failed` says that a write may have taken the socket's error. */
    int (*judge_end)(const struct leg *leg, int result, bool write_may_have_failed);
    /* Closes the socket; unless `is_whole`, so that the peer sees a reset. `is_shared` says that
     * another process may have a copy of it. */
    void (*close)(struct leg *leg, bool is_whole, bool is_shared);
};

extern const struct transport plain_transport;
extern const struct transport tls_transport;
extern const struct transport bridge_transport;
extern const struct transport *const transports[TRANSPORT_COUNT];

/* The transport that the leg uses. */
static inline const struct transport *transport_of(const struct leg *leg)
{
    return transports[leg->transport];
}

/* Whether both sockets' bytes are the stream's, so that the kernel may move them directly. */
static inline bool transports_are_raw(const struct session *session)
{
    return !session->legs[CLIENT].codec && !session->legs[BACKEND].codec;
}

/* Whether the leg has bytes to decode that no event on its socket will tell of. */
static inline bool transport_has_input(const struct leg *leg)
{
    return leg->codec && leg->codec->undecoded.length > 0;
}

/* Whether the session only ciphers a connection for the process that has taken over. */
static inline bool session_is_bridge(const struct session *session)
{
    for (const struct leg *leg = session->legs; leg < session->legs + 2; leg++)
        if (leg->codec && leg->transport == TRANSPORT_BRIDGE && leg->codec->outer_fd < 0)
            return true;
    return false;
}

/* What the client's handshake has shown; empty without one. */
static inline const char *session_tls_fact(const struct session *session, enum tls_fact which)
{
    const struct codec *codec = session->legs[CLIENT].codec;

    return codec ? tls_fact(&codec->facts, which) : "";
}

/* Gives a plain leg that transport, with a new codec. False if out of memory. */
bool transport_open(struct leg *leg, enum transport_kind kind);

/* Decodes bytes that were just read from a leg with a codec; or if there are none, up to `limit` of
 * those that wait. The result is in the loop's scratch. */
struct tls_input transport_decode(struct leg *leg, const char *wire, size_t length, size_t limit);
/* Encodes bytes for a leg with a codec, or with none the end of the stream. The result is in the
 * loop's scratch, and its data is NULL if that has failed. */
struct tls_input transport_encode(struct leg *leg, const char *stream, size_t length);

/* Directly after a leg's TLS has broken: logs the cause, and returns the reason to end with. */
enum close_reason transport_report_tls(struct leg *leg);
/* Logs why TLS with a leg's peer has failed, unless the same was logged just before. */
void transport_log_tls(struct leg *leg, const char *cause);
