/* Copies between a quiesced session and its packed form. takeover/ writes and reads that form. */
#include "session/pack.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "session/bridge.h"

/* The bridges that stay in the old process. */

/* Changes nothing in the session. Returns the new process's end, or a negative errno. */
static int prepare_bridge(struct transfer *transfer, enum side side)
{
    struct transfer *bridge = calloc(1, sizeof(*bridge));
    int ends[2];

    if (!bridge || !transport_open(&bridge->session.legs[!side], TRANSPORT_BRIDGE)) {
        free(bridge);
        return -ENOMEM;
    }
    transfer->bridges[side] = bridge;
    bool is_open = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0;
    bridge->session.legs[!side].socket.fd = is_open ? ends[0] : -1;
    return is_open ? ends[1] : -errno;
}

void session_cancel_packing(struct transfer *transfer)
{
    for (int side = CLIENT; side <= BACKEND; side++) {
        struct transfer *bridge = transfer->bridges[side];

        if (!bridge)
            continue;
        if (bridge->session.legs[!side].socket.fd >= 0)
            close(bridge->session.legs[!side].socket.fd);
        leg_free_codec(&bridge->session.legs[!side]);
        free(bridge);
        transfer->bridges[side] = NULL;
    }
}

/* What is encrypted already stays with the TLS leg, with the half-close that may be in it. What has
 * been decrypted has gone to the new process, with how its stream has ended. */
static void move_leg(struct session *session, struct session *bridge, enum side side)
{
    struct leg *from = &session->legs[side];
    struct leg *other = &session->legs[!side];
    struct leg *tls = &bridge->legs[side];
    struct leg *inner = &bridge->legs[!side];

    *tls = (struct leg){.socket.fd = from->socket.fd,
                        .state = from->state,
                        .transport = TRANSPORT_TLS,
                        .codec = from->codec};
    if (tls->state.stream == STREAM_FIN_READ)
        tls->state.stream = STREAM_FIN_SENT;
    from->socket.fd = -1;
    from->codec = NULL;
    from->transport = TRANSPORT_PLAIN;

    inner->flow.held = other->flow.held;
    other->flow.held = (struct bytes){0};
    inner->state = (struct leg_state){
        .bytes_read = other->state.bytes_read,
        .stream = other->state.stream == STREAM_CUT ? STREAM_OPEN : other->state.stream,
        .is_unix = true};
    inner->codec->ending = inner->state.stream == STREAM_OPEN ? 0 : STREAM_ENDED;
    inner->codec->is_ready = true;
}

void session_commit_packing(struct transfer *transfer)
{
    struct session *session = &transfer->session;
    struct listener *listener = session->slots.listener;

    for (enum side side = CLIENT; side <= BACKEND; side++) {
        struct transfer *bridge = transfer->bridges[side];

        if (!bridge)
            continue;
        move_leg(session, &bridge->session, side);
        bridge->buffers[side] = transfer->buffers[side];
        bridge->session.state = session->state;
        bridge->session.state.connect_us = 1;
        bridge->session.state.had_backlog = true;
        bridge->session.state.reason =
            session->legs[side].state.broken ? CLOSE_CLIENT_RESET : CLOSE_CLIENT_CLOSED;
        if (!bridge->session.legs[side].codec->is_ready) {
            bridge->session.setup = session->setup;
            bridge->session.server_name = session->server_name;
            session->setup = NULL;
            session->server_name = NULL;
        }
        listener->idle_timeout = listener->half_close_timeout = listener->max_age = NEVER;
        listener->bandwidth = NEVER;
        listener_add_session(bridge->session.slots.listener = listener);
        transfer->origin->shared->sessions++;
        transfer_send_to(bridge, transfer->origin);
    }
}

/* Packing. */

/* A TLS leg's bridge begins with no frame under way. */
static int pack_codec(struct transfer *transfer, enum side side, struct packed_session *packed)
{
    const struct leg *leg = &transfer->session.legs[side];
    const struct codec *codec = leg->codec;
    struct packed_bridge *bridge = &packed->bridges[side];

    *bridge =
        (struct packed_bridge){leg->socket.fd, .facts = codec->facts, .is_ready = codec->is_ready,
                               .has_ended = leg->state.stream != STREAM_OPEN};
    if (leg->transport == TRANSPORT_BRIDGE) {
        packed->legs[side].is_unix = codec->is_outer_unix;
        bridge->undecoded = codec->undecoded;
        bridge->has_ended |= codec->ending == STREAM_ENDED;
        bridge->header_length = codec->header_length;
        bridge->frame_left = codec->frame_left;
        return MIN(codec->ending, 0);
    }
    packed->buffers[side] = (struct buffer_history){0};
    packed->unsent[!side] = (struct bytes){0};
    if (packed->legs[!side].stream == STREAM_FIN_READ)
        packed->legs[!side].stream = STREAM_FIN_SENT;
    bridge->fd = prepare_bridge(transfer, side);
    return MIN(bridge->fd, 0);
}

int session_pack(struct transfer *transfer, struct packed_session *packed)
{
    const struct session *session = &transfer->session;
    const struct setup *setup = session->setup;
    int error = 0;

    *packed = (struct packed_session){.state = session->state,
                                      .header_shift_or_pair = session->pair,
                                      .has_listener_slot = session->slots.has_listener_slot,
                                      .server_name = session->server_name};
    for (int side = CLIENT; side <= BACKEND; side++) {
        packed->fds[side] = leg_outer_fd(&session->legs[side]);
        packed->unsent[side] = session->legs[side].flow.held;
        packed->legs[side] = session->legs[side].state;
        packed->buffers[side] = transfer->buffers[side];
        packed->bridges[side].fd = -1;
    }
    for (enum side side = CLIENT; side <= BACKEND && !error; side++)
        error = session->legs[side].codec ? pack_codec(transfer, side, packed) : 0;
    if (setup)
        packed->setup = (struct packed_setup){setup->preread.expects_header,
                                              setup->is_direct,
                                              setup->server,
                                              setup->original_destination,
                                              setup->tlvs,
                                              setup->dial.place,
                                              setup->postgres};
    return error;
}

void session_finish_packing(const struct transfer *transfer, const struct packed_session *packed)
{
    for (int side = CLIENT; side <= BACKEND; side++)
        if (transfer->bridges[side] && packed->bridges[side].fd >= 0)
            close(packed->bridges[side].fd);
}

static bool unpack_bridge(struct leg *leg, struct packed_bridge *bridge)
{
    if (bridge->fd < 0 || !transport_open(leg, TRANSPORT_BRIDGE)) {
        bytes_clear(&bridge->undecoded);
        bytes_clear(&bridge->facts);
        if (bridge->fd >= 0)
            close(bridge->fd);
        return bridge->fd < 0;
    }
    *leg->codec = (struct codec){bridge->undecoded,
                                 bridge->facts,
                                 .ending = bridge->has_ended ? STREAM_ENDED : 0,
                                 .is_ready = bridge->is_ready,
                                 .outer_fd = leg->socket.fd,
                                 .is_outer_unix = leg->state.is_unix,
                                 .header_length = bridge->header_length,
                                 .frame_left = bridge->frame_left};
    leg->socket.fd = bridge->fd;
    leg->state.is_unix = true;
    return true;
}

bool session_unpack(struct transfer *transfer, struct packed_session *packed)
{
    struct session *session = &transfer->session;
    bool relays = packed->fds[BACKEND] >= 0;
    bool has_bridges = true;

    session->state = packed->state;
    session->pair = packed->header_shift_or_pair;
    session->slots.has_listener_slot = packed->has_listener_slot;
    session->server_name = packed->server_name;
    for (int side = CLIENT; side <= BACKEND; side++) {
        session->legs[side].socket.fd = packed->fds[side];
        session->legs[side].flow.held = packed->unsent[side];
        session->legs[side].state = packed->legs[side];
        transfer->buffers[side] = packed->buffers[side];
        has_bridges &= unpack_bridge(&session->legs[side], &packed->bridges[side]);
    }
    session->setup = relays ? NULL : malloc(sizeof(struct setup));
    if (!session->setup) {
        bytes_clear(&packed->setup.tlvs);
        return relays && has_bridges;
    }
    *session->setup = (struct setup){.server = packed->setup.server,
                                     .original_destination = packed->setup.original_destination,
                                     .is_direct = packed->setup.is_direct,
                                     .tlvs = packed->setup.tlvs,
                                     .postgres = packed->setup.postgres,
                                     .preread.expects_header = packed->setup.expects_header,
                                     .dial.place = packed->setup.place};
    return has_bridges;
}
