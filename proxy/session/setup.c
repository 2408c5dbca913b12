/* PHASE_NEW: opens a session, admits its client by the listener's rules, and routes it. */
#include "session/setup.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory_budget.h"
#include "net/intercept.h"
#include "net/socket.h"
#include "proto/postgres_start.h"
#include "session/allowance.h"
#include "session/client.h"
#include "session/credit.h"
#include "session/stats.h"
#include "session/transport.h"

#define SERIAL_BITS 48 /* of a session id; the worker's number is above them */

static int client_fd(const struct setup *setup)
{
    return leg_outer_fd(&setup->session->legs[CLIENT]);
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
    const struct codec *codec = session->legs[CLIENT].codec;

    session->setup->preread.expects_header = expects_header;
    if (codec && codec->is_ready)
        setup_route_secured(session);
    else if (codec)
        session_enter(session, PHASE_HANDSHAKE);
    else if (expects_header || session->setup->policy->routes.need_hello)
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

    if (trust == PEER_SENDS_HEADER && (session->legs[CLIENT].codec || session->setup->postgres))
        trust = PEER_REFUSED; /* a reload asks for a header where the stream has begun */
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

/* From the accept on, so that accepting stops before handshakes have used up the memory. */
static void reserve_for_handshakes(struct setup *setup)
{
    int wanted = allowance_for_handshakes(setup->policy);

    if (wanted > setup->reserved) {
        memory_budget_charge(wanted - setup->reserved);
        setup->reserved = wanted;
    }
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
    reserve_for_handshakes(session->setup);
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
    if (session_is_bridge(session)) {
        session_enter(session, PHASE_HANDSHAKE);
        return;
    }
    if (policy) {
        snapshot_release(setup->snapshot);
        setup->snapshot = snapshot_retain(session->loop->snapshot);
        setup->policy = policy;
        reserve_for_handshakes(setup);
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

    if (client_is_banned(session))
        return refuse(session, CLOSE_BANNED);
    client_count_opening(session);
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

static void begin_handshake(struct session *session, struct tls_context *context,
                            const char *protocol)
{
    struct leg *client = &session->legs[CLIENT];

    if ((protocol && !(session->setup->handshake.protocol = strdup(protocol))) ||
        !transport_open(client, TRANSPORT_TLS)) {
        session_end(session, CLOSE_OUT_OF_RESOURCES);
        return;
    }
    client->codec->context = tls_context_retain(context);
    client->codec->undecoded = client->flow.held;
    client->flow.held = (struct bytes){0};
    session_enter(session, PHASE_HANDSHAKE);
}

/* Before version 17, libpq cancels a query in clear even for a session that has TLS. The server
 * reads that one message and closes, so it may pass where no client certificate is needed. */
static bool admit_without_tls(struct session *session, const struct tls_context *context)
{
    static const char refusal[] = "E\0\0\0\x54SFATAL\0VFATAL\0C28000\0"
                                  "Mthis port requires TLS; connect with sslmode=verify-full\0";
    struct leg *client = &session->legs[CLIENT];
    const struct bytes *bytes = &client->flow.held;

    _Static_assert(sizeof(refusal) == 1 + 0x54, "its length counts all but its type");
    if (bytes->length == 0)
        return refuse(session, CLOSE_PREREAD_TIMEOUT);
    enum postgres_start start =
        session->setup->policy->starttls
            ? postgres_start_parse((const uint8_t *)bytes_front(bytes), bytes->length)
            : POSTGRES_FOREIGN;
    if (start == POSTGRES_CANCELS && !*tls_context_client_rules(context))
        return true;
    if (start == POSTGRES_LOGS_IN)
        socket_write(client->socket.fd, refusal, sizeof(refusal));
    transport_log_tls(client, "it has sent plain text to a TLS port");
    return refuse(session, CLOSE_NOT_TLS);
}

/* A reload or a takeover may have given a client another route since it was verified. */
static bool admit_secured(struct session *session, const struct tls_context *context)
{
    struct leg *client = &session->legs[CLIENT];
    const char *rules = context ? tls_context_client_rules(context) : NULL;

    if (rules && (!*rules || strcmp(rules, session_tls_fact(session, TLS_FACT_CLIENT_RULES)) == 0 ||
                  (client->codec->tls && tls_stream_passes(client->codec->tls, context))))
        return true;
    transport_log_tls(client, "its route's tls has changed since its handshake began");
    return refuse(session, CLOSE_TLS_REJECTED);
}

/* Whether the session may go on to its pool now. */
static bool apply_tls(struct session *session, const struct route *route,
                      const struct client_hello *hello)
{
    const struct policy *policy = session->setup->policy;
    struct tls_context *context = route ? route->tls : policy->tls;
    const char *protocol = route ? route->protocol : NULL;

    session->setup->passes_tls = hello && !context;
    if (session->legs[CLIENT].codec)
        return admit_secured(session, context);
    if (!context || !hello)
        return !context || admit_without_tls(session, context);
    if (!protocol && policy->starttls && client_hello_rank(hello, POSTGRES_ALPN) >= 0)
        protocol = POSTGRES_ALPN;
    begin_handshake(session, context, protocol);
    return false;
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
    if (!apply_tls(session, route, hello) || !take_listener_slot(session) ||
        (!route && policy->original_destination != DESTINATION_OFF &&
         !use_original_destination(setup)))
        return;
    if (client->flow.held.length > client->state.bytes_read)
        stats_add_bytes(client, client->flow.held.length - (size_t)client->state.bytes_read,
                        PATH_COPY);
    session_enter(session, PHASE_DIALLING);
}

/* The protocol that was agreed on leads to the same route as all those that were offered. */
void setup_route_secured(struct session *session)
{
    const char *protocol = session_tls_fact(session, TLS_FACT_PROTOCOL);
    size_t length = strnlen(protocol, UINT8_MAX);
    struct client_hello hello = {.protocols = {(uint8_t)length},
                                 .protocols_length = length > 0 ? 1 + length : 0};

    memcpy(hello.protocols + 1, protocol, length);
    snprintf(hello.name, sizeof(hello.name), "%s", session->server_name ?: "");
    setup_route(session, &hello, CLOSE_NO_ROUTE);
}

/* A session is in this phase only within the call that opens or resumes it. */
const struct phase new_phase = {0};
