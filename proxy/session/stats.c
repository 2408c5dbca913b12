/* Adds a session's numbers to the counters of its listener, pool and backend, and writes its log
 * records. */
#include "session/stats.h"

#include <inttypes.h>
#include <string.h>

#include "session/client.h"
#include "session/transport.h"

#define REPORT_MS 500
#define LOG_BATCH_MS 100

/* The shared counters that a session adds to: its listener's, and its pool's and backend's if it
 * has them. */
struct counter_list {
    struct counters *items[3];
    size_t count;
};

/* The upstream of the session's backend, which may be a fallback's; or else that of the pool it was
 * routed to; or NULL. */
static struct upstream *upstream_of(const struct session *session)
{
    if (session->slots.backend)
        return session->slots.backend->upstream;
    return session->setup && session->setup->dial.routed ? session->setup->dial.routed->upstream
                                                         : NULL;
}

static struct counter_list counter_list_of(const struct session *session)
{
    struct counter_list list = {{&session->slots.listener->counters}, 1};
    struct upstream *upstream = upstream_of(session);

    if (upstream)
        list.items[list.count++] = &upstream->counters;
    if (session->slots.backend)
        list.items[list.count++] = &session->slots.backend->counters;
    return list;
}

void stats_schedule_report(struct session *session)
{
    struct session_loop *loop = session->loop;

    if (session->unreported_since) {
        stats_report_bytes(session);
        return;
    }
    session->unreported_since = loop->now;
    if (session->phase == PHASE_RELAYING)
        timers_hasten(&loop->timers, &session->timer, stats_report_due(session));
}

int64_t stats_report_due(const struct session *session)
{
    return session->unreported_since ? session->unreported_since + REPORT_MS : NEVER;
}

void stats_report_bytes(struct session *session)
{
    struct counter_list list = counter_list_of(session);
    int64_t totals[2] = {0};

    if (!session->unreported_since)
        return;
    for (enum side side = CLIENT; side <= BACKEND; side++) {
        for (enum relay_path path = 0; path < RELAYED_PATHS; path++) {
            uint32_t *bytes = &session->legs[side].unreported[path];

            for (size_t index = 0; *bytes != 0 && index < list.count; index++)
                counter_add_shared(&list.items[index]->bytes[side][path], *bytes);
            totals[side] += *bytes;
            *bytes = 0;
        }
    }
    client_count_bytes(session, totals);
    session->state.rate = (float)((totals[CLIENT] + totals[BACKEND]) * 1000) /
                          (float)MAX(session->loop->now - session->unreported_since, 1);
    session->unreported_since = 0;
}

void stats_report_fast_bytes(struct session *session, const int64_t bytes[2])
{
    struct counter_list list = counter_list_of(session);
    int64_t total = bytes[CLIENT] + bytes[BACKEND];
    int64_t elapsed = session->loop->now - session->unreported_since;

    for (enum side side = CLIENT; total > 0 && side <= BACKEND; side++) {
        session->legs[side].state.bytes_read += bytes[side];
        counter_add(&session->loop->counters.bytes[side][PATH_FAST], bytes[side]);
        for (size_t index = 0; index < list.count; index++)
            counter_add_shared(&list.items[index]->bytes[side][PATH_FAST], bytes[side]);
    }
    client_count_bytes(session, bytes);
    if (session->unreported_since && elapsed > 0)
        session->state.rate = (float)(total * 1000) / (float)elapsed;
    session->unreported_since = total > 0 ? session->loop->now : 0;
}

int64_t stats_rate(const struct session *session)
{
    bool is_quiet = session->loop->now - session->state.last_progress > 2 * REPORT_MS;

    return is_quiet ? 0 : (int64_t)session->state.rate;
}

void stats_add_retry(struct session *session)
{
    struct counter_list list = counter_list_of(session);

    if (session->state.retries < UINT8_MAX)
        session->state.retries++;
    counter_add(&session->loop->counters.retries, 1);
    for (size_t index = 0; index < list.count; index++)
        counter_add_shared(&list.items[index]->retries, 1);
}

void stats_add_connect(struct session *session, int64_t microseconds)
{
    struct backend *backend = session->slots.backend;

    session->state.connect_us = (uint32_t)MAX(microseconds, 1);
    counter_add_shared(&backend->counters.sessions_total, 1);
    counter_add_shared(&backend->upstream->counters.sessions_total, 1);
    histogram_add(&backend->upstream->connect_times, connect_bounds, microseconds);
}

static enum record_state state_of(const struct session *session)
{
    if (session->phase == PHASE_PREREAD)
        return RECORD_PREREAD;
    if (session->phase == PHASE_HANDSHAKE)
        return RECORD_HANDSHAKE;
    if (session->setup)
        return session->phase == PHASE_QUEUED ? RECORD_QUEUED : RECORD_CONNECTING;
    return session->legs[CLIENT].state.stream == STREAM_OPEN &&
                   session->legs[BACKEND].state.stream == STREAM_OPEN
               ? RECORD_OPEN
               : RECORD_HALF_CLOSED;
}

void stats_describe(struct session *session, struct session_record *record)
{
    const struct session_state *state = &session->state;
    const struct upstream *upstream = upstream_of(session);
    int64_t now = session->loop->now;

    record->worker = (uint16_t)session->loop->index;
    record->reason = state->reason;
    record->retries = state->retries;
    record->fast_status = state->fast_status;
    record->state = record_states[state_of(session)];
    memcpy(record->id, state->id, sizeof(record->id));
    record->taken_at = now;
    record->duration_ms = now - state->opened_at;
    record->idle_ms = now - MAX(state->last_progress, state->opened_at);
    record->queue_ms = state->queue_ms;
    record->connect_us = state->connect_us ? (int64_t)state->connect_us : -1;
    record->bytes[CLIENT] = session->legs[CLIENT].state.bytes_read;
    record->bytes[BACKEND] = session->legs[BACKEND].state.bytes_read;
    record->rate = stats_rate(session);
    for (int side = CLIENT; side <= BACKEND; side++)
        record->fds[side] = session->setup ? -1 : leg_outer_fd(&session->legs[side]);
    record->client = *session_client(session);
    record_set_names(
        record, (const char *[]){session->slots.listener->name, upstream ? upstream->name : NULL,
                                 session->slots.backend ? session->slots.backend->name : NULL,
                                 session->server_name, session_tls_fact(session, TLS_FACT_VERSION),
                                 session_tls_fact(session, TLS_FACT_CIPHER),
                                 session_tls_fact(session, TLS_FACT_CLIENT_NAME)});
}

void stats_submit_log(struct timer *timer)
{
    access_log_submit(&CONTAINER_OF(timer, struct session_loop, submit_log)->log_batch);
}

static void log_ending(struct session *session)
{
    const struct close_reason_info *reason = &close_reasons[session->state.reason];
    struct session_loop *loop = session->loop;
    char id[SESSION_ID_SIZE];
    struct session_record record;

    if (access_log_is_on()) {
        stats_describe(session, &record);
        access_log_add(&loop->log_batch, &record);
        timers_hasten(&loop->timers, &loop->submit_log, loop->now + LOG_BATCH_MS);
    }
    if (log_enabled(LOG_LEVEL_DEBUG))
        log_debug("session ended: id %s, listener %s, backend %s, %" PRId64 " bytes in, %" PRId64
                  " bytes out, %s (%s)",
                  session_id_format(session->state.id, id), session->slots.listener->name,
                  session->slots.backend ? session->slots.backend->name : "none",
                  session->legs[CLIENT].state.bytes_read, session->legs[BACKEND].state.bytes_read,
                  reason->name, reason->meaning);
}

void stats_close(struct session *session)
{
    struct counter_list list = counter_list_of(session);

    if (session_is_bridge(session)) /* the process that has taken over counts it */
        return;
    client_count_ending(session);
    stats_report_bytes(session);
    for (size_t index = 0; index < list.count; index++)
        counter_add_shared(&list.items[index]->closed[session->state.reason], 1);
    if (session->state.connect_us)
        histogram_add(&session->slots.backend->upstream->durations, duration_bounds,
                      (session->loop->now - session->state.opened_at) * 1000);
    log_ending(session);
}
