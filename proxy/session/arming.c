/*
 * A request and its reply leave a quiet moment by themselves. A stream that never pauses is held:
 * its sender is shown a closed window, while the relay delivers what it has. The receiver's last
 * ACK then switches the session, and reopens the window. A hold costs a round trip, once, and ends
 * early if it does not lead there.
 */
#include "session/arming.h"

#include <netinet/tcp.h>
#include <string.h>

#include "net/route.h"
#include "net/socket.h"

#define MOST_TRIES 8                /* to get a pair */
#define LOOPBACK_SEGMENT (16 * KIB) /* from this size on, no network limits a segment */
#define UNSEEN_AFTER_MS 2000
#define HOLD_PATIENCE_MS 100 /* without progress, while there are bytes to deliver */
#define MOST_HOLDS 14

struct fast_pair *session_pair(const struct session *session)
{
    return fast_path_pair(session->loop->shared->fast_path, session->pair);
}

struct fast_owner *session_owner(const struct session *session)
{
    return &session->loop->shared->fast_owners[session->pair];
}

void arming_set_status(struct session *session, enum fast_status status)
{
    session->state.fast_status = (uint8_t)status;
    session->state.fast_countdown =
        status == FAST_STATUS_NEW || status == FAST_STATUS_ARMED ? STEPS_TO_ARM : 0;
    if (status >= FAST_STATUS_ON)
        session->loop->shared->fast_outcomes[status]++;
}

static bool is_wanted(const struct session *session)
{
    return session->loop->shared->fast_path && session->slots.listener->has_fast_path;
}

static bool has_unix_leg(const struct session *session)
{
    return session->legs[CLIENT].state.is_unix || session->legs[BACKEND].state.is_unix;
}

void arming_prepare_dial(struct session *session)
{
    int fd = session->legs[BACKEND].socket.fd;

    if (!is_wanted(session) || has_unix_leg(session))
        return;
    struct tcp_traits client = socket_traits(session->legs[CLIENT].socket.fd);
    uint32_t strip = (client.has_timestamps ? 0 : FAST_STRIP_TIMESTAMPS) |
                     (client.has_sack ? 0 : FAST_STRIP_SACK);
    if (client.send_size > 0 && client.send_size < LOOPBACK_SEGMENT)
        socket_set_option(fd, IPPROTO_TCP, TCP_MAXSEG,
                          client.send_size + (client.has_timestamps ? TCPOLEN_TSTAMP_APPA : 0));
    if (strip)
        fast_path_strip_options(session->loop->shared->fast_path, fd, strip);
}

void arming_start(struct session *session, bool has_tls)
{
    if (is_wanted(session))
        arming_set_status(session, has_tls                 ? FAST_STATUS_TLS
                                   : has_unix_leg(session) ? FAST_STATUS_UNIX
                                                           : FAST_STATUS_NEW);
}

/* Segments to peers. */

struct bare_segment arming_last_told(const struct session *session, enum side side)
{
    const struct fast_pair *pair = session_pair(session);
    const struct fast_leg *leg = &pair->legs[side];

    return (struct bare_segment){.from = fast_tuple_local(&leg->tuple),
                                 .to = fast_tuple_remote(&leg->tuple),
                                 .seq = leg->told_seq,
                                 .ack = leg->told_ack,
                                 .window = leg->told_window,
                                 .has_timestamps = pair->has_timestamps,
                                 .timestamp = leg->told_timestamp,
                                 .echo = leg->timestamp};
}

void arming_send(const struct session *session, enum side side, const struct bare_segment *segment)
{
    uint8_t packet[PACKET_MAX_SIZE];

    fast_path_send(session->loop->shared->fast_path, session->pair, side, packet,
                   packet_write_segment(packet, segment));
}

void arming_send_last_told(const struct session *session, enum side side)
{
    struct bare_segment segment = arming_last_told(session, side);

    arming_send(session, side, &segment);
}

void arming_probe(const struct session *session, enum side side, uint32_t acknowledged)
{
    struct bare_segment probe = arming_last_told(session, side);

    probe.seq = acknowledged - 1;
    arming_send(session, side, &probe);
}

/* Holds. */

static void stop_holding(struct session *session, enum side side)
{
    struct fast_leg *leg = &session_pair(session)->legs[side];

    if (__atomic_exchange_n(&leg->is_held, false, __ATOMIC_SEQ_CST))
        arming_send_last_told(session, side);
}

void arming_end_hold(struct session *session)
{
    timers_cancel(&session->loop->timers, &session_owner(session)->hold_timer);
    stop_holding(session, CLIENT);
    stop_holding(session, BACKEND);
}

/* The number, on the other leg, after all that has come from that side. */
static uint32_t end_of_stream(const struct fast_pair *pair, enum side side)
{
    return (uint32_t)pair->legs[side].next + fast_seq_shift(pair, (int)side);
}

static bool has_bytes_to_send(const struct fast_pair *pair, enum side side)
{
    return end_of_stream(pair, side) != pair->legs[!side].told_seq;
}

/* If the relay only waits for an ACK, it is asked for, since the receiver may delay it by 40 ms. */
static void hasten_ack(const struct session *session, enum side side)
{
    const struct fast_pair *pair = session_pair(session);
    const struct fast_leg *receiver = &pair->legs[!side];

    if (!has_bytes_to_send(pair, side) && end_of_stream(pair, side) != receiver->ack)
        arming_probe(session, !side, receiver->ack);
}

/* Small messages are never held: for them a round trip is a long time. */
static bool is_bulk(const struct session *session, enum side side)
{
    return session->legs[side].flow.bulk_reads_left > 0;
}

/* A peer that cannot send may stop reading, as an echo server does. So a second stream is held only
 * once its sender has been given all of the first. */
static void hold_second_if_due(struct session *session)
{
    struct fast_pair *pair = session_pair(session);
    enum side second = pair->legs[CLIENT].is_held ? BACKEND : CLIENT;

    if (pair->legs[second].is_held || !is_bulk(session, second) || has_bytes_to_send(pair, !second))
        return;
    pair->legs[second].is_held = true;
    session_owner(session)->progress_at = session->loop->now;
}

/* After one try in each order, holds that have kept a sender waiting in vain become rare. They end
 * at last, since none can succeed once the relay has dropped an urgent byte. */
static void give_up_hold(struct session *session, bool has_held_both)
{
    struct fast_owner *owner = session_owner(session);
    int64_t pause = owner->round_trip_ms;

    if (has_held_both && owner->holds > 0)
        pause += HOLD_PATIENCE_MS / 4;
    arming_end_hold(session);
    owner->holds++;
    owner->next_hold_at =
        owner->holds < MOST_HOLDS ? session->loop->now + (pause << owner->holds) : NEVER;
}

/* To hold one sender while its bytes drain costs nothing, so that lasts while they move. A sender
 * with nothing left to drain is only being delayed, and so is the first of two. */
static void on_hold_timer(struct timer *timer)
{
    struct fast_owner *owner = CONTAINER_OF(timer, struct fast_owner, hold_timer);
    struct session *session = owner->session;
    const struct fast_pair *pair = session_pair(session);
    int64_t now = session->loop->now;
    int64_t patience = 3 * (int64_t)owner->round_trip_ms;
    bool is_draining = false;
    uint32_t mark = 0;

    hold_second_if_due(session);
    for (enum side side = CLIENT; side <= BACKEND; side++) {
        if (!pair->legs[side].is_held)
            continue;
        mark += (uint32_t)pair->legs[side].next + pair->legs[!side].ack;
        is_draining |= has_bytes_to_send(pair, side);
    }
    bool holds_both = pair->legs[CLIENT].is_held && pair->legs[BACKEND].is_held;
    if (mark == owner->last_mark) {
        hasten_ack(session, CLIENT);
        hasten_ack(session, BACKEND);
    } else if (!holds_both) {
        owner->progress_at = now;
    }
    owner->last_mark = mark;
    if (now - owner->progress_at >= patience + (is_draining || holds_both ? HOLD_PATIENCE_MS : 0))
        give_up_hold(session, holds_both);
    else
        timers_set(&session->loop->timers, timer,
                   now + MAX(owner->round_trip_ms,
                             MIN((now - owner->next_hold_at) / 8, HOLD_PATIENCE_MS)));
}

/* Of two streams the client's is held first, since the backend's may be the answer to it. */
static void hold_if_bulk(struct leg *source)
{
    struct session *session = source->session;
    struct fast_owner *owner = session_owner(session);
    enum side side = leg_side(source);
    int64_t now = session->loop->now;

    if (timer_is_set(&owner->hold_timer)) {
        hold_second_if_due(session);
        return;
    }
    if (!is_bulk(session, side) || now < owner->next_hold_at)
        return;
    if (is_bulk(session, !side))
        side = owner->holds % 2 ? BACKEND : CLIENT;
    session_pair(session)->legs[side].is_held = true;
    owner->next_hold_at = owner->progress_at = now; /* the first is also when this hold began */
    timers_set(&session->loop->timers, &owner->hold_timer, now + owner->round_trip_ms);
}

/* Arming. */

void arming_own(struct session *session)
{
    struct session_loop *loop = session->loop;
    struct fast_owner *owner = session_owner(session);
    struct fast_pair *pair = session_pair(session);

    owner->session = session;
    owner->hold_timer = (struct timer){.expire = on_hold_timer};
    owner->armed_at = loop->now;
    owner->round_trip_ms = MAX(owner->round_trip_ms, 1);
    owner->loop = loop;
    pair->worker = fast_path_ring_of(loop->shared->fast_path, loop->index);
    __atomic_store_n(&pair->is_pending, 0, __ATOMIC_SEQ_CST);
}

void arming_disown(struct session *session)
{
    arming_end_hold(session);
    session_owner(session)->loop = NULL;
}

bool arming_disarm(struct session *session)
{
    if (!fast_pair_change_state(session_pair(session), FAST_ARMED, FAST_RETIRED))
        return false;
    arming_disown(session);
    uint32_t number = session->pair;
    session->header_shift = session_pair(session)->header_shift;
    arming_set_status(session, FAST_STATUS_NEW);
    fast_path_release(session->loop->shared->fast_path, number);
    return true;
}

/* A packet for this host needs a route that the kernel looks up, and that finds one by way of
 * loopback only for a loopback address. */
bool arming_find_route(struct session_loop *loop, struct fast_leg *leg)
{
    struct peer local = fast_tuple_local(&leg->tuple);
    struct peer remote = fast_tuple_remote(&leg->tuple);
    union address address = peer_to_address(&remote);
    struct next_hop hop;

    if (route_find(loop->route_fd, &local, &remote, &hop) < 0 ||
        (hop.is_local && !address_is_loopback(&address)))
        return false;
    struct fast_route route = {.ifindex = hop.ifindex,
                               .family = hop.address.kind == PEER_IPV4 ? AF_INET : AF_INET6};
    route.former_ifindex =
        hop.ifindex == leg->route.ifindex ? leg->route.former_ifindex : leg->route.ifindex;
    memcpy(route.next_hop, hop.address.ip, peer_ip_size(hop.address.kind));
    route.family = hop.is_local ? 0 : route.family;
    leg->route = route;
    return true;
}

/* A peer's own limit shows in what we may send it, since both come from its device. */
static bool segments_fit(const struct tcp_traits *sender, const struct tcp_traits *receiver)
{
    return MIN(sender->receive_size, sender->send_size) <= receiver->send_size ||
           (receiver->send_size >= LOOPBACK_SEGMENT && sender->mtu <= receiver->mtu);
}

/* Fills in the model of the session's pair. Returns FAST_STATUS_ARMED, or why it can have none. */
static enum fast_status describe(struct session *session, struct fast_pair *model,
                                 int *round_trip_us)
{
    struct tcp_traits traits[2];
    enum peer_kind kinds[2];

    for (enum side side = CLIENT; side <= BACKEND; side++) {
        int fd = session->legs[side].socket.fd;
        struct peer local = socket_local(fd);
        struct peer remote =
            socket_remote(fd, side == CLIENT ? session->state.family
                                             : session->slots.backend->address.any.sa_family);

        traits[side] = socket_traits(fd);
        if (!traits[side].is_established)
            return FAST_STATUS_HALF_CLOSED;
        kinds[side] = remote.kind;
        model->legs[side] = (struct fast_leg){.tuple = fast_tuple_of(&local, &remote),
                                              .peer_scale = traits[side].peer_scale,
                                              .own_scale = traits[side].own_scale};
    }
    if (kinds[CLIENT] != kinds[BACKEND])
        return FAST_STATUS_FAMILY;
    if (traits[CLIENT].has_timestamps != traits[BACKEND].has_timestamps ||
        traits[CLIENT].has_sack != traits[BACKEND].has_sack)
        return FAST_STATUS_OPTIONS;
    if (!segments_fit(&traits[CLIENT], &traits[BACKEND]) ||
        !segments_fit(&traits[BACKEND], &traits[CLIENT]))
        return FAST_STATUS_SEGMENT_SIZE;
    /* The near peer has learnt a short round trip, and BBR sizes its window by that for 10 s. */
    if (MAX(traits[CLIENT].round_trip_us, traits[BACKEND].round_trip_us) / 1000 >=
        session->slots.listener->fast_path_max_rtt)
        return FAST_STATUS_DISTANCE;
    model->has_timestamps = traits[CLIENT].has_timestamps;
    model->has_ecn = traits[CLIENT].has_ecn && traits[BACKEND].has_ecn;
    *round_trip_us = traits[CLIENT].round_trip_us + traits[BACKEND].round_trip_us;
    for (enum side side = CLIENT; side <= BACKEND; side++) {
        if (!arming_find_route(session->loop, &model->legs[side]))
            return FAST_STATUS_ROUTE;
        model->legs[side].route.mtu = (uint32_t)traits[side].mtu;
    }
    return FAST_STATUS_ARMED;
}

static enum fast_status arm(struct session *session)
{
    struct session_shared *shared = session->loop->shared;
    uint32_t route_epoch = shared->route_epoch;
    int round_trip_us = 0;

    if (!is_wanted(session))
        return FAST_STATUS_OFF;
    struct fast_pair model = {.header_shift = session->header_shift,
                              .worker = fast_path_ring_of(shared->fast_path, session->loop->index)};
    enum fast_status status = describe(session, &model, &round_trip_us);
    if (status != FAST_STATUS_ARMED)
        return status;
    uint32_t number = fast_path_arm(shared->fast_path, &model);
    if (number == FAST_NO_PAIR)
        return ++session->state.fast_tries < MOST_TRIES ? FAST_STATUS_NEW : FAST_STATUS_FULL;
    session->pair = number;
    struct fast_owner *owner = session_owner(session);
    owner->route_epoch = route_epoch;
    owner->round_trip_ms = round_trip_us / 1000 + 1;
    owner->next_hold_at = 0;
    owner->holds = 0;
    arming_own(session);
    return FAST_STATUS_ARMED;
}

static bool is_seen(const struct fast_leg *leg)
{
    return leg->sightings == 2 && leg->heard_at;
}

static enum fast_status tend_armed(struct leg *source)
{
    struct session *session = source->session;
    const struct fast_pair *pair = session_pair(session);
    bool are_seen = is_seen(&pair->legs[CLIENT]) && is_seen(&pair->legs[BACKEND]);

    if (pair->is_closing)
        return arming_disarm(session) ? FAST_STATUS_HALF_CLOSED : FAST_STATUS_ARMED;
    if (are_seen)
        hold_if_bulk(source);
    else if (session->loop->now > session_owner(session)->armed_at + UNSEEN_AFTER_MS &&
             ++session->state.fast_tries >= MOST_TRIES && arming_disarm(session))
        return FAST_STATUS_UNSEEN;
    return FAST_STATUS_ARMED;
}

void arming_review(struct session *session)
{
    if (session->state.fast_status == FAST_STATUS_ARMED && !is_wanted(session) &&
        arming_disarm(session))
        arming_set_status(session, FAST_STATUS_OFF);
}

void arming_advance(struct leg *source)
{
    struct session *session = source->session;

    if (session->phase != PHASE_RELAYING)
        return;
    arming_set_status(session, session_has_pair(session) ? tend_armed(source) : arm(session));
    /* Until a stream is held, the receive buffer grows, and all that it takes is relayed. */
    if (session_has_pair(session) && is_bulk(session, leg_side(source)))
        session->state.fast_countdown = 1;
}
