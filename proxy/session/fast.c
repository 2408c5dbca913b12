/*
 * PHASE_FAST: the kernel's program carries the session, and the worker only follows it, to count
 * its bytes, time it and end it.
 *
 * The two sockets stay open, so that nothing else gets their ports, but they are stale: the program
 * keeps segments from them, and drops what they send. Whatever the peers must be told is made here,
 * from the numbers that the program has seen.
 */
#include "session/fast.h"

#include <sys/socket.h>

#include "net/route.h"
#include "net/socket.h"
#include "session/arming.h"
#include "session/credit.h"
#include "session/relay.h"
#include "session/stats.h"
#include "session/timeouts.h"

#define COARSE_CLOCK_MS 10 /* the program's clock lags by a tick at most */
#define ROUTE_LOOKUPS_PER_MS 32

static int64_t time_of(const struct session *session, uint32_t program_time)
{
    int32_t age = (int32_t)((uint32_t)session->loop->now - program_time);

    return session->loop->now - MAX(age - COARSE_CLOCK_MS, 0);
}

/* The bytes that the leg's peer has sent since the last call. */
static int64_t take_bytes(struct fast_leg *leg)
{
    uint64_t next = __atomic_load_n(&leg->next, __ATOMIC_RELAXED);
    int32_t filled = (int32_t)(__atomic_load_n(&leg->told_ack, __ATOMIC_RELAXED) - (uint32_t)next);

    next += (uint64_t)MAX(filled, 0);
    next -= leg->has_fin && (uint32_t)next == leg->fin_end;
    int64_t bytes = MAX((int64_t)(next - leg->reported), 0);
    leg->reported += (uint64_t)bytes;
    return bytes;
}

static void count_bytes(struct session *session)
{
    struct fast_pair *pair = session_pair(session);
    uint32_t progress_at = __atomic_exchange_n(&pair->progress_at, 0, __ATOMIC_SEQ_CST);

    if (progress_at)
        session->state.last_progress =
            MAX(session->state.last_progress, time_of(session, progress_at));
    stats_report_fast_bytes(
        session, (int64_t[2]){take_bytes(&pair->legs[CLIENT]), take_bytes(&pair->legs[BACKEND])});
}

/* A busy session is polled, and an idle one wakes us. The second count closes the gap between. */
void fast_count_bytes(struct session *session)
{
    if (session->phase != PHASE_FAST)
        return;
    count_bytes(session);
    __atomic_store_n(&session_pair(session)->wants_progress, !session->unreported_since,
                     __ATOMIC_SEQ_CST);
    if (!session->unreported_since)
        count_bytes(session);
    timeouts_schedule(session);
}

/* What the peer of that side has acknowledged, in the numbers of its own leg. */
static uint32_t acknowledged_by(const struct fast_pair *pair, enum side side)
{
    return pair->legs[!side].told_ack + pair->legs[!side].seq_shift;
}

/* Tells the other peer that its packets are too big for the way to that side. The number quoted
 * must be one that it has sent, and the highest stays valid longest. */
static void pass_on_mtu(const struct session *session, enum side side, uint16_t mtu)
{
    const struct fast_pair *pair = session_pair(session);
    const struct fast_leg *sender = &pair->legs[!side];
    struct bare_segment quoted = {.from = fast_tuple_remote(&sender->tuple),
                                  .to = fast_tuple_local(&sender->tuple),
                                  .seq = pair->legs[side].told_seq - sender->seq_shift};
    uint8_t packet[PACKET_MAX_SIZE];

    fast_path_send(session->loop->shared->fast_path, session->pair, !side, packet,
                   packet_write_too_big(packet, &quoted, mtu));
}

/* Without a route, the old one stays: the device may come back. */
static void follow_routes(struct session *session)
{
    struct fast_owner *owner = session_owner(session);
    uint32_t epoch = session->loop->shared->route_epoch;

    if (owner->route_epoch == epoch)
        return;
    owner->route_epoch = epoch;
    for (enum side side = CLIENT; side <= BACKEND; side++) {
        struct fast_leg *leg = &session_pair(session)->legs[side];
        struct peer remote = fast_tuple_remote(&leg->tuple);

        arming_find_route(session->loop, leg);
        leg->route.mtu = (uint32_t)route_mtu(&remote);
    }
}

static void answer_requests(struct session *session, enum side side)
{
    struct fast_leg *leg = &session_pair(session)->legs[side];
    uint16_t mtu = leg->path_mtu ? __atomic_exchange_n(&leg->path_mtu, 0, __ATOMIC_SEQ_CST) : 0;

    if (mtu)
        pass_on_mtu(session, side, mtu);
    /* A peer that has restarted answers this challenge with a reset, which ends the session. */
    if (leg->has_sent_syn && __atomic_exchange_n(&leg->has_sent_syn, false, __ATOMIC_SEQ_CST))
        arming_send_last_told(session, side);
}

/* Why the peers have ended the session themselves, or CLOSE_REASON_COUNT if they have not. */
static enum close_reason own_ending(const struct fast_pair *pair)
{
    if (fast_leg_is_finished(&pair->legs[CLIENT]) && fast_leg_is_finished(&pair->legs[BACKEND]))
        return pair->first_fin == CLIENT + 1 ? CLOSE_CLIENT_CLOSED : CLOSE_BACKEND_CLOSED;
    if (pair->reset_by)
        return pair->reset_by == CLIENT + 1 ? CLOSE_CLIENT_RESET : CLOSE_BACKEND_RESET;
    return CLOSE_REASON_COUNT;
}

/* Reads the pair, and acts on all that has happened since the last look. It may end the session. */
static void look(struct session *session)
{
    const struct fast_pair *pair = session_pair(session);

    if (own_ending(pair) != CLOSE_REASON_COUNT) {
        session_end(session, own_ending(pair));
        return;
    }
    follow_routes(session);
    for (enum side side = CLIENT; side <= BACKEND; side++) {
        answer_requests(session, side);
        if (session->legs[side].state.stream == STREAM_OPEN &&
            fast_leg_is_finished(&pair->legs[side])) {
            session->legs[side].state.stream = STREAM_FIN_SENT;
            timeouts_note_ending(session);
        }
    }
    fast_count_bytes(session);
}

/* Does what keepalive does for a socket. A peer's answer goes on to the other, who ignores it. */
static void inspect(struct session *session)
{
    const struct fast_pair *pair = session_pair(session);
    int64_t period = timeouts_inspection_period(session);
    int64_t now = session->loop->now;

    session->state.inspect_at = now + period;
    for (enum side side = CLIENT; side <= BACKEND && session->phase == PHASE_FAST; side++) {
        uint8_t *probes = &session_owner(session)->unanswered_probes[side];
        int64_t silence = now - time_of(session, pair->legs[side].heard_at);

        *probes = silence < period ? 0 : *probes;
        if (*probes >= 2 && silence >= session->slots.listener->dead_peer_timeout - period) {
            session_end(session, side == CLIENT ? CLOSE_CLIENT_VANISHED : CLOSE_BACKEND_VANISHED);
        } else if (silence >= period / 2) {
            arming_probe(session, side, acknowledged_by(pair, side));
            *probes = MIN(*probes + 1, 2);
        }
    }
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    int64_t now = session->loop->now;

    look(session);
    if (session->phase != PHASE_FAST)
        return;
    if (now >= session->state.inspect_at)
        inspect(session);
    if (session->phase == PHASE_FAST)
        timeouts_enforce(session);
    timeouts_schedule(session);
}

/* Each peer gets the other's last ACK and window, since it may not have had ours. */
static void enter(struct session *session)
{
    session->loop->shared->fast_sessions++;
    if (session->state.fast_status != FAST_STATUS_ON)
        arming_set_status(session, FAST_STATUS_ON);
    timers_cancel(&session->loop->timers, &session_owner(session)->hold_timer);
    session_stop_io(session);
    stats_report_bytes(session);
    for (enum side side = CLIENT; side <= BACKEND; side++) {
        session_pair(session)->legs[side].is_held = false;
        session_owner(session)->unanswered_probes[side] = 0;
        relay_discard(&session->legs[side]);
        socket_set_option(session->legs[side].socket.fd, SOL_SOCKET, SO_KEEPALIVE, 0);
        arming_send_last_told(session, side);
    }
    credit_leave(session); /* its sockets will never hold a byte again */
    session->state.keepalive = false;
    timeouts_start(session);
    look(session);
}

static void leave(struct session *session)
{
    count_bytes(session);
    session->loop->shared->fast_sessions--;
}

/* The relay's last requests may still complete. All that they can bring has been delivered. */

static void drop_buffer(struct io_socket *socket, int result, struct io_buffer *buffer)
{
    (void)result;
    if (buffer)
        io_release(session_of(socket)->loop->io, buffer);
}

static void ignore(struct io_socket *socket)
{
    (void)socket;
}

static const struct io_handlers handlers = {
    .received = drop_buffer, .readable = ignore, .sent = drop_buffer, .stopped = ignore};

const struct phase fast_phase = {
    .enter = enter, .on_io = &handlers, .on_deadline = on_timer, .leave = leave};

static void on_event(void *context, uint32_t number)
{
    struct session_loop *loop = context;
    struct fast_pair *pair = fast_path_pair(loop->shared->fast_path, number);

    if (!pair || loop->shared->fast_owners[number].loop != loop)
        return; /* its next owner looks at it on arrival */
    struct session *session = loop->shared->fast_owners[number].session;
    __atomic_store_n(&pair->is_pending, 0, __ATOMIC_SEQ_CST);
    if (session->phase == PHASE_FAST)
        look(session);
    else if (session->phase == PHASE_RELAYING && fast_pair_state(pair) == FAST_SWITCHED)
        session_enter(session, PHASE_FAST);
}

void fast_take_events(struct session_loop *loop)
{
    if (fast_path_take_events(loop->shared->fast_path, loop->index, on_event, loop))
        return;
    for (struct session *session = TAILQ_FIRST(&loop->sessions), *next; session; session = next) {
        next = TAILQ_NEXT(session, link);
        if (session_has_pair(session))
            on_event(loop, session->pair);
    }
}

void fast_follow_routes(struct session_loop *loop)
{
    struct session *session;
    int64_t count = 0;

    TAILQ_FOREACH (session, &loop->sessions, link)
        if (session->phase == PHASE_FAST)
            timers_hasten(&loop->timers, &session->timer,
                          loop->now + count++ / ROUTE_LOOKUPS_PER_MS);
}

void fast_resume(struct session *session)
{
    fast_pair_state(session_pair(session)); /* waits out a switch that is under way */
    arming_own(session);
    session_enter(session, PHASE_FAST);
}

/* A peer takes a reset only at exactly the number that it expects. That is the end of all that it
 * was sent, or after a loss what it has acknowledged. */
static void reset_peer(const struct session *session, enum side side)
{
    struct bare_segment reset = arming_last_told(session, side);
    uint32_t acknowledged = acknowledged_by(session_pair(session), side);

    reset.is_reset = true;
    arming_send(session, side, &reset);
    if (reset.seq == acknowledged)
        return;
    reset.seq = acknowledged;
    arming_send(session, side, &reset);
}

void fast_begin_close(struct session *session)
{
    if (!session_has_pair(session) || arming_disarm(session))
        return;
    struct fast_pair *pair = session_pair(session);
    fast_pair_state(pair); /* waits out a switch that is under way */
    bool has_ended = own_ending(pair) != CLOSE_REASON_COUNT;
    fast_pair_change_state(pair, FAST_SWITCHED, has_ended ? FAST_LINGERING : FAST_CUT);
    if (session->state.fast_status != FAST_STATUS_ON)
        arming_set_status(session, FAST_STATUS_ON);
    count_bytes(session);
    arming_disown(session);
}

/* The resets come last. A peer that expects yet another number answers with a challenge ACK, which
 * must find neither the pair nor a socket, so that the kernel resets it at that number. */
void fast_finish_close(struct session *session)
{
    if (!session_has_pair(session))
        return;
    bool is_cut = fast_pair_change_state(session_pair(session), FAST_CUT, FAST_RETIRED);
    for (enum side side = CLIENT; is_cut && side <= BACKEND; side++)
        reset_peer(session, side);
    fast_path_release(session->loop->shared->fast_path, session->pair);
}
