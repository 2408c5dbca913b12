/* A multishot accept does not tell the peer's address, and asking takes a system call. So when
 * sessions come fast, and nothing else needs their address, only a sample of the short ones is
 * counted. */
#include "session/client.h"

#include <string.h>

#define ALWAYS_COUNTED (64 * KIB) /* beside relaying that much, the call costs nothing */

bool client_is_unknown(const struct session *session)
{
    return session->setup && session->setup->preread.expects_header;
}

bool client_is_banned(struct session *session)
{
    struct session_loop *loop = session->loop;

    return bans_exist(&loop->shared->bans, loop->now) &&
           bans_contain(&loop->shared->bans, session_client(session), loop->now);
}

static void count(struct session *session, struct client_activity activity)
{
    if (session->slots.client_weight > 0)
        top_clients_add(session->loop->top_clients, session_client(session), &activity,
                        session->loop->now);
}

void client_count_opening(struct session *session)
{
    struct session_slots *slots = &session->slots;
    bool is_free = session->state.client.kind != PEER_ANY || access_log_is_on();

    if (slots->is_client_counted)
        return;
    slots->is_client_counted = true;
    slots->client_weight =
        is_free ? 1 : top_clients_sample(session->loop->top_clients, session->loop->now);
    count(session, (struct client_activity){.opened = slots->client_weight});
}

/* A session that came from another process was never counted as new here, and has no weight. */
void client_count_bytes(struct session *session, const int64_t bytes[2])
{
    struct session_slots *slots = &session->slots;
    int64_t total = bytes[CLIENT] + bytes[BACKEND];

    if (total == 0)
        return;
    if (session->phase != PHASE_CLOSING || total >= ALWAYS_COUNTED || !slots->is_client_counted)
        slots->client_weight = 1;
    count(session, (struct client_activity){.bytes = {bytes[CLIENT] * slots->client_weight,
                                                      bytes[BACKEND] * slots->client_weight}});
}

/* A session that ends before its PROXY header is counted for its socket's peer. */
void client_count_ending(struct session *session)
{
    if (!session->setup)
        return;
    client_count_opening(session);
    if (strcmp(close_reasons[session->state.reason].ended_by, "proxy") == 0)
        count(session, (struct client_activity){.refused = session->slots.client_weight});
}
