/* Works out when a relaying session next needs attention, and ends one whose time is up. */
#include "session/timeouts.h"

#include "net/socket.h"
#include "session/credit.h"
#include "session/pacing.h"
#include "session/stats.h"
#include "session/transport.h"

/* How long a reset waits behind bytes that the other peer does not read. */
#define RESET_GRACE_MS 30000
#define SLOWEST_DELIVERY_POLL_MS 250
#define STALLED_POLL_MS 1000
#define INSPECTIONS_PER_TIMEOUT 4
#define GOLDEN_STEP UINT64_C(0x9e3779b97f4a7c15)

/* How long a session may make no progress, and what it then ends with. */
struct limit {
    int64_t duration;
    enum close_reason reason;
};

static struct limit progress_limit(const struct session *session)
{
    const struct leg_state *client = &session->legs[CLIENT].state;
    const struct leg_state *backend = &session->legs[BACKEND].state;
    const struct listener *listener = session->slots.listener;

    if (client->broken || backend->broken)
        return (struct limit){MIN(listener->half_close_timeout, RESET_GRACE_MS),
                              session->state.reason};
    if (client->stream != STREAM_OPEN || backend->stream != STREAM_OPEN)
        return (struct limit){listener->half_close_timeout, CLOSE_HALF_CLOSE_TIMEOUT};
    return (struct limit){listener->idle_timeout, CLOSE_IDLE_TIMEOUT};
}

static int64_t progress_deadline(const struct session *session)
{
    return session->state.last_progress + progress_limit(session).duration;
}

int64_t timeouts_inspection_period(const struct session *session)
{
    return session->slots.listener->dead_peer_timeout / INSPECTIONS_PER_TIMEOUT;
}

/* When the session reaches `max_age`. Jitter from its id spreads the sessions of one burst over a
 * fifth of that age. */
static int64_t age_deadline(const struct session *session)
{
    int64_t age = session->slots.listener->max_age;
    int64_t jitter = (int64_t)((session->state.id[0] + session->state.id[1]) * GOLDEN_STEP >> 54);

    return age == NEVER ? NEVER
                        : session->state.opened_at + age - age / 10 + age * jitter / 1024 / 5;
}

void timeouts_schedule(struct session *session)
{
    struct session_loop *loop = session->loop;
    int64_t next = MIN(progress_deadline(session), session->state.inspect_at);

    if (!session_is_established(session))
        return;
    next = MIN(next, stats_report_due(session));
    next = MIN(next, age_deadline(session));
    next = MIN(next, credit_review_due(session));
    for (const struct leg *leg = session->legs; leg < session->legs + 2; leg++)
        if (leg->flow.backed_up)
            next = MIN(next, loop->now + (leg->flow.pipe ? STALL_MS : STALLED_POLL_MS));
    if (session->flushing_since) {
        int64_t waited = loop->now - session->flushing_since;

        next = MIN(next, loop->now + CLAMP(waited / 2, 1, SLOWEST_DELIVERY_POLL_MS));
    }
    timers_hasten(&loop->timers, &session->timer, next);
}

/* When the leg's peer last took bytes from the kernel's queue. A slow reader drains that for a long
 * time without waking us. */
static int64_t last_drained(struct leg *leg)
{
    int64_t now = leg->session->loop->now;
    int before = leg->state.unread;

    if (!(leg->transport == TRANSPORT_BRIDGE ? leg->codec->is_outer_unix : leg->state.is_unix))
        return now - socket_inspect(leg_outer_fd(leg)).since_sent;
    leg->state.unread = socket_unread(leg_outer_fd(leg));
    return leg->state.unread != before ? now : 0;
}

static void check_progress(struct session *session)
{
    for (struct leg *leg = session->legs;
         session->phase == PHASE_RELAYING && leg < session->legs + 2; leg++) {
        int64_t drained = last_drained(leg);

        session->state.last_progress = MAX(session->state.last_progress, drained);
    }
    if (session->loop->now >= progress_deadline(session))
        session_end(session, progress_limit(session).reason);
}

void timeouts_enforce(struct session *session)
{
    if (session->loop->now >= age_deadline(session))
        session_end(session, CLOSE_MAX_AGE);
    if (session->loop->now >= progress_deadline(session))
        check_progress(session);
}

void timeouts_start(struct session *session)
{
    int64_t latest = session->loop->now + timeouts_inspection_period(session);

    if (!session->state.inspect_at || session->state.inspect_at > latest)
        session->state.inspect_at = latest;
    timeouts_schedule(session);
}

void timeouts_review(struct session *session)
{
    session->state.keepalive = false;
    if (!session_is_established(session))
        return;
    timers_cancel(&session->loop->timers, &session->timer);
    timeouts_start(session);
    if (session->phase == PHASE_RELAYING)
        pacing_start(session);
    if (session->legs[CLIENT].is_paced) /* the timer also ended a pause */
        timers_hasten(&session->loop->timers, &session->timer, session->loop->now);
}

void timeouts_note_ending(struct session *session)
{
    session->state.last_progress = session->loop->now;
    timeouts_schedule(session);
}

void timeouts_poll_delivery(struct session *session)
{
    if (!session->flushing_since)
        session->flushing_since = session->loop->now;
    timeouts_schedule(session);
}
