/*
 * PHASE_RELAYING: moves the bytes between the two legs, and passes on how each stream ends. One
 * direction is a flow, and the same code runs both.
 *
 * A flow takes about its quota at most in a turn of the loop, and only when everything read before
 * has been written. What the other socket does not take at once leaves the shared buffers for the
 * flow's own `held`, so a slow reader delays nobody else. The one exception is a repeating receive,
 * which may deliver a little more while the flow is backed up. That goes to `held` too.
 *
 * Where a leg has a codec, convert() stands between each read and its write. A flow holds only
 * bytes that are ready for the other socket, so nothing after that step knows of TLS.
 *
 * Each peer sees the ending that a direct connection would show it:
 *
 * - A half-close follows the bytes before it, and leaves the other direction open. end_stream()
 *   notes the peer's FIN, and pass_on_half_close() sends ours once the flow is empty.
 * - After a reset, the other peer first gets every byte that we received, and a FIN if there was
 *   one. Only when it has acknowledged them is it reset, since that discards our send queue.
 *   relay_break() notes the reset, and advance_endings() ends the session.
 */
#include "session/relay.h"

#include <errno.h>
#include <string.h>

#include "net/socket.h"
#include "session/allowance.h"
#include "session/arming.h"
#include "session/bridge.h"
#include "session/credit.h"
#include "session/pacing.h"
#include "session/stats.h"
#include "session/timeouts.h"
#include "session/transport.h"

/* From about this size on, splice is cheaper than copying. */
#define BULK_READ (3 * KIB)
#define SMALL_READ (BULK_READ / 2)
#define BULK_READS 4 /* this many small reads end a flow's time as bulk */

#define SMALLEST_QUOTA (64 * KIB)
#define LARGEST_QUOTA SCHEDULER_TURN_BYTES

/* After LONG_STREAM bytes, the send queue may grow to LONG_STREAM_QUEUE. */
#define LONG_STREAM (2 * MIB)
#define LONG_STREAM_QUEUE MIB

/* A stream this short fits any first window, so it never waits in the send queue. */
#define SHORT_STREAM (4 * KIB)

/* What a flow holds. Here and below, `source` is the leg that its bytes come from. */

static struct leg *leg_of(struct io_socket *socket)
{
    return CONTAINER_OF(socket, struct leg, socket);
}

static bool has_unsent(const struct flow *flow)
{
    return flow->pipe || flow->held.length > 0;
}

/* Whether all that was read has been handed to the kernel. */
static bool flow_is_empty(const struct leg *source)
{
    return !has_unsent(&source->flow) && leg_other(source)->socket.output != IO_SEND;
}

static void give_back_pipe(struct leg *source)
{
    if (source->flow.pipe)
        pipes_give_back(&source->session->loop->pipes, source->flow.pipe);
    source->flow.pipe = NULL;
}

void relay_discard(struct leg *source)
{
    give_back_pipe(source);
    bytes_clear(&source->flow.held);
    source->flow.backed_up = false;
}

static void end_on_failure(struct leg *source, int error)
{
    if (error < 0)
        session_end(source->session, CLOSE_OUT_OF_RESOURCES);
}

void relay_spill(struct leg *source)
{
    if (!source->flow.pipe)
        return;
    int error = pipe_spill(source->flow.pipe, &source->flow.held);
    give_back_pipe(source);
    end_on_failure(source, error);
}

/* Endings: half-closes, resets, and the end of the session. */

static bool is_broken(const struct session *session)
{
    return session->legs[CLIENT].state.broken || session->legs[BACKEND].state.broken;
}

/* Nothing else reads a socket whose stream has ended, yet its peer can still reset it. */
static void watch_for_reset(struct leg *leg)
{
    if (leg->session->phase == PHASE_RELAYING && leg->state.stream != STREAM_OPEN &&
        !leg->state.broken && leg->socket.input == IO_IDLE)
        io_request(leg->session->loop->io, &leg->socket, IO_FAILURE);
}

/* Whether the flow has nothing more to write, ever. */
static bool is_done(const struct leg *source)
{
    return leg_other(source)->state.broken ||
           (source->state.stream != STREAM_OPEN && flow_is_empty(source));
}

/* Whether the close must wait for the sink's send queue. Even a clean close waits for bytes that
 * have not left yet: the kernel gives up on an orphaned socket whose reader pauses, and a container
 * takes its sockets with it when the process exits. What a Unix peer has not read is charged to our
 * cgroup, so under a limit the session must keep its credit. Behind a bridge, the old process does
 * the waiting, and then closes. */
static bool awaits_delivery(const struct leg *sink)
{
    bool resetting = is_broken(sink->session);

    if (sink->state.broken || (!resetting && leg_other(sink)->state.bytes_read <= SHORT_STREAM))
        return false;
    if (sink->transport == TRANSPORT_BRIDGE)
        return !resetting && !session_is_bridge(sink->session) && !bridge_is_closed(sink);
    if (sink->state.is_unix)
        return sink->session->loop->shared->has_memory_limit && socket_unread(sink->socket.fd) > 0;
    struct socket_condition condition = socket_inspect(sink->socket.fd);
    return condition.unsent || (resetting && condition.unacknowledged);
}

/* Passes a half-close on: shuts down the other leg for writing, so that its peer gets a FIN. The
 * source's stream must have ended, and all its bytes must have been written. */
static void pass_on_half_close(struct leg *source)
{
    struct leg *sink = leg_other(source);

    transport_of(sink)->shut_down(sink);
    source->state.stream = STREAM_FIN_SENT;
}

/* Passes on each half-close that no bytes are ahead of. */
static void pass_on_half_closes(struct session *session)
{
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++)
        if (leg->state.stream == STREAM_FIN_READ && flow_is_empty(leg))
            pass_on_half_close(leg);
}

/* Passes on the half-closes that are due, and ends the session if nothing is left to deliver. */
static void advance_endings(struct session *session)
{
    struct leg *client = &session->legs[CLIENT];
    struct leg *backend = &session->legs[BACKEND];

    if (session->phase != PHASE_RELAYING)
        return;
    bool done = is_done(client) && is_done(backend);
    /* A clean close sends the last FIN by itself. */
    if (!done || is_broken(session))
        pass_on_half_closes(session);
    if (!done)
        return;
    if (awaits_delivery(client) || awaits_delivery(backend)) {
        pass_on_half_closes(session);
        timeouts_poll_delivery(session);
    } else {
        session_end(session, session->state.reason);
    }
}

static enum close_reason reason_for_error(enum side side, int error)
{
    if (error == -EPROTO)
        return side == CLIENT ? CLOSE_TLS_FAILED : CLOSE_BACKEND_TLS_FAILED;
    if (error == -ENODATA)
        return side == CLIENT ? CLOSE_CLIENT_TRUNCATED : CLOSE_BACKEND_TRUNCATED;
    if (socket_error_is_reset(error) || error == -ENOTCONN)
        return side == CLIENT ? CLOSE_CLIENT_RESET : CLOSE_BACKEND_RESET;
    return side == CLIENT ? CLOSE_CLIENT_VANISHED : CLOSE_BACKEND_VANISHED;
}

void relay_break(struct leg *leg, int error)
{
    struct session *session = leg->session;

    leg->state.was_reset |= error != -EPIPE;
    if (leg->state.broken)
        return;
    if (!is_broken(session) && session->phase != PHASE_CLOSING)
        session->state.reason = (uint8_t)reason_for_error(leg_side(leg), error);
    leg->state.broken = true;
    relay_discard(leg_other(leg));
    if (socket_error_is_shortage(error)) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    if (!leg->state.is_unix) /* such a peer may only have stopped reading */
        socket_end_input(leg->socket.fd);
    timeouts_note_ending(session);
    advance_endings(session);
}

/* Whether a bridge that is closed now was closed too soon: before the stream to it had ended, or
 * in the old process, before a stream that the new one would have waited for is delivered. */
static bool is_bridge_needed(const struct leg *leg)
{
    return !is_done(leg_other(leg)) ||
           (session_is_bridge(leg->session) && leg->state.bytes_read > SHORT_STREAM);
}

/* Breaks the leg if its socket has an error pending, or if it is a bridge that is gone. */
static void check_error(struct leg *leg)
{
    int error = socket_take_error(leg->socket.fd);

    if (!error && leg->transport == TRANSPORT_BRIDGE && is_bridge_needed(leg) &&
        bridge_is_closed(leg))
        error = -EPIPE;
    if (error)
        relay_break(leg, error);
}

/* Adds bytes to those that the flow holds. Their data is NULL if they could not be encoded. */
static void hold(struct leg *source, struct tls_input wire)
{
    if (!wire.data)
        relay_break(leg_other(source), -EPROTO);
    else if (wire.length > 0)
        end_on_failure(source, bytes_append(&source->flow.held, wire.data, wire.length));
}

static void note_half_close(struct leg *source)
{
    struct session *session = source->session;
    struct leg *sink = leg_other(source);

    if (!is_broken(session) && sink->state.stream == STREAM_OPEN)
        session->state.reason =
            leg_side(source) == CLIENT ? CLOSE_CLIENT_CLOSED : CLOSE_BACKEND_CLOSED;
    source->state.stream = STREAM_FIN_READ;
    if (sink->codec && !sink->state.broken)
        hold(source, transport_encode(sink, NULL, 0));
}

/* Notes the end of the stream from `source`: a half-close if its peer ended it, or else a break.
 * `result` is that of the read that gave no bytes: 0 or an error. With a codec the stream does not
 * end where the socket does, so a receive can bring that result before the end, or after it. */
static void end_stream(struct leg *source, int result)
{
    struct session *session = source->session;
    int error = result;

    if (session->phase == PHASE_CLOSING)
        return;
    if (source->state.stream == STREAM_OPEN && !transport_has_input(source)) {
        /* splice(2) may even swallow an error, so an unfinished write counts as one that failed. */
        bool write_may_have_failed = source->state.broken || !flow_is_empty(leg_other(source));
        int cut = transport_of(source)->judge_end(source, result, write_may_have_failed);

        if (cut)
            source->state.stream = STREAM_CUT;
        else
            note_half_close(source);
        error = cut ?: result;
    }
    if (error)
        relay_break(source, error);
    timeouts_note_ending(session);
    advance_endings(session);
    watch_for_reset(source);
}

/* Moving bytes. */

static size_t quota(const struct leg *source)
{
    size_t quota = MAX(source->flow.quota, SMALLEST_QUOTA);

    if (source->is_paced && !leg_other(source)->state.broken)
        quota = MIN(quota, pacing_quota(source));
    return source->session->credit ? MIN(quota, credit_for_read(source)) : quota;
}

static bool is_bulk(const struct leg *source)
{
    enum zero_copy setting = source->session->loop->shared->zero_copy;

    return source->flow.bulk_reads_left > 0 || setting == ZERO_COPY_SPLICE ||
           setting == ZERO_COPY_SEND_ZC;
}

/* A longer send queue saves wake-ups. It comes only with a long stream, so that a peer that never
 * reads pins little memory. */
static void lengthen_queue_if_due(const struct leg *source, size_t length)
{
    int64_t before = source->state.bytes_read;

    if (before < LONG_STREAM && before + (int64_t)length >= LONG_STREAM &&
        allowance_is_ample(source->session->loop->shared))
        socket_queue_up_to(leg_other(source)->socket.fd, LONG_STREAM_QUEUE);
}

/* Counts a read of `length` bytes, which has brought `decoded` of the stream. False if they have
 * nowhere to go. They are still read, so that the sender, who may be blocked on them, gets round to
 * reading what is left for it. */
static bool note_read(struct leg *source, size_t length, size_t decoded, enum relay_path path)
{
    struct session *session = source->session;
    struct flow *flow = &source->flow;

    flow->last_read_kib = (uint16_t)(length / KIB);
    if (length >= BULK_READ)
        flow->bulk_reads_left = BULK_READS;
    else if (length < SMALL_READ && flow->bulk_reads_left > 0)
        flow->bulk_reads_left--;

    if (leg_other(source)->state.broken)
        return false;
    if (length >= MAX(flow->quota, SMALLEST_QUOTA))
        flow->quota = (uint32_t)MIN(2 * length, LARGEST_QUOTA);

    session->state.last_progress = session->loop->now;
    if (session->credit)
        credit_note_read(source, length);
    if (source->is_paced)
        pacing_note_read(source, decoded);
    lengthen_queue_if_due(source, decoded);
    stats_add_bytes(source, decoded, path);
    arming_note_read(source, length);
    return true;
}

/* Counts bytes that were just read, or with none takes those that wait in the codec. Returns what
 * the other leg must be sent for them: the same bytes, or some in the loop's scratch, or none. */
static struct tls_input convert(struct leg *source, const char *data, size_t length,
                                enum relay_path path)
{
    struct leg *sink = leg_other(source);
    struct tls_input bytes = {data, length};

    if (source->codec)
        bytes = transport_decode(source, data, length, quota(source));
    if (!note_read(source, MAX(length, bytes.length), bytes.length, path))
        bytes.length = 0;
    return sink->codec && bytes.length > 0 ? transport_encode(sink, bytes.data, bytes.length)
                                           : bytes;
}

/* Counts a write. Returns how many of the offered bytes are still to be sent. */
static size_t note_write(struct leg *source, size_t offered, ssize_t result)
{
    struct session *session = source->session;
    struct leg *sink = leg_other(source);
    size_t taken = result > 0 ? (size_t)result : 0;

    if (taken > 0) {
        session->state.last_progress = session->loop->now;
        sink->state.unread = 0;
    } else if (result < 0 && result != -EAGAIN && result != -EINTR) {
        relay_break(sink, (int)result);
    }
    if (taken == offered || sink->state.broken)
        return 0;
    source->flow.backed_up = true;
    source->flow.quota = (uint32_t)taken;
    return offered - taken;
}

/* Writes to the other leg. Returns how many bytes, at the end, are still to be sent. A stream's
 * last bytes share a packet with its FIN. */
static size_t write_now(struct leg *source, const char *data, size_t length)
{
    struct leg *sink = leg_other(source);
    bool is_last = source->state.stream == STREAM_FIN_READ;
    ssize_t result = (is_last ? socket_write_last : socket_write)(sink->socket.fd, data, length);

    if (is_last && result == (ssize_t)length)
        pass_on_half_close(source);
    return note_write(source, length, result);
}

static void flush_pipe(struct leg *source)
{
    struct session_loop *loop = source->session->loop;
    struct pipe *pipe = source->flow.pipe;
    size_t offered = pipe->length;

    if (note_write(source, offered, pipe_drain(pipe, leg_other(source)->socket.fd)) == 0)
        give_back_pipe(source);
    else if (!pipes_has_spare(&loop->pipes)) /* the last pipe is for flows that never wait */
        relay_spill(source);
}

static void flush(struct leg *source)
{
    struct bytes *held = &source->flow.held;

    if (source->flow.pipe) {
        flush_pipe(source);
        return;
    }
    size_t left = write_now(source, bytes_front(held), held->length);
    bytes_consume(held, held->length - left);
}

static void await_room(struct leg *source)
{
    struct session_loop *loop = source->session->loop;

    if (source->flow.held.length > 0)
        credit_open(source->session);
    if (source->session->credit)
        credit_note_wait(source);
    io_request(loop->io, &leg_other(source)->socket, IO_WRITABLE);
    timers_hasten(&loop->timers, &source->session->timer, loop->now + STALL_MS);
}

static void await_bytes(struct leg *source)
{
    struct session *session = source->session;

    if (source->is_paced && pacing_due(source) > session->loop->now) {
        timers_hasten(&session->loop->timers, &session->timer, pacing_due(source));
        return;
    }
    if (session->credit && !leg_other(source)->state.broken && !credit_allows_read(source)) {
        source->flow.backed_up = true;
        source->flow.bulk_reads_left = BULK_READS; /* a receive would take more than its quota */
        await_room(source);
        return;
    }
    if (!transport_has_input(source))
        io_request(session->loop->io, &source->socket,
                   is_bulk(source) || source->is_paced ? IO_READABLE : IO_RECEIVE);
    else if (!scheduler_add(&session->loop->scheduler, &source->flow.schedule, 0))
        end_on_failure(source, -ENOMEM);
}

static void flow_advance(struct leg *source);

/* Acts on what decoding has found, now that the bytes before it are in the flow. */
static void follow_codec(struct leg *source)
{
    struct codec *codec = source->codec;

    if (codec->has_replied) {
        codec->has_replied = false;
        flow_advance(leg_other(source));
    }
    if (codec->ending && source->state.stream == STREAM_OPEN)
        end_stream(source, 0);
    else
        watch_for_reset(source);
}

/* Starts whatever the flow should do next. It is safe to call at any time. */
static void flow_advance(struct leg *source)
{
    struct session *session = source->session;
    const struct io_socket *sink = &leg_other(source)->socket;

    if (source->codec && session->phase == PHASE_RELAYING)
        follow_codec(source);
    if (session->phase != PHASE_RELAYING || sink->output != IO_IDLE)
        return;
    if (has_unsent(&source->flow) && !source->flow.backed_up)
        flush(source);
    if (session->phase != PHASE_RELAYING)
        return;
    if (source->flow.backed_up)
        await_room(source);
    else if (source->state.stream != STREAM_OPEN)
        advance_endings(session);
    else if ((source->socket.input == IO_IDLE || transport_has_input(source)) &&
             !source->flow.schedule.ready)
        await_bytes(source);
}

static bool can_send_now(const struct leg *source)
{
    return source->session->phase == PHASE_RELAYING && !has_unsent(&source->flow) &&
           leg_other(source)->socket.output == IO_IDLE;
}

/* False if nothing came, which may be urgent data in the way rather than the end. */
static bool read_by_splice(struct leg *source, struct pipe *pipe)
{
    ssize_t result = pipe_fill(pipe, source->socket.fd, quota(source));

    source->flow.pipe = pipe;
    pipe->last_used = source->session->loop->now;
    if (result > 0) {
        note_read(source, (size_t)result, (size_t)result, PATH_SPLICE);
        return true;
    }
    give_back_pipe(source);
    if (result < 0 && result != -EAGAIN)
        relay_break(source, (int)result);
    return false;
}

/* Returns the bytes to forward, as convert() does. */
static struct tls_input read_now(struct leg *source, char *data, size_t capacity,
                                 enum relay_path path)
{
    if (transport_has_input(source))
        return convert(source, data, 0, path);
    ssize_t result = source->codec && source->codec->ending
                         ? 0
                         : socket_read(source->socket.fd, data, MIN(capacity, quota(source)));

    if (result > 0)
        return convert(source, data, (size_t)result, path);
    if (result != -EAGAIN)
        end_stream(source, (int)result);
    return (struct tls_input){data, 0};
}

static void read_for_send_zc(struct leg *source, struct io_buffer *buffer)
{
    struct io *io = source->session->loop->io;

    buffer->length =
        (uint32_t)read_now(source, buffer->data, buffer->capacity, PATH_SEND_ZC).length;
    if (buffer->length > 0)
        io_send(io, &leg_other(source)->socket, buffer);
    else
        io_release(io, buffer);
}

/* Reads once more behind the bytes in `held`, so that what follows them goes out in one piece. */
static void top_up(struct leg *source)
{
    hold(source, read_now(source, source->session->loop->scratch, SCRATCH_SIZE, PATH_COPY));
}

static void read_by_copy(struct leg *source)
{
    struct tls_input wire =
        read_now(source, source->session->loop->scratch, SCRATCH_SIZE, PATH_COPY);
    bool awaits_end = wire.length > 0 && wire.length < BULK_READ && source->socket.has_more;

    if (wire.length > 0 && !awaits_end) {
        size_t left = write_now(source, wire.data, wire.length);

        wire = (struct tls_input){wire.data + wire.length - left, left};
    }
    hold(source, wire);
    if (awaits_end)
        top_up(source);
}

/* False if the flow has to copy instead. */
static bool read_zero_copy(struct leg *source)
{
    struct session_loop *loop = source->session->loop;
    struct leg *sink = leg_other(source);
    enum zero_copy setting = loop->shared->zero_copy;

    if (!is_bulk(source) || setting == ZERO_COPY_OFF || sink->state.broken ||
        !transports_are_raw(source->session))
        return false;
    struct pipe *pipe = setting == ZERO_COPY_SEND_ZC ? NULL : pipes_take(&loop->pipes);
    if (pipe)
        return read_by_splice(source, pipe);
    if (sink->state.is_unix)
        return false;
    struct io_buffer *buffer =
        io_take_zero_copy(loop->io, &sink->socket, setting == ZERO_COPY_SEND_ZC);
    if (buffer)
        read_for_send_zc(source, buffer);
    return buffer;
}

/* Reads what has come, and advances the flow. No request for input may be pending. */
static void flow_read(struct leg *source)
{
    if (can_send_now(source) && !read_zero_copy(source))
        read_by_copy(source);
    flow_advance(source);
}

size_t relay_take_turn(struct schedule *schedule)
{
    struct leg *source = CONTAINER_OF(schedule, struct leg, flow.schedule);
    int64_t before = source->state.bytes_read;

    flow_read(source);
    /* Bytes with nowhere to go are not counted, and tiny records hardly, yet both take long. */
    if (leg_other(source)->state.broken || transport_has_input(source))
        return quota(source);
    return (size_t)(source->state.bytes_read - before);
}

/* Whether the read must wait for its turn in the scheduler. A small message may follow bulk, and
 * should not have to pay for it. */
static bool must_schedule(const struct leg *source)
{
    const struct session *session = source->session;

    return source->flow.bulk_reads_left > 0 && session->phase == PHASE_RELAYING &&
           !(scheduler_would_delay(&session->loop->scheduler, &source->flow.schedule) &&
             socket_input_length(source->socket.fd) < SMALL_READ);
}

static void on_readable(struct io_socket *socket)
{
    struct leg *source = leg_of(socket);
    struct schedule *schedule = &source->flow.schedule;

    if (!schedule->ready &&
        !(must_schedule(source) && scheduler_add(&source->session->loop->scheduler, schedule,
                                                 (size_t)source->flow.last_read_kib * KIB)))
        flow_read(source);
}

static void on_received(struct io_socket *socket, int result, struct io_buffer *buffer)
{
    struct leg *source = leg_of(socket);
    struct io *io = source->session->loop->io;

    if (result <= 0) {
        end_stream(source, result);
        if (!transports_are_raw(source->session)) /* there may be bytes for the ending */
            flow_advance(source);
        return;
    }
    struct tls_input wire = convert(source, buffer->data, buffer->length, PATH_COPY);
    bool can_send = can_send_now(source) && !leg_other(source)->state.broken;
    bool can_read_on = socket->has_more && socket->input == IO_IDLE;
    if (can_send && !can_read_on && wire.length > 0 && wire.length <= buffer->capacity) {
        if (wire.data != buffer->data)
            memcpy(buffer->data, wire.data, wire.length);
        buffer->length = (uint32_t)wire.length;
        io_send(io, &leg_other(source)->socket, buffer);
        return;
    }
    hold(source, wire);
    io_release(io, buffer);
    if (can_send && can_read_on)
        top_up(source);
    flow_advance(source);
}

static void on_sent(struct io_socket *socket, int result, struct io_buffer *buffer)
{
    struct leg *source = leg_other(leg_of(socket));
    size_t left = note_write(source, buffer->length, result);

    if (left > 0)
        end_on_failure(
            source, bytes_prepend(&source->flow.held, buffer->data + buffer->length - left, left));
    io_release(source->session->loop->io, buffer);
    flow_advance(source);
}

static void on_writable(struct io_socket *socket, bool may_have_failed)
{
    struct leg *sink = leg_of(socket);
    struct leg *source = leg_other(sink);

    source->flow.backed_up = false;
    /* Only a write shows the sink's error, and a source without credit would never lead to one. */
    if (may_have_failed && source->session->credit)
        credit_grant_read(source);
    if (has_unsent(&source->flow)) {
        flush(source);
        /* That may have filled the socket again, so wait for room before reading more. */
        if (source->state.stream == STREAM_OPEN && !sink->state.broken)
            source->flow.backed_up = true;
    }
    flow_advance(source);
}

static void on_failed(struct io_socket *socket)
{
    check_error(leg_of(socket));
}

/* The timer. */

/* Breaks the leg if its peer has reset or vanished. Returns whether bytes are queued for the
 * peer. */
static bool inspect_leg(struct leg *leg)
{
    struct session *session = leg->session;
    int64_t longest_silence =
        session->slots.listener->dead_peer_timeout - timeouts_inspection_period(session);
    struct socket_condition condition = socket_inspect(leg->socket.fd);

    if (condition.closed)
        check_error(leg);
    else if (condition.unanswered && condition.since_heard >= longest_silence)
        relay_break(leg, -ETIMEDOUT);
    return condition.unsent || condition.unacknowledged;
}

/* Keepalive finds a vanished peer while nothing is queued for it, and is set only on sessions that
 * last. With bytes queued the kernel would take a quarter of an hour, so then we look ourselves. */
static void check_dead_peers(struct session *session)
{
    struct session_state *state = &session->state;
    bool was_active =
        state->last_progress >= state->inspect_at - timeouts_inspection_period(session);
    bool worth_a_look = was_active || state->had_backlog;

    state->had_backlog = false;
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        if (!state->keepalive)
            socket_keep_alive(leg->socket.fd, session->slots.listener->dead_peer_timeout);
        if (worth_a_look && inspect_leg(leg))
            state->had_backlog = true;
    }
    state->keepalive = true;
    state->inspect_at = session->loop->now + timeouts_inspection_period(session);
}

/* Nothing reads the socket of a backed-up flow, so nothing else would notice its reset. */
static void check_backed_up(struct leg *leg)
{
    if (leg->flow.pipe && leg->session->loop->now >= leg->flow.pipe->last_used + STALL_MS)
        relay_spill(leg);
    credit_open(leg->session);
    if (socket_inspect(leg->socket.fd).closed)
        check_error(leg);
}

/* A pause that we impose is not idleness. The flow is advanced once more after a reload has lifted
 * the limit, since it may be in such a pause. */
static void resume_paced(struct leg *source)
{
    struct session *session = source->session;
    int64_t paused_until = MIN(pacing_due(source), session->loop->now);

    session->state.last_progress = MAX(session->state.last_progress, paused_until);
    source->is_paced = session->slots.listener->bandwidth != NEVER;
    flow_advance(source);
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    int64_t now = session->loop->now;

    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++)
        if (leg->flow.backed_up)
            check_backed_up(leg);
    if (now >= stats_report_due(session))
        stats_report_bytes(session);
    if (now >= credit_review_due(session))
        credit_review(session);
    if (now >= session->state.inspect_at)
        check_dead_peers(session);
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++)
        if (leg->is_paced)
            resume_paced(leg);
    timeouts_enforce(session);
    if (session->flushing_since)
        advance_endings(session);
    timeouts_schedule(session);
}

/* Starts relaying, or resumes it from whatever state the session has. */
static void enter(struct session *session)
{
    pacing_start(session);
    timeouts_start(session);
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        bool reads_now = leg->has_early_input && leg->socket.input == IO_IDLE;

        leg->has_early_input = false;
        watch_for_reset(leg);
        if (reads_now)
            flow_read(leg);
        else
            flow_advance(leg);
    }
}

const struct io_handlers relay_handlers = {
    .received = on_received,
    .readable = on_readable,
    .failed = on_failed,
    .writable = on_writable,
    .sent = on_sent,
    .stopped = session_on_stopped,
};

const struct phase relaying_phase = {
    .enter = enter, .on_io = &relay_handlers, .on_deadline = on_timer};
