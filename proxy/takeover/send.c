/*
 * Sends in two stages: the offer, while the workers still relay, and then the sessions, while they
 * are quiesced.
 *
 * The control thread does nothing else meanwhile, so no backend changes while it is being
 * described. Until the commit is written, every session can go back to the worker it came from.
 */
#include "takeover/send.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"
#include "control/listening.h"
#include "host/notify.h"
#include "session/arming.h"
#include "session/transport.h"
#include "takeover/bans.h"
#include "takeover/channel.h"
#include "takeover/counts.h"
#include "takeover/messages.h"
#include "takeover/tickets.h"
#include "worker/listing.h"
#include "worker/migrate.h"

#define TIMEOUT_MS 3000
#define QUIESCED_TIMEOUT_MS 1000
#define NO_FAST_PATH "the new process is too old to carry the sessions that are on the fast path"

/* The descriptors of one worker's relaying sessions. It frees itself if it comes too late. */
struct fd_listing {
    struct session_visitor visitor;
    struct bytes sessions; /* struct session_fds */
    bool is_done;
    bool is_abandoned; /* the sender no longer waits for it */
};

/* The descriptors of one relaying session. */
struct session_fds {
    uint64_t key; /* from its id; never 0 */
    int fds[2];
};

/* What has been sent so far. */
struct takeover_sender {
    struct instance *instance;
    struct channel channel;
    int64_t format;
    uint64_t *keys; /* by descriptor: the session for which it was sent */
    size_t key_count;
    uint64_t backends_sent;
    uint64_t pools_sent;
    struct bytes listeners;                              /* pointers, in the order sent */
    struct worker_quiesce *quiesces[CONFIG_MAX_WORKERS]; /* by worker */
    STAILQ_HEAD(, transfer) transfers;                   /* the quiesced sessions */
    int64_t transfer_count;
};

static struct ucred peer_of(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    return peer;
}

const char *takeover_why_refused(const struct instance *instance, int fd, int64_t format)
{
    uid_t uid = peer_of(fd).uid;

    if (uid != 0 && uid != geteuid())
        return "only the same user or root may take over";
    if (format < 1)
        return "the new process does not know this one's takeover format";
    if (format == 1 && instance->shared.fast_sessions > 0)
        return NO_FAST_PATH;
    return instance->state == INSTANCE_SERVING ? NULL : "it is shutting down";
}

static uint64_t key_of(const uint64_t id[2])
{
    return (id[0] ^ id[1]) << 1 | 1;
}

/* Delivers the workers' messages. False once the deadline has passed, or the channel has failed. */
static bool receive_mail(struct takeover_sender *sender, int64_t deadline)
{
    struct instance *instance = sender->instance;

    poll(&(struct pollfd){instance->mailbox.fd, POLLIN, 0}, 1, 1);
    mailbox_deliver(&instance->mailbox, instance);
    if (clock_now() > deadline)
        channel_fail(&sender->channel, "a worker does not respond");
    return !sender->channel.problem;
}

static enum close_reason collect_fds(struct session_visitor *visitor,
                                     const struct session_record *record,
                                     const struct backend *backend)
{
    struct session_fds session = {key_of(record->id), {record->fds[CLIENT], record->fds[BACKEND]}};

    (void)backend;
    if (session.fds[CLIENT] >= 0)
        bytes_append(&CONTAINER_OF(visitor, struct fd_listing, visitor)->sessions, &session,
                     sizeof(session));
    return VISITOR_KEEP;
}

static void on_listing_done(struct message *message, void *receiver)
{
    struct fd_listing *listing = CONTAINER_OF(message, struct fd_listing, visitor.done);

    (void)receiver;
    listing->is_done = true;
    if (!listing->is_abandoned)
        return;
    bytes_clear(&listing->sessions);
    free(listing);
}

static void note_key(struct takeover_sender *sender, int fd, uint64_t key)
{
    uint64_t *keys = array_reach(sender->keys, &sender->key_count, (size_t)fd, sizeof(*keys));

    if (!keys) {
        channel_fail(&sender->channel, "out of memory");
        return;
    }
    sender->keys = keys;
    keys[fd] = key;
}

/* Sends descriptors while their sessions still relay, which shortens the pause. A session may end
 * meanwhile, and its numbers be closed or reused. That is harmless: a session that is still there
 * at the quiesce has had the same descriptors all along. */
static void send_early(struct takeover_sender *sender, const struct session_fds *sessions,
                       size_t count)
{
    int fds[CHANNEL_MOST_FDS] = {0};

    for (size_t index = 0; index < 2 * count; index++)
        fds[index] = sessions[index / 2].fds[index % 2];
    if (channel_send_fds(&sender->channel, fds, 2 * count)) {
        for (size_t index = 0; index < 2 * count; index++)
            note_key(sender, fds[index], sessions[index / 2].key);
    } else if (count > 1) {
        send_early(sender, sessions, count / 2);
        send_early(sender, sessions + count / 2, count - count / 2);
    }
}

static void offer_sessions_of(struct takeover_sender *sender, struct worker *worker)
{
    struct fd_listing *listing = malloc(sizeof(*listing));
    int64_t deadline = clock_now() + TIMEOUT_MS;

    if (!listing)
        return;
    *listing = (struct fd_listing){
        .visitor = {.visit = collect_fds, .done = {.deliver = on_listing_done}}};
    worker_list_sessions(worker, &listing->visitor);
    while (!listing->is_done && receive_mail(sender, deadline))
        continue;
    size_t count = listing->is_done ? listing->sessions.length / sizeof(struct session_fds) : 0;
    for (size_t first = 0; first < count; first += CHANNEL_MOST_FDS / 2)
        send_early(sender, (struct session_fds *)(void *)listing->sessions.storage + first,
                   MIN(count - first, CHANNEL_MOST_FDS / 2));
    listing->is_abandoned = true;
    if (listing->is_done)
        on_listing_done(&listing->visitor.done, NULL);
}

static void offer_binding(struct takeover_sender *sender, const struct binding *binding)
{
    struct binding_message message = {binding->role,
                                      binding->options.address,
                                      binding->options.both_families,
                                      binding->policy ? binding->policy->listener->name : NULL,
                                      {0}};
    size_t count = binding_count(binding);

    for (size_t first = 0; first < count; first += CHANNEL_MOST_FDS)
        channel_send_fds(&sender->channel, binding_fds(binding) + first,
                         MIN(count - first, CHANNEL_MOST_FDS));
    for (size_t index = 0; index < count; index++)
        if (bytes_append(&message.fds, &(uint32_t){htonl((uint32_t)binding_fds(binding)[index])},
                         sizeof(uint32_t)) < 0)
            channel_fail(&sender->channel, "out of memory");
    if (count > 0) {
        message_binding(channel_begin(&sender->channel, MESSAGE_BINDING), &message);
        channel_end(&sender->channel);
    }
    bytes_clear(&message.fds);
}

static void offer_member(struct takeover_sender *sender, struct member *member)
{
    char name[TEXT_LINE_SIZE];
    char written[TEXT_LINE_SIZE];
    const struct backend *backend = member->backend;
    struct backend_message message = {.name = name,
                                      .address = backend->address,
                                      .is_active = member == member->membership->active,
                                      .member = *member,
                                      .failures_in_a_row = backend->failures_in_a_row,
                                      .failing_since = backend->failing_since,
                                      .connect_failed_at = backend->connect_failed_at,
                                      .connect_errno = -backend->last_connect_error};

    snprintf(name, sizeof(name), "%s", backend->name);
    snprintf(written, sizeof(written), "%s",
             member->source ? member->source->config->address.text : "");
    message.member.inherited_from = written;
    message_backend(channel_begin(&sender->channel, MESSAGE_BACKEND), &message);
    channel_end(&sender->channel);
    member->message_number = ++sender->backends_sent;
}

static void for_each_member(struct takeover_sender *sender, struct membership *membership,
                            void (*act)(struct takeover_sender *sender, struct member *member))
{
    struct member *member;

    for (struct member_walk walk = {.membership = membership}; (member = member_walk_next(&walk));)
        act(sender, member);
    TAILQ_FOREACH (member, &membership->departed, link)
        act(sender, member);
}

static void offer_fast_path(struct takeover_sender *sender)
{
    const struct session_shared *shared = &sender->instance->shared;
    struct fast_path_message message = {FAST_LAYOUT, shared->fast_sessions > 0,
                                        *fast_path_holdings(shared->fast_path)};

    channel_send_fds(&sender->channel, message.holdings.maps, FAST_MAP_COUNT);
    message_fast_path(channel_begin(&sender->channel, MESSAGE_FAST_PATH), &message);
    channel_end(&sender->channel);
    for (size_t index = 0; index < message.holdings.device_count; index++) {
        struct fast_device device = message.holdings.devices[index];

        channel_send_fds(&sender->channel, device.links, ARRAY_SIZE(device.links));
        message_fast_device(channel_begin(&sender->channel, MESSAGE_FAST_DEVICE), &device);
        channel_end(&sender->channel);
    }
}

static void offer(struct takeover_sender *sender)
{
    struct instance *instance = sender->instance;
    const struct binding *binding;
    struct membership *membership;
    char greeting[32];

    snprintf(greeting, sizeof(greeting), "{\"format\":%d}\n", (int)sender->format);
    fields_append(&sender->channel.output, greeting, strlen(greeting));
    if (sender->format > 1 && instance->shared.fast_path)
        offer_fast_path(sender);
    STAILQ_FOREACH (binding, &instance->bindings.all, link)
        offer_binding(sender, binding);
    takeover_send_bans(&sender->channel, &instance->shared.bans);
    bool is_ready = !memberships_find_unready(&instance->memberships);
    TAILQ_FOREACH (membership, &instance->memberships.all, link) {
        char name[TEXT_LINE_SIZE];
        struct pool_message message = {name, membership->on_remove, membership->is_settled,
                                       !is_ready && !membership->is_ready};

        snprintf(name, sizeof(name), "%s", membership->upstream->name);
        message_pool(channel_begin(&sender->channel, MESSAGE_POOL), &message);
        channel_end(&sender->channel);
        membership->message_number = ++sender->pools_sent;
        for_each_member(sender, membership, offer_member);
    }
    channel_signal(&sender->channel, MESSAGE_OFFER_END);
    channel_await(&sender->channel, MESSAGE_PREPARED);
    for (size_t index = 0; index < instance->workers.count && !sender->channel.problem; index++)
        offer_sessions_of(sender, instance->workers.all[index]);
    channel_signal(&sender->channel, MESSAGE_OFFER_END);
    channel_await(&sender->channel, MESSAGE_PREPARED);
}

/* Returns the number of the listener's message, which it sends on first use. */
static uint64_t number_listener(struct takeover_sender *sender, struct listener *listener)
{
    struct listener *const *sent = (void *)sender->listeners.storage;
    size_t count = sender->listeners.length / sizeof(struct listener *);

    if (listener->message_number - 1 < count && sent[listener->message_number - 1] == listener)
        return listener->message_number;
    listener->message_number = count + 1;
    struct listener_message message = {listener->name,
                                       {.idle_timeout = listener->idle_timeout,
                                        .half_close_timeout = listener->half_close_timeout,
                                        .dead_peer_timeout = listener->dead_peer_timeout,
                                        .max_age = listener->max_age,
                                        .bandwidth = listener->bandwidth}};
    if (bytes_append(&sender->listeners, &listener, sizeof(struct listener *)) < 0)
        channel_fail(&sender->channel, "out of memory");
    message_listener(channel_begin(&sender->channel, MESSAGE_LISTENER), &message);
    channel_end(&sender->channel);
    return count + 1;
}

static void describe_backend(struct takeover_sender *sender, const struct session_slots *slots,
                             struct session_message *message)
{
    const struct backend *backend = slots->backend;

    message->is_cut = backend->cuts != slots->backend_cuts;
    if (backend->member) {
        message->backend = backend->member->message_number;
        return;
    }
    const struct membership *membership =
        memberships_find(&sender->instance->memberships, backend->upstream->name);
    message->pool = membership ? membership->message_number : 0;
    message->destination = peer_from_address(&backend->address);
}

static void describe_session(struct takeover_sender *sender, const struct session_slots *slots,
                             struct packed_session packed)
{
    size_t count = packed.fds[BACKEND] < 0 ? 1 : 2;
    struct session_message message = {
        .listener = number_listener(sender, count == 2 ? slots->listener
                                                       : listener_successor(slots->listener)),
        .counts_for_client = slots->client,
        .session = &packed};
    bool is_known = true;
    for (size_t side = 0; side < count; side++)
        is_known &= (size_t)packed.fds[side] < sender->key_count &&
                    sender->keys[packed.fds[side]] == key_of(packed.state.id);
    if (!is_known)
        channel_send_fds(&sender->channel, packed.fds, count);
    for (size_t side = 0; side < count; side++)
        if (packed.bridges[side].fd >= 0)
            channel_send_fds(&sender->channel, &packed.bridges[side].fd, 1);
    if (slots->backend)
        describe_backend(sender, slots, &message);
    message_session(channel_begin(&sender->channel, MESSAGE_SESSION), &message);
    channel_end(&sender->channel);
}

static void send_session(struct takeover_sender *sender, struct transfer *transfer)
{
    const struct session *session = &transfer->session;
    struct packed_session packed;
    int error = session_pack(transfer, &packed);

    if (sender->format < 2 && session_has_pair(session))
        channel_fail(&sender->channel, NO_FAST_PATH);
    else if (sender->format < 3 && (!transports_are_raw(session) || packed.setup.postgres))
        channel_fail(&sender->channel, "the new process is too old to carry TLS sessions");
    else if (error)
        channel_fail(&sender->channel,
                     error == -EMFILE ? "each TLS connection takes one more descriptor, and there "
                                        "are too few; raise the limit (ulimit -n)"
                                      : "a TLS connection has no socket pair: memory is short, or "
                                        "the seccomp profile lacks socketpair");
    else
        describe_session(sender, &session->slots, packed);
    session_finish_packing(transfer, &packed);
}

static void on_quiesced_session(struct message *message, void *receiver)
{
    struct transfer *transfer = CONTAINER_OF(message, struct transfer, message);
    struct takeover_sender *sender = ((struct instance *)receiver)->sender;

    if (!sender) {
        transfer_send_to(transfer, transfer->origin);
        return;
    }
    STAILQ_INSERT_TAIL(&sender->transfers, transfer, link);
    sender->transfer_count++;
    if (!sender->channel.problem)
        send_session(sender, transfer);
}

/* Whether every session has been quiesced. Accepting is tested first: while a worker accepts, the
 * count of sessions can still rise. */
static bool holds_everything(const struct takeover_sender *sender)
{
    const struct workers *workers = &sender->instance->workers;

    for (size_t index = 0; index < workers->count; index++)
        if (!quiesce_has_stopped_accepting(sender->quiesces[index]))
            return false;
    return workers->shared->sessions == sender->transfer_count;
}

static void send_counts(struct takeover_sender *sender, enum counted kind, uint64_t index,
                        struct counts counts)
{
    char text[COUNTS_TEXT_SIZE];

    counts_format(&counts, text);
    if (!*text)
        return;
    message_counts(channel_begin(&sender->channel, MESSAGE_COUNTS),
                   &(struct counts_message){kind, index, text});
    channel_end(&sender->channel);
}

static void send_member_counts(struct takeover_sender *sender, struct member *member)
{
    send_counts(sender, COUNTED_BACKEND, member->message_number,
                (struct counts){&member->backend->counters, .backend = member->backend});
}

static void send_all_counts(struct takeover_sender *sender)
{
    struct instance *instance = sender->instance;
    struct membership *membership;

    send_counts(sender, COUNTED_PROCESS, 0, (struct counts){.instance = instance});
    for (size_t index = 0; index < instance->workers.count; index++)
        send_counts(
            sender, COUNTED_WORKER, index,
            (struct counts){.counters = &worker_loop(instance->workers.all[index])->counters});
    for (size_t index = 0; index < instance->snapshot->policy_count; index++) {
        struct listener *listener = instance->snapshot->policies[index].listener;

        send_counts(sender, COUNTED_LISTENER, number_listener(sender, listener),
                    (struct counts){.counters = &listener->counters});
    }
    TAILQ_FOREACH (membership, &instance->memberships.all, link) {
        send_counts(
            sender, COUNTED_POOL, membership->message_number,
            (struct counts){&membership->upstream->counters, .upstream = membership->upstream});
        for_each_member(sender, membership, send_member_counts);
    }
}

static void quiesce_and_commit(struct takeover_sender *sender)
{
    const struct workers *workers = &sender->instance->workers;
    int64_t deadline = clock_now() + TIMEOUT_MS;

    sender->channel.timeout_ms = QUIESCED_TIMEOUT_MS;
    sender->instance->sender = sender;
    for (size_t index = 0; index < workers->count; index++)
        if (worker_quiesce(workers->all[index], on_quiesced_session, &sender->quiesces[index]) < 0)
            channel_fail(&sender->channel, "out of memory");
    while (receive_mail(sender, deadline) && !holds_everything(sender))
        continue;
    if (!sender->channel.problem)
        send_all_counts(sender);
    if (sender->format >= 3)
        takeover_send_ticket_keys(&sender->channel);
    channel_signal(&sender->channel, MESSAGE_STATE_END);
    channel_await(&sender->channel, MESSAGE_READY);
    channel_signal(&sender->channel, MESSAGE_COMMIT);
    sender->instance->sender = NULL;
}

/* Ends the quiesce: drops the sessions after a commit, but for their TLS legs; or else returns them
 * to their workers. */
static void release_workers(struct takeover_sender *sender, bool is_committed)
{
    struct workers *workers = &sender->instance->workers;
    struct binding *binding;

    STAILQ_FOREACH (binding, &sender->instance->bindings.all, link)
        if (is_committed)
            listening_stop_steering(sender->instance, binding);
    for (size_t index = 0; index < workers->count; index++)
        if (sender->quiesces[index])
            (is_committed ? quiesce_commit : quiesce_cancel)(sender->quiesces[index]);
    for (struct transfer *transfer = STAILQ_FIRST(&sender->transfers), *next; transfer;
         transfer = next) {
        next = STAILQ_NEXT(transfer, link);
        if (is_committed) {
            session_commit_packing(transfer);
            transfer_discard(transfer, workers->shared);
        } else {
            session_cancel_packing(transfer);
            transfer_send_to(transfer, transfer->origin);
        }
    }
}

void takeover_send(struct instance *instance, int fd, int64_t format)
{
    struct takeover_sender sender = {.instance = instance,
                                     .channel = {.fd = fd, .timeout_ms = TIMEOUT_MS},
                                     .format = MIN(format, TAKEOVER_FORMAT)};
    struct binding *binding;

    STAILQ_INIT(&sender.transfers);
    memberships_refresh(&instance->memberships);
    instance->shared.sockets_shared_until = NEVER;
    offer(&sender);
    if (!sender.channel.problem)
        quiesce_and_commit(&sender);
    if (sender.channel.problem)
        shutdown(fd, SHUT_RDWR);
    release_workers(&sender, !sender.channel.problem);
    if (sender.channel.problem) {
        log_warn("a takeover failed, and this process serves on: %s", sender.channel.problem);
    } else {
        systemd_notify("MAINPID=%d",
                       peer_of(fd).pid); /* before our exit could be taken for the end */
        log_info("taken over; sessions handed on: %ld", (long)sender.transfer_count);
        STAILQ_FOREACH (binding, &instance->bindings.all, link)
            binding->owns_file = false;
        instance->state = INSTANCE_TAKEN_OVER;
        event_base_loopbreak(instance->base);
    }
    channel_close(&sender.channel);
    bytes_clear(&sender.listeners);
    free(sender.keys);
}
