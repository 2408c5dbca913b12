/* The TLS transport. close_notify is its half-close, and is sent only after a whole stream; a FIN
 * without it is a cut. */
#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "session/transport.h"

#define LOG_LIMITS 32
#define TELLING_LENGTH 24 /* of a cause's end, which has no name of a client's choosing */

/* Each cause has a limit of its own for each listener, so that a scanner hides no client's. */
static bool may_log(const struct listener *listener, const char *cause)
{
    static struct {
        _Atomic uint64_t subject;
        struct log_limit limit;
    } recent[LOG_LIMITS];
    size_t telling = MIN(strlen(cause), TELLING_LENGTH);
    uint64_t subject =
        XXH3_64bits_withSeed(cause + strlen(cause) - telling, telling, (uintptr_t)listener);

    for (size_t index = 0; index < LOG_LIMITS; index++)
        if (recent[index].subject == subject)
            return log_limit_allows(&recent[index].limit);
    for (size_t index = 0; index < LOG_LIMITS; index++) {
        if (log_limit_allows(&recent[index].limit)) {
            recent[index].subject = subject;
            return true;
        }
    }
    return false;
}

void transport_log_tls(struct leg *leg, const char *cause)
{
    struct session *session = leg->session;
    const struct backend *backend = session->slots.backend;
    bool is_to_backend = leg_side(leg) == BACKEND && backend;
    char client[PEER_TEXT_SIZE];

    if (is_to_backend ? !log_limit_allows(&backend->upstream->failure_log)
                      : !may_log(session->slots.listener, cause))
        return;
    if (is_to_backend)
        log_warn("TLS with backend %s of pool %s has failed: %s", backend->name,
                 backend->upstream->name, cause);
    else
        log_warn("TLS with %sclient %s of listener %s%s%s%s has failed: %s",
                 leg_side(leg) == BACKEND ? "the backend for " : "",
                 peer_format(session_client(session), client), session->slots.listener->name,
                 session->server_name ? ", for \"" : "", session->server_name ?: "",
                 session->server_name ? "\"," : "", cause);
}

enum close_reason transport_report_tls(struct leg *leg)
{
    static const enum close_reason reasons[] = {[TLS_FAULT_OTHER] = CLOSE_TLS_FAILED,
                                                [TLS_FAULT_UNKNOWN_NAME] = CLOSE_TLS_UNKNOWN_NAME,
                                                [TLS_FAULT_CLIENT_CERTIFICATE] =
                                                    CLOSE_TLS_REJECTED};
    char cause[TEXT_LINE_SIZE];
    enum tls_fault fault = tls_stream_explain(leg->codec->tls, cause);

    transport_log_tls(leg, cause);
    return reasons[fault];
}

static enum tls_result handshake(struct leg *leg, struct tls_input *input, struct bytes *output)
{
    struct codec *codec = leg->codec;
    enum tls_result result = tls_stream_handshake(codec->tls, input, output);

    return result == TLS_IS_DONE && leg_side(leg) == CLIENT &&
                   !tls_stream_describe(codec->tls, &codec->facts)
               ? TLS_IS_BROKEN
               : result;
}

/* A reply joins the other flow at once, since records must leave in the order of their making.
 * Nothing may follow close_notify. */
static size_t decode(struct leg *leg, struct tls_input *input, char *stream)
{
    struct leg *other = leg_other(leg);
    struct bytes dropped = {0};
    struct bytes *replies = other->state.stream == STREAM_OPEN ? &other->flow.held : &dropped;
    size_t queued = replies->length;
    size_t length;
    enum tls_result result = tls_stream_decrypt(leg->codec->tls, input, stream, &length, replies);

    bytes_clear(&dropped);
    leg->codec->has_replied |= replies->length > queued;
    if (result == TLS_IS_BROKEN)
        transport_report_tls(leg);
    if (result != TLS_GOES_ON)
        leg->codec->ending = result == TLS_IS_DONE ? STREAM_ENDED : -EPROTO;
    return length;
}

/* After a fatal alert nothing can be written, and the leg is about to break. */
static ssize_t encode(struct leg *leg, const char *stream, size_t length, char *wire)
{
    return leg->codec->ending < 0 ? 0 : tls_stream_encrypt(leg->codec->tls, stream, length, wire);
}

static void shut_down(struct leg *leg)
{
    plain_transport.shut_down(leg);
}

static int judge_end(const struct leg *leg, int result, bool write_may_have_failed)
{
    if (leg->codec->ending)
        return MIN(leg->codec->ending, 0);
    return plain_transport.judge_end(leg, result, write_may_have_failed)
               ?: tls_stream_may_end_silently(leg->codec->tls) ? 0
                                                               : -ENODATA;
}

/* An alert is lost with some systems if a reset follows it. Without close_notify, a FIN is no
 * whole ending either. */
static void close_socket(struct leg *leg, bool is_whole, bool is_shared)
{
    plain_transport.close(leg, is_whole || (!leg->codec->is_ready && leg->codec->ending),
                          is_shared);
}

const struct transport tls_transport = {handshake, decode,    encode,
                                        shut_down, judge_end, close_socket};
