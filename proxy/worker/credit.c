/*
 * A flow has two sizes. Its receive buffer is a promise, which the peer can fill at any time. Its
 * send queue is all that was read and is not yet acknowledged; the flow stops reading before that
 * outgrows its size.
 *
 * Every session has the smallest share. What it has beyond that is "extra", and all extras together
 * get half of the budget at most. A size grows with what the flow moves in a round trip, but only
 * to a fraction of the extra that is still free, so some is always left for the next flow. Sizes
 * grow as bytes are read, and shrink at a review.
 *
 * While memory is ample, the kernel tunes the receive buffer, and the credit follows it. Once we
 * have set a size, we go on tuning it: the kernel grows a buffer only when a flow beats its own
 * record, which it could never do with a smaller one.
 */
#include "worker/credit.h"

#include <stdlib.h>

#include "base/ledger.h"
#include "io/socket_buffers.h"
#include "worker/session.h"

#define USUAL_FIRST_WINDOW (128 * KIB)
#define FIRST_SEND_QUEUE (32 * KIB)
#define FIRST_WINDOWS_IN_SPARE 128
#define AMPLE_SPARE (32 * MIB) /* the kernel may grow a buffer by that much in one step */

#define LARGEST_PACKET (64 * KIB) /* that a full receive buffer still takes */
#define PACKET_OVERHEAD KIB
#define SMALLEST_READ (4 * KIB)
#define SEGMENTS_IN_SMALLEST_BUFFER 3

/* In multiples of what a flow moves in a round trip. Half of a receive buffer goes to overhead, and
 * a sender in slow start doubles its rate each time. */
#define RECEIVE_FACTOR 8
#define SEND_FACTOR 4

#define NEAR_FRACTION 32 /* of the free extra; each millisecond of distance adds one such part */
#define FARTHEST_PARTS 16
#define LARGEST_PER_MS (2 * MIB)
#define LARGEST_SIZE (64 * MIB)
#define EFFICIENT_SIZE (64 * KIB) /* below it, calls cost more than the bytes */

#define REVIEW_MS 500
#define IDLE_REVIEW_MS 2000
#define HICCUP_MS 20

enum send_buffer { NEVER_SET, SET_FREE, SET_TO_DRAIN };

struct flow_credit {
    int receive;     /* the size asked for; 0 while the kernel tunes it */
    int send;        /* the most in the send queue */
    int room;        /* left of `send`, if nothing has been acknowledged since it was measured */
    int queued;      /* in the send queue, as last measured */
    int charged;     /* to the ledger */
    int reported;    /* in `queued_bytes` */
    int distance;    /* the round trip to the source in milliseconds, plus 1; 0 until known */
    int segment;     /* the largest that the source may send */
    int moved;       /* in the round trip that began at `round_began` */
    int most_moved;  /* in any round trip since the last review */
    int sized_for;   /* `most_moved` when the sizes were last chosen */
    bool is_granted; /* one read */
    enum send_buffer send_buffer; /* of the other socket */
    struct buffer_history history;
    struct socket_memory memory; /* of the source, as last measured */
    int64_t round_began;
    int64_t waiting_since; /* for the other socket, or 0 */
    int64_t slow_until;    /* its reader has kept it waiting, so larger sizes would only fill up */
    int64_t reviewed_bytes;
};

struct credit {
    struct flow_credit flows[2];
    int64_t reviewed_at;
    int64_t review_at;
};

static struct flow_credit *credit_of(const struct leg *source)
{
    return &source->session->credit->flows[leg_side(source)];
}

static int64_t free_extra(const struct worker_shared *shared)
{
    int64_t budget = ledger_budget();
    int64_t within_half = budget / 2 - shared->extra_credit;
    int64_t within_whole = budget - budget / 16 - ledger_used(); /* the rest is for new sessions */

    return MAX(MIN(within_half, within_whole), 0);
}

/* The free extra beyond half of what there can be. Below 0, memory is short. */
static int64_t spare_extra(const struct worker_shared *shared)
{
    return free_extra(shared) - ledger_budget() / 4;
}

bool credit_is_ample(const struct worker_shared *shared)
{
    return spare_extra(shared) >= AMPLE_SPARE;
}

/* A window that was offered cannot be taken back, so idle sessions must not get all of the extra.
 */
int credit_first_window(const struct worker_shared *shared)
{
    int64_t affordable = spare_extra(shared) / FIRST_WINDOWS_IN_SPARE;
    int window = USUAL_FIRST_WINDOW;

    if (credit_is_ample(shared))
        return 0;
    while (window > CREDIT_SMALLEST_BUFFER && window > affordable)
        window /= 2;
    return window;
}

bool credit_admits(int64_t sessions, int first_window)
{
    int each =
        CREDIT_SMALLEST_SHARE - CREDIT_SMALLEST_BUFFER + (first_window ?: USUAL_FIRST_WINDOW);

    return sessions * each <= ledger_budget() - ledger_used();
}

/* The most that the source can bring the kernel to hold, as of the last measurement. */
static int receive_promise(const struct leg *source)
{
    const struct socket_memory *memory = &credit_of(source)->memory;
    int size = MAX(memory->receive_buffer, memory->received);
    int64_t offered = credit_of(source)->history.window_end - source->state.bytes_read;

    return (int)CLAMP(offered, size, size + LARGEST_PACKET);
}

static void set_charge(struct leg *source, int bytes)
{
    struct flow_credit *credit = credit_of(source);
    int change = bytes - credit->charged;

    credit->charged = bytes;
    if (change == 0)
        return;
    ledger_charge(change);
    source->session->worker->shared->extra_credit += change;
}

static void charge(struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);

    set_charge(source, MAX(receive_promise(source), CREDIT_SMALLEST_BUFFER) +
                           MAX(credit->send, credit->queued));
}

static void report_queued(struct leg *source, int bytes)
{
    struct flow_credit *credit = credit_of(source);

    if (bytes != credit->reported)
        source->session->worker->shared->queued_bytes += bytes - credit->reported;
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

static int held_by(const struct flow *flow)
{
    return (int)(flow->held.start + flow->held.length + (flow->pipe ? flow->pipe->length : 0));
}

static void measure_send_queue(struct leg *source)
{
    credit_of(source)->queued =
        socket_memory(leg_other(source)->socket.fd).to_send + held_by(&source->flow);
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

static void size_send_queue(struct leg *source, int size)
{
    struct flow_credit *credit = credit_of(source);

    credit->send = size;
    if (credit->send_buffer == NEVER_SET)
        return;
    socket_free_send_buffer(leg_other(source)->socket.fd, size);
    credit->send_buffer = SET_FREE;
}

/* With less room than that, a read is not worth making. */
static int least_room(const struct flow_credit *credit)
{
    return MAX(credit->send / 4, SMALLEST_READ);
}

static void await_drain(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    struct leg *sink = leg_other(source);

    if (credit->send_buffer != SET_TO_DRAIN)
        socket_await_drain_to(sink->socket.fd, credit->send - least_room(credit));
    credit->send_buffer = SET_TO_DRAIN;
    credit_of(sink)->history.is_sized = true;
}

/* Before Linux 5.14, a buffer that began small is locked, and the kernel would never grow it. */
static void take_over_tuning_if_due(struct leg *source)
{
    const struct flow_credit *credit = credit_of(source);
    int size = credit->memory.receive_buffer;

    if (credit->receive == 0 && size > 0 &&
        (credit->history.is_sized || size < USUAL_FIRST_WINDOW / 2 ||
         !credit_is_ample(source->session->worker->shared)))
        size_receive_buffer(source, size);
}

static void attach(struct leg *source)
{
    measure_source(source);
    take_over_tuning_if_due(source);
    charge(source);
}

static void open_with(struct session *session, const struct buffer_history histories[2])
{
    struct worker *worker = session->worker;
    int send = MIN(credit_first_window(worker->shared) ?: FIRST_SEND_QUEUE, FIRST_SEND_QUEUE);
    bool is_connected = session->state.connect_us > 0;

    session->credit = malloc(sizeof(struct credit));
    if (!session->credit)
        return;
    *session->credit =
        (struct credit){.reviewed_at = worker->now, .review_at = worker->now + REVIEW_MS};
    ledger_charge(CREDIT_SMALLEST_SHARE);
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        bool was_set = histories[!leg_side(leg)].is_sized;

        *credit_of(leg) = (struct flow_credit){.send = send,
                                               .charged = 2 * CREDIT_SMALLEST_BUFFER,
                                               .send_buffer = was_set ? SET_FREE : NEVER_SET,
                                               .history = histories[leg_side(leg)],
                                               .reviewed_bytes = leg->state.bytes_read};
        if (is_connected)
            measure_send_queue(leg);
        credit_of(leg)->room = send - credit_of(leg)->queued;
        if (is_connected || leg_side(leg) == CLIENT)
            attach(leg);
        else
            charge(leg);
    }
}

void credit_open(struct session *session)
{
    if (!session->credit)
        open_with(session, (struct buffer_history[2]){0});
}

bool credit_enter(struct session *session, const struct buffer_history histories[2])
{
    const struct worker_shared *shared = session->worker->shared;

    if (!shared->has_memory_limit && credit_is_ample(shared) && !histories[CLIENT].is_sized &&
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

    if (!session->credit || !has_receive_buffer(backend))
        return;
    int window = credit_first_window(session->worker->shared);
    if (window > 0)
        socket_set_first_window(backend->socket.fd, window);
    credit_of(backend)->memory.receive_buffer = window ?: USUAL_FIRST_WINDOW;
    charge(backend);
}

void credit_finish_dial(struct session *session)
{
    if (session->credit)
        attach(&session->legs[BACKEND]);
}

void credit_count_held(struct session *session)
{
    for (struct leg *leg = session->legs; session->credit && leg < session->legs + 2; leg++) {
        credit_of(leg)->queued = MAX(credit_of(leg)->queued, held_by(&leg->flow));
        charge(leg);
    }
}

void credit_leave(struct session *session)
{
    if (!session->credit)
        return;
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        set_charge(leg, 2 * CREDIT_SMALLEST_BUFFER);
        report_queued(leg, 0);
    }
    ledger_charge(-CREDIT_SMALLEST_SHARE);
    free(session->credit);
    session->credit = NULL;
}

static void learn_path(struct leg *leg)
{
    struct flow_credit *credit = credit_of(leg);

    if (credit->distance > 0)
        return;
    struct socket_path path = socket_path(leg->socket.fd);
    credit->distance = path.round_trip_ms + 1;
    credit->segment = path.segment;
}

/* The longer of the two round trips. Either can limit the flow. */
static int round_ms(const struct leg *source)
{
    return MAX(MAX(credit_of(source)->distance, credit_of(leg_other(source))->distance), 1);
}

/* The largest size that a buffer on that leg may have now, if it is `size`. Distance earns more,
 * since there the size decides the rate. */
static int allowance(const struct leg *leg, int size)
{
    const struct worker_shared *shared = leg->session->worker->shared;
    int distance =
        credit_is_ample(shared) ? LARGEST_SIZE / LARGEST_PER_MS : MAX(credit_of(leg)->distance, 1);
    int64_t extra = free_extra(shared) + size - CREDIT_SMALLEST_BUFFER;
    int64_t part = extra * MIN(distance, FARTHEST_PARTS) / (NEAR_FRACTION + FARTHEST_PARTS);
    int64_t largest = MIN((int64_t)distance * LARGEST_PER_MS, LARGEST_SIZE);

    return (int)CLAMP(MAX(part, MIN(extra / 8, EFFICIENT_SIZE)), CREDIT_SMALLEST_BUFFER, largest);
}

/* A small step is not worth its calls. */
static int grown(const struct leg *leg, int size, int64_t wanted)
{
    int allowed = wanted > size ? (int)MIN(wanted, allowance(leg, size)) : size;

    return allowed > size + size / 4 ? allowed : size;
}

static void grow(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    int64_t in_flight = MAX(credit->most_moved, credit->queued);
    int send = grown(leg_other(source), credit->send, SEND_FACTOR * in_flight);

    if (send != credit->send)
        size_send_queue(source, send);
    if (credit->receive == 0)
        return;
    int receive = grown(source, credit->receive, (int64_t)RECEIVE_FACTOR * credit->most_moved);
    if (receive != credit->receive)
        size_receive_buffer(source, receive);
}

size_t credit_for_read(const struct leg *source)
{
    return (size_t)MAX(credit_of(source)->room, SMALLEST_READ);
}

void credit_note_read(struct leg *source, size_t length)
{
    struct flow_credit *credit = credit_of(source);
    int64_t now = source->session->worker->now;

    if (now >= credit->round_began + round_ms(source)) {
        credit->round_began = now;
        credit->moved = 0;
    }
    credit->moved = (int)MIN(credit->moved + (int64_t)length, LARGEST_SIZE);
    credit->most_moved = MAX(credit->most_moved, credit->moved);
    credit->is_granted = false;
    credit->room = (int)MAX(credit->room - (int64_t)length - PACKET_OVERHEAD, 0);
}

void credit_note_wait(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);

    if (!credit->waiting_since)
        credit->waiting_since = source->session->worker->now;
}

void credit_grant_read(struct leg *source)
{
    credit_of(source)->is_granted = true;
}

/* Waiting for acknowledgements takes a round trip. Anything much longer is the reader's doing. */
static void judge_wait(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    int64_t now = source->session->worker->now;
    int patience = 2 * round_ms(source) + HICCUP_MS;

    if (credit->waiting_since && now - credit->waiting_since > patience)
        credit->slow_until = now + patience;
}

static void schedule_review(struct session *session)
{
    struct worker *worker = session->worker;
    struct credit *credit = session->credit;

    if (credit->review_at <= worker->now + REVIEW_MS)
        return;
    credit->reviewed_at = worker->now;
    credit->review_at = worker->now + REVIEW_MS;
    timers_hasten(&worker->timers, &session->timer, credit->review_at);
}

bool credit_allows_read(struct leg *source)
{
    struct flow_credit *credit = credit_of(source);
    const struct worker *worker = source->session->worker;
    bool has_sped_up = credit->most_moved > credit->sized_for + credit->sized_for / 4 + 2 * KIB;

    judge_wait(source);
    credit->waiting_since = 0;
    if (credit->is_granted || (credit->room >= least_room(credit) && !has_sped_up))
        return true;

    learn_path(source);
    learn_path(leg_other(source));
    measure_send_queue(source);
    if (credit->most_moved > 2 * KIB || credit->history.window_end > 0)
        measure_source(source);
    take_over_tuning_if_due(source);
    if (worker->now >= credit->slow_until || credit_is_ample(worker->shared))
        grow(source);
    credit->sized_for = credit->most_moved;
    credit->room = credit->send - credit->queued;
    charge(source);
    schedule_review(source->session);
    if (credit->room >= least_room(credit))
        return true;
    await_drain(source);
    return false;
}

/* While memory is short, a size that is not used falls to a near flow's. One that is far above its
 * allowance is halved, so that flows that came first do not keep more than those that came later.
 */
static int shrunk(const struct leg *leg, int size, int64_t wanted)
{
    const struct worker_shared *shared = leg->session->worker->shared;

    if (wanted < size / 4 && spare_extra(shared) < 0)
        return (int)CLAMP(MAX(wanted, free_extra(shared) / NEAR_FRACTION), CREDIT_SMALLEST_BUFFER,
                          size);
    return size > 2 * allowance(leg, size) ? size / 2 : size;
}

static void review_receive_buffer(struct leg *source, int64_t per_round, bool is_idle)
{
    const struct flow_credit *credit = credit_of(source);
    int size = shrunk(source, credit->receive, RECEIVE_FACTOR * per_round);

    if (size == credit->receive)
        return;
    learn_path(source);
    size = MAX(size, SEGMENTS_IN_SMALLEST_BUFFER * credit->segment);
    /* An idle peer keeps the window that it was offered, and loses packets if it fills that at
     * once. It takes a real gain to be worth that. */
    if (credit->receive > (is_idle ? 2 * size + LARGEST_PACKET : size))
        size_receive_buffer(source, size);
}

/* Returns whether the flow has moved or holds anything. */
static bool review_flow(struct leg *source, int64_t elapsed)
{
    struct flow_credit *credit = credit_of(source);
    int64_t moved = source->state.bytes_read - credit->reviewed_bytes;

    if (moved > 0 || credit->reported > 0 || credit->queued > 0 || source->flow.backed_up) {
        measure_source(source);
        measure_send_queue(source);
        report_queued(source, credit->memory.received + credit->queued);
    }
    take_over_tuning_if_due(source);
    judge_wait(source);
    bool is_idle = moved == 0 && credit->reported == 0;
    bool is_slow = credit->slow_until > source->session->worker->now - elapsed;
    int64_t per_round = is_slow ? moved * round_ms(source) / elapsed : credit->most_moved;
    int send = is_idle ? CREDIT_SMALLEST_BUFFER
                       : shrunk(leg_other(source), credit->send, SEND_FACTOR * per_round);

    if (send != credit->send)
        size_send_queue(source, send);
    if (credit->receive > 0)
        review_receive_buffer(source, per_round, is_idle);
    credit->room = MIN(credit->room, credit->send - credit->queued);
    credit->most_moved = credit->sized_for = 0;
    credit->reviewed_bytes = source->state.bytes_read;
    charge(source);
    return !is_idle;
}

int64_t credit_review_due(const struct session *session)
{
    return session->credit ? session->credit->review_at : NEVER;
}

void credit_review(struct session *session)
{
    struct credit *credit = session->credit;
    int64_t now = session->worker->now;
    bool is_busy = false;
    bool can_give_back = false;

    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        is_busy |= review_flow(leg, MAX(now - credit->reviewed_at, 1));
        can_give_back |= credit_of(leg)->memory.receive_buffer > LARGEST_PACKET;
    }
    credit->reviewed_at = now;
    credit->review_at = is_busy ? now + REVIEW_MS : can_give_back ? now + IDLE_REVIEW_MS : NEVER;
    if (!is_busy && !session->worker->shared->has_memory_limit &&
        !credit->flows[CLIENT].history.is_sized && !credit->flows[BACKEND].history.is_sized)
        credit_leave(session);
}
