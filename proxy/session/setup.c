/* PHASE_NEW: opens a session, admits its client by the listener's rules, and routes it. */
#include "session/setup.h"

#include <stdlib.h>
#include <string.h>

#include "net/intercept.h"
#include "net/socket.h"
#include "session/credit.h"
#include "session/stats.h"

#define SERIAL_BITS 48 /* of a session id; the worker's number is above them */

static int client_fd(const struct setup *setup)
{
    return setup->session->legs[CLIENT].socket.fd;
}

const struct peer *setup_server(struct setup *setup)
{
    if (setup->server.kind == PEER_ANY)
        setup->server = socket_local(client_fd(setup));
    return &setup->server;
}

static bool refuse(struct session *session, enum close_reason reason)
{
    session_end(session, reason);
    return false;
}

/* The original destination comes from the kernel alone: a PROXY header must not choose where we
 * connect. */
static bool find_original_destination(struct setup *setup, const struct peer *bound)
{
    enum original_destination mode = setup->policy->original_destination;
    struct peer *destination = &setup->original_destination;

    if (mode == DESTINATION_OFF)
        return true;
    bool found = mode == DESTINATION_REDIRECT
                     ? intercept_by_redirect(client_fd(setup), destination)
                     : intercept_by_tproxy(client_fd(setup), bound, destination);
    setup->server = *destination;
    return found || refuse(setup->session, CLOSE_NOT_REDIRECTED);
}

static void preread_or_route(struct session *session, bool expects_header)
{
    session->setup->preread.expects_header = expects_header;
    if (expects_header || session->setup->policy->routes.need_hello)
        session_enter(session, PHASE_PREREAD);
    else
        setup_route(session, NULL, CLOSE_NO_ROUTE);
}

/* Admits a session by its socket's peer. None of its bytes may have been taken for a PROXY
 * header. */
static void admit_peer(struct session *session)
{
    const struct policy *policy = session->setup->policy;
    enum peer_trust trust = policy_trust(policy, policy->needs_client ? session_client(session)
                                                                      : &session->state.client);

    session->setup->is_direct = trust == PEER_DIRECT;
    if (trust == PEER_SENDS_HEADER && session->slots.client) { /* it was counted as itself */
        clients_leave(session->slots.client);
        session->slots.client = NULL;
    }
    if (trust == PEER_REFUSED)
        session_end(session, CLOSE_UNTRUSTED_PEER);
    else if (trust == PEER_SENDS_HEADER || setup_admit(session))
        preread_or_route(session, trust == PEER_SENDS_HEADER);
}

/* Admits a resumed session whose PROXY header has been read. The header counts only if its sender
 * is still trusted. */
static void admit_behind_header(struct session *session)
{
    struct peer sender = socket_remote(client_fd(session->setup), session->state.family);
    enum peer_trust trust = policy_trust(session->setup->policy, &sender);

    if (trust == PEER_REFUSED ||
        (trust == PEER_DIRECT && !peer_equal(&sender, session_client(session))))
        session_end(session, CLOSE_UNTRUSTED_PEER);
    else if (setup_admit(session))
        preread_or_route(session, false);
}

void setup_open(struct session_loop *loop, const struct accept_context *context, int fd)
{
    struct session_slots slots = {.listener = context->policy->listener};
    struct session *session = session_create(loop, NULL);

    listener_add_session(slots.listener);
    counter_add_shared(&slots.listener->counters.sessions_total, 1);
    if (!session) {
        socket_close(fd, false);
        session_count_ending(loop, &slots, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    session->slots = slots;
    session->state.opened_at = loop->now;
    session->state.family = (uint8_t)context->family;
    session->state.id[0] = loop->shared->process_id;
    session->state.id[1] = (uint64_t)loop->index << SERIAL_BITS | loop->sessions_opened++;
    session->legs[CLIENT].socket.fd = fd;
    session->legs[CLIENT].state.is_unix = context->family == AF_UNIX;
    session->setup =
        credit_enter(session, (struct buffer_history[2]){0}) ? malloc(sizeof(struct setup)) : NULL;
    if (!session->setup) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    *session->setup = (struct setup){.session = session,
                                     .snapshot = snapshot_retain(context->snapshot),
                                     .policy = context->policy};
    if (find_original_destination(session->setup, &context->bound))
        admit_peer(session);
}

void setup_refuse(struct session_loop *loop, int fd, enum close_reason reason)
{
    socket_close(fd, false);
    counter_add(&loop->counters.closed[reason], 1);
}

void setup_resume(struct session *session)
{
    struct setup *setup = session->setup;
    const struct policy *policy = snapshot_find(session->loop->snapshot, session->slots.listener);

    setup->session = session;
    if (policy) {
        snapshot_release(setup->snapshot);
        setup->snapshot = snapshot_retain(session->loop->snapshot);
        setup->policy = policy;
    }
    if (!setup->policy)
        session_end(session, CLOSE_NO_ROUTE);
    else if (setup->preread.expects_header || setup->is_direct)
        admit_peer(session);
    else
        admit_behind_header(session);
}

bool setup_admit(struct session *session)
{
    static const enum close_reason reasons[] = {[CLIENT_AT_CAP] = CLOSE_CLIENT_LIMIT,
                                                [CLIENT_TOO_FAST] = CLOSE_CLIENT_RATE,
                                                [CLIENT_NO_MEMORY] = CLOSE_OUT_OF_RESOURCES};
    const struct setup *setup = session->setup;
    struct client_table *clients = setup->policy->clients;

    if (!policy_allows(setup->policy, setup->policy->needs_client ? session_client(session)
                                                                  : &session->state.client))
        return refuse(session, CLOSE_DENIED);
    if (session->slots.client || !policy_limits(setup->policy, &session->state.client))
        return true;
    enum client_verdict verdict =
        clients_admit(clients, &session->state.client, session->loop->now, &session->slots.client);
    return verdict == CLIENT_ADMITTED || refuse(session, reasons[verdict]);
}

/* The slot is taken only after routing, so that clients who stall in preread take none from
 * others. */
static bool take_listener_slot(struct session *session)
{
    struct listener *listener = session->slots.listener;

    if (session->slots.has_listener_slot)
        return true;
    session->slots.has_listener_slot =
        count_take_slot(&listener->admitted, listener->max_connections);
    return session->slots.has_listener_slot || refuse(session, CLOSE_LISTENER_FULL);
}

static bool use_original_destination(struct setup *setup)
{
    if (setup->original_destination.kind == PEER_ANY) /* it came in under another config */
        return refuse(setup->session, CLOSE_NOT_REDIRECTED);
    union address address = peer_to_address(&setup->original_destination);
    char name[ADDRESS_TEXT_SIZE];

    setup->dial.destination =
        backend_create(setup->dial.routed->upstream, address_format(&address, name), &address);
    if (!setup->dial.destination)
        return refuse(setup->session, CLOSE_OUT_OF_RESOURCES);
    setup->dial.destination->is_usable = true;
    setup->dial.destination->source_turn = setup->session->state.id[1];
    return true;
}

void setup_route(struct session *session, const struct client_hello *hello,
                 enum close_reason if_unrouted)
{
    struct setup *setup = session->setup;
    const struct policy *policy = setup->policy;
    const struct route *route = routes_find(
        &policy->routes,
        policy->routes.need_client ? session_client(session) : &session->state.client, hello);
    struct leg *client = &session->legs[CLIENT];

    if (hello && *hello->name && !session->server_name &&
        !(session->server_name = strdup(hello->name))) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    setup->dial.routed = route ? route->pool : policy->pool;
    if (!setup->dial.routed) {
        session_end(session, route ? CLOSE_ROUTE_REFUSED : if_unrouted);
        return;
    }
    if (!take_listener_slot(session) ||
        (!route && policy->original_destination != DESTINATION_OFF &&
         !use_original_destination(setup)))
        return;
    if (client->flow.held.length > client->state.bytes_read)
        stats_add_bytes(client, client->flow.held.length - (size_t)client->state.bytes_read,
                        PATH_COPY);
    session_enter(session, PHASE_DIALLING);
}

/* A session is in this phase only within the call that opens or resumes it. */
const struct phase new_phase = {0};
