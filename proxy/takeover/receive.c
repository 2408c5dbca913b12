/* Rebuilds bindings, pools and sessions from the old process's messages. These refer to descriptors
 * by the old process's numbers, and to each other by their order; every reference is checked. */
#include "takeover/receive.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "control/socket_path.h"
#include "membership/backend_source.h"
#include "session/arming.h"
#include "takeover/bans.h"
#include "takeover/channel.h"
#include "takeover/counts.h"
#include "takeover/messages.h"
#include "takeover/tickets.h"

#define TIMEOUT_MS 30000
#define OLD_PROCESS_LINGERS_MS 3000
#define REQUEST "[\"takeover\",\"3\"]\n"
#define HIGHEST_FD (16 * 1024 * 1024)

_Static_assert(TAKEOVER_FORMAT == 3, "as in the request");

/* What the messages of one type have brought, by their number. */
struct numbered {
    void **items;
    size_t count;
};

/* What has been received so far. */
struct takeover_receiver {
    struct instance *instance;
    struct channel channel;
    int *fds; /* ours plus one, by the old process's number */
    size_t fd_count;
    struct numbered memberships;
    struct numbered backends;  /* a reference to each */
    struct numbered listeners; /* a reference to each */
    /* By the name of an old listener: the policy that now has one of its addresses. */
    struct name_map successors;
    STAILQ_HEAD(, transfer) transfers; /* the sessions, until they are resumed */
    int64_t transfer_count;
    bool has_fast_maps; /* the instance has been given those of the old process */
};

static bool numbered_add(struct numbered *table, void *item)
{
    void **items = item ? array_grow(table->items, table->count, sizeof(void *)) : NULL;

    if (!items)
        return false;
    table->items = items;
    items[table->count++] = item;
    return true;
}

static void *numbered_get(const struct numbered *table, uint64_t number)
{
    return number > 0 && number <= table->count ? table->items[number - 1] : NULL;
}

static bool has_room_for(struct takeover_receiver *receiver, size_t number)
{
    int *fds = number < HIGHEST_FD
                   ? array_reach(receiver->fds, &receiver->fd_count, number, sizeof(int))
                   : NULL;

    if (fds)
        receiver->fds = fds;
    return fds;
}

/* Takes our descriptor for the old process's number. -1 if it has not come, or has been claimed. */
static int claim_fd(struct takeover_receiver *receiver, size_t number)
{
    int fd = number < receiver->fd_count ? receiver->fds[number] - 1 : -1;

    if (fd >= 0)
        receiver->fds[number] = 0;
    return fd;
}

static void close_unclaimed(struct takeover_receiver *receiver, size_t number)
{
    int fd = claim_fd(receiver, number);

    if (fd >= 0)
        close(fd);
}

/* Each handle_* function takes one message, and returns false if it cannot be used. */

static bool handle_descriptors(struct takeover_receiver *receiver, struct fields *fields)
{
    struct field numbers = fields_bytes(fields, 1, NULL, 0);

    for (size_t offset = 0; offset + sizeof(uint32_t) <= numbers.number;
         offset += sizeof(uint32_t)) {
        size_t number = be32_at(numbers.data + offset);

        if (!has_room_for(receiver, number))
            return false;
        close_unclaimed(receiver, number);
        receiver->fds[number] = channel_take_fd(&receiver->channel) + 1;
    }
    return true;
}

static bool handle_binding(struct takeover_receiver *receiver, struct fields *fields)
{
    struct binding_message message = {0};
    struct binding *binding = malloc(sizeof(*binding));

    if (!binding)
        return false;
    message_binding(fields, &message);
    *binding =
        (struct binding){.role = message.role,
                         .options = {message.address, .both_families = message.both_families},
                         .inherited_listener = message.listener};
    bindings_add(&receiver->instance->bindings, binding);
    for (size_t offset = 0; offset < message.fds.length && !fields->has_failed;
         offset += sizeof(uint32_t)) {
        int fd = claim_fd(receiver, be32_at(message.fds.storage + offset));

        fields->has_failed = fd < 0 || !binding_add_socket(binding, fd);
    }
    bytes_clear(&message.fds);
    return true;
}

static bool handle_pool(struct takeover_receiver *receiver, struct fields *fields)
{
    struct pool_message message = {0};

    message_pool(fields, &message);
    struct membership *membership =
        message.name ? memberships_find_or_add(&receiver->instance->memberships, message.name)
                     : NULL;
    free(message.name);
    if (!membership)
        return false;
    membership->on_remove = message.on_remove;
    membership->is_settled = message.is_settled;
    membership->is_ready = message.is_settled && !message.holds_readiness;
    membership->memberships->are_ready &= membership->is_ready;
    return numbered_add(&receiver->memberships, membership);
}

static bool handle_backend(struct takeover_receiver *receiver, struct fields *fields)
{
    struct membership *membership =
        numbered_get(&receiver->memberships, receiver->memberships.count);
    struct backend_message message = {0};

    message_backend(fields, &message);
    struct member *member =
        membership && !fields->has_failed
            ? member_create(membership, message.name, &message.address, &message.member)
            : NULL;
    free(message.name);
    if (!member) {
        member_free_texts(&message.member);
        return false;
    }
    member->backend->failures_in_a_row = message.failures_in_a_row;
    member->backend->failing_since = message.failing_since;
    member->backend->connect_failed_at = message.connect_failed_at;
    member->backend->last_connect_error = -message.connect_errno;
    if (message.is_active)
        membership->active = member;
    return numbered_add(&receiver->backends, member->backend) && backend_retain(member->backend);
}

/* Returns a reference to the listener with the old one's name, or else with one of its addresses.
 * If there is none, it creates one that only the inherited sessions use. */
static struct listener *find_listener(const struct takeover_receiver *receiver,
                                      const struct listener_message *message)
{
    const struct policy *policy = snapshot_find_named(receiver->instance->snapshot, message->name)
                                      ?: name_map_get(&receiver->successors, message->name);

    if (policy)
        return listener_retain(policy->listener);
    struct listener *listener = listener_create(message->name);
    if (listener)
        listener_configure(listener, &message->timeouts);
    return listener;
}

static bool handle_listener(struct takeover_receiver *receiver, struct fields *fields)
{
    struct listener_message message = {0};

    message_listener(fields, &message);
    struct listener *listener = message.name ? find_listener(receiver, &message) : NULL;
    free(message.name);
    if (numbered_add(&receiver->listeners, listener))
        return true;
    if (listener)
        listener_release(listener);
    return false;
}

/* Creates the backend of an intercepted session, for its original destination. */
static struct backend *make_destination(struct takeover_receiver *receiver,
                                        const struct session_message *message)
{
    const struct membership *membership = numbered_get(&receiver->memberships, message->pool);
    struct upstream *upstream =
        membership ? upstream_retain(membership->upstream) : upstream_create("");
    union address address = peer_to_address(&message->destination);
    char name[ADDRESS_TEXT_SIZE];
    struct backend *backend =
        upstream ? backend_create(upstream, address_format(&address, name), &address) : NULL;

    if (upstream)
        upstream_release(upstream);
    return backend;
}

static bool claim_backend(struct takeover_receiver *receiver, const struct session_message *message,
                          struct session_slots *slots)
{
    bool is_intercepted = message->destination.kind >= PEER_IPV4;

    slots->backend = is_intercepted ? make_destination(receiver, message)
                                    : numbered_get(&receiver->backends, message->backend);
    if (!slots->backend)
        return false;
    backend_inherit_session(slots->backend);
    slots->backend_cuts = slots->backend->cuts - message->is_cut;
    if (message->is_cut)
        slots->backend->cut_reason = CLOSE_BACKEND_DOWN;
    if (is_intercepted)
        backend_release(slots->backend);
    return true;
}

/* Maps of another layout are left behind, which only sessions that are in them can mind. */
static bool handle_fast_path(struct takeover_receiver *receiver, struct fields *fields)
{
    struct instance *instance = receiver->instance;
    struct fast_path_message message = {0};

    message_fast_path(fields, &message);
    if (fields->has_failed || instance->inherited_fast_path.capacity > 0)
        return false;
    if (message.layout != FAST_LAYOUT && message.has_sessions)
        channel_fail(&receiver->channel,
                     "its sessions on the fast path are in maps of another layout");
    if (message.layout != FAST_LAYOUT)
        return true;
    for (size_t map = 0; map < FAST_MAP_COUNT; map++)
        message.holdings.maps[map] = claim_fd(receiver, (size_t)message.holdings.maps[map]);
    instance->inherited_fast_path = message.holdings;
    instance->inherits_fast_sessions = message.has_sessions;
    receiver->has_fast_maps = true;
    return true;
}

static bool handle_fast_device(struct takeover_receiver *receiver, struct fields *fields)
{
    struct fast_holdings *holdings = &receiver->instance->inherited_fast_path;
    struct fast_device device = {0};

    message_fast_device(fields, &device);
    if (!receiver->has_fast_maps)
        return true;
    struct fast_device *devices =
        array_grow(holdings->devices, holdings->device_count, sizeof(device));
    if (!devices)
        return false;
    for (size_t direction = 0; direction < ARRAY_SIZE(device.links); direction++)
        device.links[direction] = claim_fd(receiver, (size_t)device.links[direction]);
    holdings->devices = devices;
    devices[holdings->device_count++] = device;
    return device.links[0] >= 0 && device.links[1] >= 0;
}

/* A session may have switched after an offer that showed none. */
static bool can_carry(struct takeover_receiver *receiver, struct session *session)
{
    struct fast_path *path = receiver->instance->shared.fast_path;

    if (session->state.fast_status == FAST_STATUS_NEW)
        session->state.fast_countdown = STEPS_TO_ARM;
    if (!session_has_pair(session))
        return true;
    if (path && receiver->has_fast_maps)
        return !session->setup && fast_path_pair(path, session->pair);
    channel_fail(&receiver->channel, "a session has just switched to the fast path, which this "
                                     "process has not loaded; try again");
    return false;
}

static bool handle_session(struct takeover_receiver *receiver, struct fields *fields)
{
    struct session_shared *shared = &receiver->instance->shared;
    struct listener *listener =
        numbered_get(&receiver->listeners, fields_number(fields, 1, 0, UINT32_MAX));
    struct transfer *transfer = listener ? calloc(1, sizeof(*transfer)) : NULL;

    if (!transfer)
        return false;
    struct session_slots *slots = &transfer->session.slots;
    struct packed_session packed = {0};
    struct session_message message = {.session = &packed};
    message_session(fields, &message);
    bool relays = packed.fds[BACKEND] >= 0;
    for (int side = CLIENT; side <= BACKEND; side++) {
        bool has_bridge = packed.bridges[side].fd >= 0;

        packed.fds[side] = claim_fd(receiver, (size_t)packed.fds[side]);
        packed.bridges[side].fd = claim_fd(receiver, (size_t)packed.bridges[side].fd);
        fields->has_failed |= has_bridge && (packed.bridges[side].fd < 0 || packed.fds[side] < 0);
    }
    packed.state.had_backlog = true; /* for all we know */
    bool is_unpacked = session_unpack(transfer, &packed);
    slots->listener = listener;
    listener_add_session(listener);
    listener->admitted += slots->has_listener_slot;
    if (message.counts_for_client && listener->clients)
        slots->client = clients_inherit(listener->clients, &packed.state.client);
    shared->sessions++;
    STAILQ_INSERT_TAIL(&receiver->transfers, transfer, link);
    receiver->transfer_count++;
    return is_unpacked && can_carry(receiver, &transfer->session) && packed.fds[CLIENT] >= 0 &&
           (!relays || (packed.fds[BACKEND] >= 0 && claim_backend(receiver, &message, slots)));
}

static struct counts find_counts(struct takeover_receiver *receiver,
                                 const struct counts_message *message)
{
    struct workers *workers = &receiver->instance->workers;
    struct listener *listener = numbered_get(&receiver->listeners, message->index);
    struct membership *membership = numbered_get(&receiver->memberships, message->index);
    struct backend *backend = numbered_get(&receiver->backends, message->index);

    if (message->kind == COUNTED_WORKER)
        return (struct counts){
            .counters = &worker_loop(workers->all[message->index % workers->count])->counters};
    if (message->kind == COUNTED_LISTENER && listener)
        return (struct counts){.counters = &listener->counters};
    if (message->kind == COUNTED_POOL && membership)
        return (struct counts){&membership->upstream->counters, .upstream = membership->upstream};
    if (message->kind == COUNTED_BACKEND && backend)
        return (struct counts){&backend->counters, .backend = backend};
    return (struct counts){.instance =
                               message->kind == COUNTED_PROCESS ? receiver->instance : NULL};
}

static bool handle_counts(struct takeover_receiver *receiver, struct fields *fields)
{
    struct counts_message message = {0};

    message_counts(fields, &message);
    struct counts counts = find_counts(receiver, &message);
    if (message.text)
        counts_parse(&counts, message.text);
    free(message.text);
    return true;
}

static bool handle_ticket_keys(struct takeover_receiver *receiver, struct fields *fields)
{
    (void)receiver;
    takeover_receive_ticket_keys(fields);
    return true;
}

static bool handle_ban(struct takeover_receiver *receiver, struct fields *fields)
{
    return takeover_receive_ban(fields, &receiver->instance->shared.bans);
}

typedef bool message_handler(struct takeover_receiver *receiver, struct fields *fields);

static message_handler *const offer_handlers[MESSAGE_TYPES] = {
    [MESSAGE_DESCRIPTORS] = handle_descriptors,
    [MESSAGE_BINDING] = handle_binding,
    [MESSAGE_BAN] = handle_ban,
    [MESSAGE_POOL] = handle_pool,
    [MESSAGE_BACKEND] = handle_backend,
    [MESSAGE_FAST_PATH] = handle_fast_path,
    [MESSAGE_FAST_DEVICE] = handle_fast_device};
static message_handler *const state_handlers[MESSAGE_TYPES] = {
    [MESSAGE_DESCRIPTORS] = handle_descriptors,
    [MESSAGE_LISTENER] = handle_listener,
    [MESSAGE_SESSION] = handle_session,
    [MESSAGE_COUNTS] = handle_counts,
    [MESSAGE_TICKET_KEYS] = handle_ticket_keys};

/* Handles messages up to one of the type `last`. Types from later releases are skipped. */
static void receive_until(struct takeover_receiver *receiver, enum message_type last,
                          message_handler *const *handlers)
{
    struct fields fields;

    for (unsigned type; (type = channel_receive(&receiver->channel, &fields)) && type != last;)
        if (type < MESSAGE_TYPES &&
            (!handlers[type] || !handlers[type](receiver, &fields) || fields.has_failed))
            channel_fail(&receiver->channel, "a message is malformed, or memory has run out");
}

static bool has_succeeded(const struct takeover_receiver *receiver)
{
    if (receiver->channel.problem)
        log_error("cannot take over: %s", receiver->channel.problem);
    return !receiver->channel.problem;
}

struct takeover_receiver *takeover_connect(const char *place)
{
    int fd = admin_connect(place);
    struct takeover_receiver *receiver = fd < 0 ? NULL : calloc(1, sizeof(*receiver));

    if (!receiver) {
        log_error(
            "cannot take over from the admin socket %s: %s; if nothing runs, leave out --takeover",
            strcmp(place, "auto") == 0 ? "in its default places" : place,
            fd < 0 ? strerror(-fd) : "out of memory");
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    receiver->channel = (struct channel){.fd = fd, .timeout_ms = TIMEOUT_MS};
    STAILQ_INIT(&receiver->transfers);
    return receiver;
}

bool takeover_receive_offer(struct takeover_receiver *receiver, struct instance *instance)
{
    char line[256];

    receiver->instance = instance;
    instance->memberships.are_ready = true; /* unless a pool says otherwise */
    fields_append(&receiver->channel.output, REQUEST, strlen(REQUEST));
    channel_flush(&receiver->channel);
    channel_receive_line(&receiver->channel, line, sizeof(line));
    json_t *reply = json_loads(line, 0, NULL);
    json_int_t format = json_integer_value(json_object_get(reply, "format"));
    if (format < 1 || format > TAKEOVER_FORMAT)
        channel_fail(&receiver->channel, json_string_value(json_object_get(reply, "error"))
                                             ?: "the running process has a newer takeover format");
    receive_until(receiver, MESSAGE_OFFER_END, offer_handlers);
    bool has_offer = has_succeeded(receiver);
    json_decref(reply);
    return has_offer;
}

/* A backend that no backend source has claimed leaves its pool now, unless it had left before. */
static void note_departures(struct takeover_receiver *receiver)
{
    for (size_t index = 0; index < receiver->backends.count; index++) {
        struct member *member = ((struct backend *)receiver->backends.items[index])->member;

        if (!member->inherited_from)
            continue;
        member_forget_origin(member);
        member->down_since = clock_now();
        if (member->membership->active == member)
            member->membership->active = NULL;
    }
}

static void note_successors(struct takeover_receiver *receiver)
{
    const struct binding *binding;

    STAILQ_FOREACH (binding, &receiver->instance->bindings.all, link)
        if (binding->inherited_listener &&
            !name_map_get(&receiver->successors, binding->inherited_listener) &&
            !name_map_set(&receiver->successors, binding->inherited_listener, binding->policy))
            channel_fail(&receiver->channel, "out of memory");
}

bool takeover_commit(struct takeover_receiver *receiver)
{
    struct channel *channel = &receiver->channel;

    note_departures(receiver);
    note_successors(receiver);
    channel_signal(channel, MESSAGE_PREPARED);
    receive_until(receiver, MESSAGE_OFFER_END, state_handlers);
    channel_signal(channel, MESSAGE_PREPARED);
    receive_until(receiver, MESSAGE_STATE_END, state_handlers);
    channel_signal(channel, MESSAGE_READY);
    channel_await(channel, MESSAGE_COMMIT);
    receiver->instance->takeovers++;
    receiver->instance->shared.sockets_shared_until = clock_now() + OLD_PROCESS_LINGERS_MS;
    return has_succeeded(receiver);
}

void takeover_resume(struct takeover_receiver *receiver)
{
    const struct workers *workers = &receiver->instance->workers;
    size_t turn = 0;

    for (struct transfer *transfer = STAILQ_FIRST(&receiver->transfers), *next; transfer;
         transfer = next) {
        next = STAILQ_NEXT(transfer, link);
        transfer_send_to(transfer, worker_loop(workers->all[turn++ % workers->count]));
    }
    STAILQ_INIT(&receiver->transfers);
    log_milestone("took over; sessions: %ld", (long)receiver->transfer_count);
}

void takeover_close(struct takeover_receiver *receiver)
{
    if (!receiver)
        return;
    close(receiver->channel.fd);
    for (struct transfer *transfer = STAILQ_FIRST(&receiver->transfers), *next; transfer;
         transfer = next) {
        next = STAILQ_NEXT(transfer, link);
        transfer_discard(transfer, &receiver->instance->shared);
    }
    for (size_t number = 0; number < receiver->fd_count; number++)
        close_unclaimed(receiver, number);
    for (size_t index = 0; index < receiver->backends.count; index++)
        backend_release(receiver->backends.items[index]);
    for (size_t index = 0; index < receiver->listeners.count; index++)
        listener_release(receiver->listeners.items[index]);
    name_map_clear(&receiver->successors);
    free(receiver->fds);
    free(receiver->memberships.items);
    free(receiver->backends.items);
    free(receiver->listeners.items);
    channel_close(&receiver->channel);
    free(receiver);
}
