/* The tags of the messages' fields. Every later release must read them, so a field keeps its number
 * and its meaning for ever. */
#include "takeover/messages.h"

#include <string.h>

#define NUMBER(tag, place, most)                                                                   \
    ((place) = (__typeof__(place))fields_number(fields, tag, (uint64_t)(place), most))
#define FLAG(tag, place) NUMBER(tag, place, 1)
#define TIME(tag, place) NUMBER(tag, place, NEVER)

_Static_assert(NEVER == (INT64_C(1) << 61) - 1 && STREAM_FIN_READ == 1 && STREAM_FIN_SENT == 2 &&
                   STREAM_CUT == 3 && HEALTH_UP == 1 && HEALTH_DOWN == 2 && ADMIN_DRAINING == 1 &&
                   ADMIN_DISABLED == 2,
               "these values are part of the format");

static void text(struct fields *fields, unsigned tag, char **place)
{
    struct field field = fields_bytes(fields, tag, *place, *place ? strlen(*place) : 0);

    if (fields->is_reading && field.number > 0)
        fields->has_failed |= memchr(field.data, 0, field.number) ||
                              !(*place = strndup((const char *)field.data, field.number));
}

static void required_text(struct fields *fields, unsigned tag, char **place)
{
    text(fields, tag, place);
    fields->has_failed |= !*place;
}

static void bytes(struct fields *fields, unsigned tag, struct bytes *place)
{
    struct field field =
        fields_bytes(fields, tag, place->length ? bytes_front(place) : NULL, place->length);

    if (fields->is_reading && field.number > 0)
        fields->has_failed |= bytes_append(place, field.data, field.number) < 0;
}

/* Writes or reads a short text. After reading, the text is in `room`, which it returns. */
static const char *word(struct fields *fields, unsigned tag, const char *value,
                        char room[ADDRESS_TEXT_SIZE])
{
    struct field field = fields_bytes(fields, tag, value, strlen(value));
    size_t length = MIN(field.number, ADDRESS_TEXT_SIZE - 1);

    if (fields->is_reading)
        *(char *)(length > 0 ? mempcpy(room, field.data, length) : room) = '\0';
    return room;
}

/* A socket's path need not be absolute here, unlike in the config. */
static void address(struct fields *fields, unsigned tag, union address *place)
{
    char room[ADDRESS_TEXT_SIZE];
    const char *written =
        word(fields, tag, fields->is_reading ? "" : address_format(place, room), room);

    if (fields->is_reading)
        fields->has_failed |= strncmp(written, "unix:", 5) == 0
                                  ? !address_from_path(place, written + 5)
                                  : !address_parse(place, written);
}

static void peer(struct fields *fields, unsigned tag, struct peer *place)
{
    uint8_t room[sizeof(place->ip) + 2] = {(uint8_t)(place->port >> 8), (uint8_t)place->port};
    size_t length =
        place->kind < PEER_IPV4 ? place->kind == PEER_UNIX : 2 + peer_ip_size(place->kind);

    memcpy(room + 2, place->ip, sizeof(place->ip));
    struct field field = fields_bytes(fields, tag, room, length);
    if (field.number == 2 + 4 || field.number == 2 + 16)
        *place = peer_from_ip(field.number == 2 + 4 ? PEER_IPV4 : PEER_IPV6, field.data + 2,
                              (uint16_t)(field.data[0] << 8 | field.data[1]));
    else if (field.number == 1)
        place->kind = PEER_UNIX;
    else
        fields->has_failed |= field.number != 0;
}

/* A close reason travels by name, so that their table may change. An unknown one is read as a reset
 * by the backend. */
static void reason(struct fields *fields, unsigned tag, uint8_t *place)
{
    char room[ADDRESS_TEXT_SIZE];
    const char *name =
        word(fields, tag, *place == CLOSE_CLIENT_CLOSED ? "" : close_reasons[*place].name, room);

    if (!fields->is_reading || !*name)
        return;
    *place = CLOSE_BACKEND_RESET;
    for (int index = 0; index < CLOSE_REASON_COUNT; index++)
        if (strcmp(close_reasons[index].name, name) == 0)
            *place = (uint8_t)index;
}

void message_binding(struct fields *fields, struct binding_message *message)
{
    NUMBER(1, message->role, BINDING_PASSED);
    address(fields, 2, &message->address);
    FLAG(3, message->both_families);
    text(fields, 4, &message->listener);
    bytes(fields, 5, &message->fds);
    fields->has_failed |= message->fds.length == 0 || message->fds.length % sizeof(uint32_t) != 0 ||
                          (message->role == BINDING_LISTENER) != (message->listener != NULL);
}

void message_pool(struct fields *fields, struct pool_message *message)
{
    required_text(fields, 1, &message->name);
    TIME(2, message->on_remove);
    FLAG(3, message->is_settled);
    FLAG(4, message->holds_readiness);
}

void message_backend(struct fields *fields, struct backend_message *message)
{
    struct member *member = &message->member;

    required_text(fields, 1, &message->name);
    address(fields, 2, &message->address);
    text(fields, 3, &member->inherited_from);
    text(fields, 4, &member->found_host);
    NUMBER(5, member->found_weight, UINT16_MAX);
    NUMBER(6, member->found_rank, UINT16_MAX);
    NUMBER(7, member->health, HEALTH_DOWN);
    text(fields, 8, &member->last_failure);
    NUMBER(9, member->admin_state, ADMIN_DISABLED);
    NUMBER(10, member->admin_weight, UINT16_MAX);
    TIME(11, member->ramp_since);
    TIME(12, member->down_since);
    FLAG(13, member->is_ejected);
    TIME(14, member->ejected_until);
    TIME(15, member->ejected_for);
    FLAG(16, message->is_active);
    NUMBER(17, member->question, UINT64_MAX);
    FLAG(18, member->has_role);
    TIME(19, member->state_since);
    TIME(20, member->failed_at);
    NUMBER(21, message->failures_in_a_row, NEVER);
    TIME(22, message->failing_since);
    TIME(23, message->connect_failed_at);
    NUMBER(24, message->connect_errno, INT16_MAX);
    member->found_weight = MAX(member->found_weight, 1);
}

void message_listener(struct fields *fields, struct listener_message *message)
{
    required_text(fields, 1, &message->name);
    TIME(2, message->timeouts.idle_timeout);
    TIME(3, message->timeouts.half_close_timeout);
    TIME(4, message->timeouts.dead_peer_timeout);
    TIME(5, message->timeouts.max_age);
    NUMBER(6, message->timeouts.bandwidth, NEVER);
}

static void leg(struct fields *fields, unsigned first, struct packed_session *session,
                enum side side)
{
    struct leg_state *state = &session->legs[side];

    session->fds[side] =
        (int)fields_number(fields, first, (uint64_t)session->fds[side] + 1, INT32_MAX) - 1;
    bytes(fields, first + 1, &session->unsent[side]);
    TIME(first + 2, state->bytes_read);
    NUMBER(first + 3, state->stream, STREAM_CUT);
    FLAG(first + 4, state->is_unix);
    FLAG(first + 5, state->was_reset);
    FLAG(first + 6, state->broken);
    FLAG(first + 7, session->buffers[side].is_sized);
    TIME(first + 8, session->buffers[side].window_end);
}

static void bridge(struct fields *fields, unsigned first, struct packed_bridge *packed)
{
    packed->fd = (int)fields_number(fields, first, (uint64_t)packed->fd + 1, INT32_MAX) - 1;
    bytes(fields, first + 1, &packed->undecoded);
    bytes(fields, first + 2, &packed->facts);
    FLAG(first + 3, packed->is_ready);
    FLAG(first + 4, packed->has_ended);
    NUMBER(first + 5, packed->header_length, sizeof(uint32_t));
    NUMBER(first + 6, packed->frame_left, UINT32_MAX);
}

static void setup(struct fields *fields, struct packed_setup *packed)
{
    NUMBER(19, packed->postgres, POSTGRES_AGREED);
    FLAG(20, packed->expects_header);
    peer(fields, 21, &packed->server);
    peer(fields, 22, &packed->original_destination);
    bytes(fields, 23, &packed->tlvs);
    NUMBER(24, packed->place, INT64_MAX);
    FLAG(25, packed->is_direct);
}

void message_session(struct fields *fields, struct session_message *message)
{
    struct packed_session *session = message->session;
    struct session_state *state = &session->state;

    NUMBER(1, message->listener, UINT32_MAX);
    NUMBER(2, message->backend, UINT32_MAX);
    NUMBER(3, message->pool, UINT32_MAX);
    peer(fields, 4, &message->destination);
    NUMBER(5, state->id[0], UINT64_MAX);
    NUMBER(6, state->id[1], UINT64_MAX);
    TIME(7, state->opened_at);
    TIME(8, state->last_progress);
    peer(fields, 9, &state->client);
    bool is_ipv6 = fields_number(fields, 10, state->family == AF_INET6, 1);
    text(fields, 11, &session->server_name);
    NUMBER(12, state->queue_ms, UINT32_MAX);
    NUMBER(13, state->connect_us, UINT32_MAX);
    NUMBER(14, state->retries, UINT8_MAX);
    reason(fields, 15, &state->reason);
    FLAG(16, session->has_listener_slot);
    FLAG(17, message->counts_for_client);
    FLAG(18, message->is_cut);
    NUMBER(26, state->fast_status, UINT8_MAX);
    NUMBER(27, session->header_shift_or_pair, UINT32_MAX);
    if (state->fast_status >= FAST_STATUS_COUNT) /* a later release's reason for the relay */
        state->fast_status = FAST_STATUS_OFF;

    setup(fields, &session->setup);
    leg(fields, 32, session, CLIENT);
    leg(fields, 48, session, BACKEND);
    bridge(fields, 41, &session->bridges[CLIENT]);
    bridge(fields, 57, &session->bridges[BACKEND]);
    state->family = session->legs[CLIENT].is_unix ? AF_UNIX : is_ipv6 ? AF_INET6 : AF_INET;
    fields->has_failed |=
        session->fds[CLIENT] < 0 || (session->fds[BACKEND] >= 0) != (state->connect_us > 0) ||
        (session->server_name && strlen(session->server_name) >= SERVER_NAME_SIZE);
}

void message_counts(struct fields *fields, struct counts_message *message)
{
    NUMBER(1, message->kind, UINT8_MAX);
    NUMBER(2, message->index, UINT32_MAX);
    required_text(fields, 3, &message->text);
}

void message_fast_path(struct fields *fields, struct fast_path_message *message)
{
    NUMBER(1, message->layout, UINT32_MAX);
    FLAG(2, message->has_sessions);
    NUMBER(3, message->holdings.seed, UINT64_MAX);
    NUMBER(4, message->holdings.capacity, FAST_MOST_PAIRS);
    NUMBER(5, message->holdings.first_ring, UINT16_MAX);
    for (unsigned map = 0; map < FAST_MAP_COUNT; map++)
        NUMBER(8 + map, message->holdings.maps[map], INT32_MAX);
    fields->has_failed |= message->holdings.capacity == 0;
}

void message_fast_device(struct fields *fields, struct fast_device *device)
{
    NUMBER(1, device->ifindex, INT32_MAX);
    FLAG(2, device->is_bare);
    NUMBER(3, device->links[0], INT32_MAX);
    NUMBER(4, device->links[1], INT32_MAX);
}
