/*
 * A flow is charged for two things. Its receive buffer is a promise, which the peer can fill at any
 * time, so it counts in full. Its send queue, all that was read and is not yet acknowledged, grows
 * only while the worker runs, so it counts as it is, and the flow stops reading at a limit.
 *
 * allowance.c says how large either may be. A receive buffer grows with what its flow moves in a
 * round trip, and shrinks at a review.
 *
 * While memory is ample, the kernel tunes the receive buffer, and the charge follows it. Once we
 * have set a size, we go on tuning it: the kernel grows a buffer only when a flow beats its own
 * record, which it could never do with a smaller one.
 */
#include "session/credit.h"

#include <stdlib.h>

#include "base/memory_budget.h"
#include "session/allowance.h"
#include "session/transport.h"

#define LARGEST_PACKET (64 * KIB) /* that a full receive buffer still takes */
#define PACKET_OVERHEAD KIB
#define SMALLEST_READ (4 * KIB)
#define LEAST_PREPAID (64 * KIB) /* with ample memory */

/* A receive buffer, in multiples of what its flow moves in a round trip. Half of it goes to
 * overhead, and a sender in slow start doubles its rate each time. */
#define RECEIVE_FACTOR 8
#define SEGMENTS_IN_SMALLEST_BUFFER 3
#define NEAR_BURST (256 * KIB) /* that a near peer can send before the worker has woken */

#define RECOUNT_MS 25
#define REVIEW_MS 500
#define IDLE_REVIEW_MS 2000
#define STALL_MARGIN_MS 20

/* The credit of one direction. Sizes are bytes, and times are from clock_now(). */
struct flow_credit {
    int charged;  /* to the memory budget, in all */
    int reported; /* in `queued_bytes` */

    /* The source's receive buffer. */
    int receive; /* the size that we asked for its buffer; 0 while the kernel tunes it */
    struct socket_memory memory; /* as last measured */
    struct socket_path path;
    int reviewed_drops; /* `memory.drops` at the last review */
    bool knows_path;
    bool has_withdrawn; /* shrinking took back a window that the peer may still use */
    struct buffer_history history;

    /* The send queue. */
    int queued;      /* as last measured, and all that was read since */
    int prepaid;     /* the queue may grow to this before it is measured again */
    int send_buffer; /* the size that we gave the other socket's; 0 if we never have */
    bool is_granted; /* one read is allowed, whatever is queued */

    /* The flow's pace. */
    int64_t round_began;
    int moved;              /* in the round trip since `round_began` */
    int most_moved;         /* in any round trip since the last review */
    int sized_for;          /* `most_moved` when growth was last considered */
    int64_t waiting_since;  /* for the other socket, or 0 */
    int64_t slow_until;     /* its reader has kept it waiting, so more room would only fill up */
    int64_t reviewed_bytes; /* `bytes_read` at the last review */
    int64_t run_began;      /* `bytes_read` at the last review that found the flow idle or slow */
};

/* A session's credit. */
struct credit {
    struct flow_credit flows[2];
    int64_t reviewed_at;
    int64_t review_at;
};

static struct flow_credit *credit_of(const struct leg *source)
{
    return &source->session->credit->flows[leg_side(source)];
}

/* The most that the source can bring the kernel to hold, as of the last measurement. */
static int receive_promise(const struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);
    int size = MAX(credit->memory.receive_buffer, credit->memory.received);
    int64_t offered = credit->history.window_end - source->state.bytes_read;

    return (int)CLAMP(offered, size, size + LARGEST_PACKET);
}

static void set_charge(struct leg *source, int bytes)
{
    struct flow_credit *credit = credit_of(source);
    int change = bytes - credit->charged;

    credit->charged = bytes;
    if (change == 0)
        return;
    memory_budget_charge(change);
    source->session->loop->shared->extra_credit += change;
}

static void charge(struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);

    set_charge(source, MAX(receive_promise(source), SMALLEST_BUFFER) +
                           MAX(credit->prepaid, credit->queued));
}

static void report_queued(struct leg *source, int bytes)
{
    struct flow_credit *credit = credit_of(source);

    if (bytes != credit->reported)
        source->session->loop->shared->queued_bytes += bytes - credit->reported;
    credit->reported = bytes;
}

/* What a Unix peer has sent is charged to that peer. */
static bool has_receive_buffer(const struct leg *source)
{
    return source->socket.fd >= 0 && !source->state.is_unix;
}

static void measure_source(struct leg *source)
{
    if (has_receive_buffer(source))
        credit_of(source)->memory = socket_memory(source->socket.fd);
}

static void learn_path(struct leg *leg)
{
    struct flow_credit *credit = credit_of(leg);

    if (!credit->knows_path)
        credit->path = socket_path(leg->socket.fd);
    credit->knows_path = true;
}

static int distance_ms(const struct leg *leg)
{
    return credit_of(leg)->path.round_trip_ms;
}

/* The bytes of the flow that are in this process or in its pipe. */
static int held_by(const struct leg *source)
{
    const struct flow *flow = &source->flow;
    const struct bytes *undecoded = source->codec ? &source->codec->undecoded : &(struct bytes){0};

    return (int)(flow->held.start + flow->held.length + undecoded->start + undecoded->length +
                 (flow->pipe ? flow->pipe->length : 0));
}

static void measure_send_queue(struct leg *source)
{
    const struct io_socket *sink = &leg_other(source)->socket;

    credit_of(source)->queued = socket_memory(sink->fd).to_send + held_by(source) +
                                (sink->output == IO_SEND ? (int)sink->sending->length : 0);
}

static void size_receive_buffer(struct leg *source, int size)
{
    struct flow_credit *credit = credit_of(source);
    int before = credit->memory.receive_buffer;

    socket_size_receive_buffer(source->socket.fd, size, before);
    credit->receive = size;
    credit->history.is_sized = true;
    if (size < before)
        credit->history.window_end =
            MAX(credit->history.window_end, source->state.bytes_read + before);
    if (size != before)
        measure_source(source);
}

/* Before Linux 5.14, a buffer that began small is locked, and the kernel would never grow it. */
static void take_over_tuning_if_due(struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);
    int size = credit->memory.receive_buffer;

    if (credit->receive == 0 && size > 0 &&
        (credit->history.is_sized || !allowance_is_ample(source->session->loop->shared) ||
         (size < USUAL_FIRST_WINDOW && !socket_tunes_after_first_window(source->socket.fd))))
        size_receive_buffer(source, size);
}

/* Begins to charge for the source's receive buffer. */
static void attach(struct leg *source)
{
    measure_source(source);
    take_over_tuning_if_due(source);
    charge(source);
}

static void open_with(struct session *session, const struct buffer_history histories[2])
{
    int64_t now = session->loop->now;
    bool is_connected = session->state.connect_us > 0;

    session->credit = malloc(sizeof(struct credit));
    if (!session->credit)
        return;
    *session->credit = (struct credit){.reviewed_at = now, .review_at = now + REVIEW_MS};
    memory_budget_charge(SMALLEST_SHARE);
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        *credit_of(leg) = (struct flow_credit){
            .charged = 2 * SMALLEST_BUFFER,
            .history = histories[leg_side(leg)],
            .queued = held_by(leg),
            .prepaid = SMALLEST_BUFFER,
            .send_buffer = histories[!leg_side(leg)].is_sized ? SMALLEST_BUFFER : 0,
            .has_withdrawn = true, /* for all we know */
            .reviewed_bytes = leg->state.bytes_read};
        if (is_connected)
            measure_send_queue(leg);
        if (is_connected || leg_side(leg) == CLIENT)
            attach(leg);
    }
}

void credit_open(struct session *session)
{
    if (!session->credit && session->phase != PHASE_FAST) /* whose sockets hold no bytes */
        open_with(session, (struct buffer_history[2]){0});
}

bool credit_enter(struct session *session, const struct buffer_history histories[2])
{
    const struct session_shared *shared = session->loop->shared;

    if (!shared->has_memory_limit && allowance_is_ample(shared) && !histories[CLIENT].is_sized &&
        !histories[BACKEND].is_sized)
        return true;
    open_with(session, histories);
    return session->credit;
}

struct buffer_history credit_history(const struct leg *leg)
{
    return leg->session->credit ? credit_of(leg)->history : (struct buffer_history){0};
}

void credit_prepare_dial(struct session *session)
{
    struct leg *backend = &session->legs[BACKEND];

    if (!session->credit)
        return;
    struct first_window window =
        allowance_for_dial(session->loop->shared, session->slots.backend->is_far);
    if (window.receive_buffer > 0 && has_receive_buffer(backend))
        socket_set_first_window(backend->socket.fd, window);
    credit_of(backend)->memory.receive_buffer =
        has_receive_buffer(backend) ? window.receive_buffer ?: USUAL_FIRST_WINDOW : 0;
    charge(backend);
}

void credit_finish_dial(struct session *session)
{
    struct leg *leg = &session->legs[BACKEND];

    if (!session->credit)
        return;
    attach(leg);
    if (credit_of(leg)->memory.receive_buffer >= USUAL_FIRST_WINDOW)
        return;
    learn_path(leg);
    if (session->slots.backend->is_far != (distance_ms(leg) > 0))
        session->slots.backend->is_far = distance_ms(leg) > 0;
}

void credit_count_first_bytes(struct session *session)
{
    struct leg *client = &session->legs[CLIENT];

    if (!session->credit)
        return;
    credit_of(client)->queued = held_by(client);
    charge(client);
}

void credit_leave(struct session *session)
{
    if (!session->credit)
        return;
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        set_charge(leg, 2 * SMALLEST_BUFFER);
        report_queued(leg, 0);
    }
    memory_budget_charge(-SMALLEST_SHARE);
    free(session->credit);
    session->credit = NULL;
}

/* The longer of the two round trips, since either can limit the flow. */
static int round_ms(const struct leg *source)
{
    return MAX(distance_ms(source), distance_ms(leg_other(source))) + 1;
}

/* Waiting for acknowledgements takes a round trip. Anything much longer is the reader's doing. */
static int stall_threshold_ms(const struct leg *source)
{
    return 2 * round_ms(source) + STALL_MARGIN_MS;
}

static bool is_stalled(const struct leg *source)
{
    int64_t since = credit_of(source)->waiting_since;

    return since && source->session->loop->now - since > stall_threshold_ms(source);
}

static bool is_slow(const struct leg *source)
{
    return source->session->loop->now < credit_of(source)->slow_until;
}

static int receive_allowance(const struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);

    return allowance_to_receive(source->session->loop->shared, distance_ms(source), credit->receive,
                                source->state.bytes_read - credit->run_began);
}

/* With only one segment under way, the peer would delay its acknowledgement. */
static int send_limit(const struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);
    const struct leg *sink = leg_other(source);
    int allowed = allowance_to_send(source->session->loop->shared, distance_ms(sink),
                                    MAX(credit->prepaid, credit->queued), is_slow(source));
    int least = credit_of(sink)->path.segment + 2 * PACKET_OVERHEAD + SMALLEST_READ;

    return MAX(allowed, least);
}

size_t credit_for_read(const struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);
    int limit = send_limit(source);

    return (size_t)MAX(MAX(limit, credit->prepaid) - credit->queued, SMALLEST_READ);
}

static void review_by(struct session *session, int64_t deadline)
{
    struct credit *credit = session->credit;

    if (credit->review_at <= deadline || session->phase != PHASE_RELAYING)
        return;
    credit->review_at = deadline;
    timers_hasten(&session->loop->timers, &session->timer, deadline);
}

void credit_note_read(struct leg *source, size_t length)
{
    struct flow_credit *credit = credit_of(source);
    int64_t now = source->session->loop->now;

    if (now >= credit->round_began + round_ms(source)) {
        credit->round_began = now;
        credit->moved = 0;
    }
    credit->moved = (int)MIN(credit->moved + (int64_t)length, LARGEST_BUFFER);
    credit->most_moved = MAX(credit->most_moved, credit->moved);
    credit->is_granted = false;
    credit->queued += (int)length + PACKET_OVERHEAD;
    if (credit->queued <= credit->prepaid)
        return;
    charge(source);
    review_by(source->session, now + REVIEW_MS);
}

void credit_note_wait(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);

    if (!credit->waiting_since)
        credit->waiting_since = source->session->loop->now;
}

void credit_grant_read(struct leg *source)
{
    credit_of(source)->is_granted = true;
}

/* Grows by more than a quarter or not at all, since a small step is not worth its system calls. */
static void grow_receive_buffer(struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);
    int64_t wanted = (int64_t)RECEIVE_FACTOR * credit->most_moved;
    int worthwhile = credit->receive + credit->receive / 4;

    if (credit->receive == 0 || wanted <= worthwhile || is_slow(source))
        return;
    int allowed = receive_allowance(source);
    if (allowed > worthwhile)
        size_receive_buffer(source, (int)MIN(wanted, allowed));
}

/* Measures and charges the flow, and lets it grow. With ample memory it pays ahead, which saves
 * measuring after each read. Otherwise its send queue is soon measured again, for others' sake. */
static void update_credit(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    struct session *session = source->session;
    bool is_ample = allowance_is_ample(session->loop->shared);

    learn_path(source);
    learn_path(leg_other(source));
    measure_send_queue(source);
    if (credit->receive == 0 || credit->memory.received > credit->memory.receive_buffer)
        measure_source(source);
    take_over_tuning_if_due(source);
    grow_receive_buffer(source);
    credit->sized_for = credit->most_moved;
    credit->prepaid =
        SMALLEST_BUFFER +
        (is_ample ? credit->queued + CLAMP(4 * credit->most_moved, LEAST_PREPAID, MIB) : 0);
    charge(source);
    review_by(session,
              session->loop->now +
                  (credit->queued > credit->prepaid ? round_ms(source) + RECOUNT_MS : REVIEW_MS));
}

bool credit_allows_read(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    struct leg *sink = leg_other(source);
    bool has_sped_up = credit->most_moved > credit->sized_for + credit->sized_for / 4 + 2 * KIB;

    if (is_stalled(source))
        credit->slow_until = source->session->loop->now + stall_threshold_ms(source);
    credit->waiting_since = 0;
    if (credit->is_granted || (credit->queued + SMALLEST_READ <= credit->prepaid && !has_sped_up))
        return true;
    update_credit(source);
    int limit = send_limit(source);
    int drain_mark = limit - MAX(limit / 8, SMALLEST_READ);
    if (credit->queued > drain_mark) {
        socket_await_drain_to(sink->socket.fd, drain_mark);
        credit->send_buffer = limit;
        credit_of(sink)->history.is_sized = true;
        return false;
    }
    if (credit->send_buffer > 0 && credit->send_buffer < limit) {
        socket_restore_send_buffer(sink->socket.fd, limit);
        credit->send_buffer = 2 * limit;
    }
    return true;
}

/* While memory is short, a buffer that is hardly used falls to a near flow's size. A buffer that is
 * far above its allowance is halved, so that flows that came first keep no more than later ones. */
static int target_size(const struct leg *source, int64_t per_round)
{
    const struct session_shared *shared = source->session->loop->shared;
    int size = credit_of(source)->receive;
    int64_t wanted = RECEIVE_FACTOR * per_round;

    if (wanted < size / 4 && allowance_is_short(shared))
        return MAX((int)wanted, allowance_at_rest(shared));
    return size > 2 * receive_allowance(source) ? size / 2 : size;
}

/* A peer keeps the window that it was offered, and loses packets if it sends more at once than the
 * smaller buffer takes. So unless that window has closed, or is filled from afar at a steady pace,
 * only a large gain is worth it. */
static void review_receive_buffer(struct leg *source, int64_t per_round)
{
    struct flow_credit *credit = credit_of(source);

    /* One slow handshake must not make a near peer a far one for good. */
    credit->knows_path &= distance_ms(source) == 0 || per_round == 0;
    learn_path(source);
    int size = target_size(source, per_round);
    int least = SEGMENTS_IN_SMALLEST_BUFFER * credit->path.segment;
    bool has_closed = is_stalled(source) && credit->memory.received >= credit->receive / 3;
    bool is_near = distance_ms(source) == 0;
    bool is_harmless = has_closed || (!is_near && per_round >= credit->receive / 4);

    size = MAX(size, is_near && !has_closed ? MAX(least, NEAR_BURST) : least);
    if (credit->receive <= size + (is_harmless ? size / 4 : LARGEST_PACKET))
        return;
    credit->has_withdrawn |= !has_closed;
    size_receive_buffer(source, size);
}

/* Before Linux 6.5, a packet that does not fit gets no answer. While the reader stalls, its sender
 * would take us for dead, so it gets back the window that it counts on. */
static bool honour_old_window(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    int64_t offered = credit->history.window_end - source->state.bytes_read;
    bool has_dropped = credit->memory.drops != credit->reviewed_drops;

    credit->reviewed_drops = credit->memory.drops;
    credit->has_withdrawn &= offered > credit->receive;
    if (!credit->has_withdrawn || !is_stalled(source))
        return false;
    if (has_dropped && allowance_fits(offered - credit->receive))
        size_receive_buffer(source, (int)offered);
    return true;
}

/* Returns whether the flow has moved or holds anything. */
static bool review_flow(struct leg *source, int64_t elapsed)
{
    struct flow_credit *credit = credit_of(source);
    int64_t moved = source->state.bytes_read - credit->reviewed_bytes;
    bool was_slow = is_stalled(source) || credit->slow_until > source->session->loop->now - elapsed;

    if (moved > 0 || credit->reported > 0 || credit->queued > 0 || source->flow.backed_up) {
        measure_source(source);
        measure_send_queue(source);
        report_queued(source, credit->memory.received + credit->queued);
    }
    take_over_tuning_if_due(source);
    if (!honour_old_window(source) && credit->receive > SMALLEST_BUFFER)
        review_receive_buffer(source,
                              was_slow ? moved * round_ms(source) / elapsed : credit->most_moved);
    credit->prepaid = SMALLEST_BUFFER;
    credit->most_moved = credit->sized_for = 0;
    credit->reviewed_bytes = source->state.bytes_read;
    if (moved == 0 || was_slow)
        credit->run_began = source->state.bytes_read;
    charge(source);
    return moved > 0 || credit->reported > 0;
}

static void recount(struct leg *source)
{
    if (credit_of(source)->queued <= credit_of(source)->prepaid)
        return;
    measure_send_queue(source);
    charge(source);
}

int64_t credit_review_due(const struct session *session)
{
    return session->credit ? session->credit->review_at : NEVER;
}

void credit_review(struct session *session)
{
    struct credit *credit = session->credit;
    int64_t now = session->loop->now;
    bool is_busy = false;
    bool can_give_back = false;

    if (now < credit->reviewed_at + REVIEW_MS) {
        recount(&session->legs[CLIENT]);
        recount(&session->legs[BACKEND]);
        credit->review_at = credit->reviewed_at + REVIEW_MS;
        return;
    }
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        is_busy |= review_flow(leg, now - credit->reviewed_at);
        can_give_back |= credit_of(leg)->memory.receive_buffer > LARGEST_PACKET;
    }
    credit->reviewed_at = now;
    credit->review_at = is_busy ? now + REVIEW_MS : can_give_back ? now + IDLE_REVIEW_MS : NEVER;
    if (!is_busy && !session->loop->shared->has_memory_limit &&
        !credit->flows[CLIENT].history.is_sized && !credit->flows[BACKEND].history.is_sized)
        credit_leave(session);
}
