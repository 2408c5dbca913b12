/*
 * An acceptor runs one listening socket for one worker, and accepts only while there is room.
 *
 * A connection becomes a session only with a slot under max_connections. A connection that gets
 * none, because another worker took the last, is parked until there is one.
 */
#include "worker/acceptor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/listen.h"
#include "net/socket.h"
#include "session/allowance.h"
#include "session/setup.h"
#include "worker/state.h"

#define RESUME_MS 20 /* nothing tells a worker that another one has freed a slot */
#define ACCEPTS_IN_A_ROW 32

/* A listening socket on one worker. It also serves as the order that adds, updates or closes
 * one. */
struct acceptor {
    struct io_socket socket; /* its fd is -1 once closed */
    struct worker *worker;
    struct accept_context context;    /* its snapshot is held */
    struct bytes parked;              /* descriptors that wait for a slot, oldest first */
    struct first_window first_window; /* as last set on the socket */
    /* The largest receive buffer that a queued connection may have; 0 at first. */
    int largest_queued;
    bool closing;
    int left_to_accept; /* of the connections that were queued when closing began */
    struct message message;
    TAILQ_ENTRY(acceptor) link;
    LIST_ENTRY(acceptor) fd_link; /* until it begins to close */
};

/* A connection on its way to another worker. */
struct dispatch {
    struct message message;
    struct accept_context context; /* its snapshot is held */
    int fd;
};

static void on_dispatch(struct message *message, void *loop)
{
    struct dispatch *dispatch = CONTAINER_OF(message, struct dispatch, message);

    setup_open(loop, &dispatch->context, dispatch->fd);
    snapshot_release(dispatch->context.snapshot);
    free(dispatch);
}

/* Opens the session on the next worker in turn. Unix sockets and those from systemd have no
 * reuseport groups, so the kernel cannot spread their connections. */
static void dispatch_connection(struct worker *worker, const struct accept_context *context, int fd)
{
    const struct workers *workers = worker->workers;
    struct worker *target = workers->all[worker->dispatch_turn++ % workers->count];
    struct dispatch *dispatch = target == worker ? NULL : malloc(sizeof(*dispatch));

    if (!dispatch) {
        setup_open(&worker->loop, context, fd);
        return;
    }
    snapshot_retain(context->snapshot);
    *dispatch = (struct dispatch){{.deliver = on_dispatch}, *context, fd};
    mailbox_post(&target->loop.mailbox, &dispatch->message);
}

static int64_t free_slots(const struct worker *worker)
{
    return worker->loop.shared->max_connections - worker->loop.shared->sessions;
}

/* Opens a session for the connection, or refuses it after the deadline of a shutdown. False if it
 * must wait for a slot. */
static bool admit(struct acceptor *acceptor, int fd)
{
    struct worker *worker = acceptor->worker;

    if (worker->drain.overdue)
        setup_refuse(&worker->loop, fd, CLOSE_SHUTDOWN);
    else if (!count_take_slot(&worker->loop.shared->sessions,
                              worker->loop.is_quiesced ? NEVER
                                                       : worker->loop.shared->max_connections))
        return false;
    else if (acceptor->context.family == AF_UNIX || acceptor->context.is_activated)
        dispatch_connection(worker, &acceptor->context, fd);
    else
        setup_open(&worker->loop, &acceptor->context, fd);
    return true;
}

static void admit_parked(struct acceptor *acceptor)
{
    while (acceptor->parked.length > 0) {
        int fd;

        memcpy(&fd, bytes_front(&acceptor->parked), sizeof(fd));
        if (!admit(acceptor, fd))
            return;
        bytes_consume(&acceptor->parked, sizeof(fd));
    }
}

static void take_connection(struct acceptor *acceptor, int fd)
{
    counter_add(&acceptor->worker->loop.counters.sessions_total, 1);
    if (acceptor->context.is_activated) /* it may have come before this process */
        socket_configure(fd, acceptor->context.family);
    if (acceptor->parked.length == 0 && admit(acceptor, fd))
        return;
    if (bytes_append(&acceptor->parked, &fd, sizeof(fd)) < 0)
        setup_refuse(&acceptor->worker->loop, fd, CLOSE_OUT_OF_RESOURCES);
}

static void resume_later(struct worker *worker)
{
    timers_hasten(&worker->loop.timers, &worker->loop.resume_accepting,
                  worker->loop.now + RESUME_MS);
}

/* Tells every worker that a connection waits, so that they evict sessions stalled in preread. */
static void report_crowding(const struct acceptor *acceptor)
{
    const struct session_loop *loop = &acceptor->worker->loop;

    if (acceptor->parked.length == 0 && !listen_has_waiting(acceptor->socket.fd))
        return;
    if (loop->now >= loop->shared->crowded_until + CROWDING_GAP_MS)
        loop->shared->crowded_since = loop->now;
    loop->shared->crowded_until = loop->now + 2 * RESUME_MS;
}

static bool is_same_window(struct first_window one, struct first_window other)
{
    return one.receive_buffer == other.receive_buffer &&
           one.has_small_segments == other.has_small_segments;
}

/* Connections that wait in the queue keep the buffer that they began with. */
static void update_first_window(struct acceptor *acceptor)
{
    struct first_window window = allowance_for_clients(acceptor->worker->loop.shared);
    int size = window.receive_buffer ?: USUAL_FIRST_WINDOW;
    int fd = acceptor->socket.fd;
    bool is_new = acceptor->largest_queued == 0;

    if (acceptor->context.family == AF_UNIX) {
        acceptor->largest_queued = SMALLEST_BUFFER;
        return;
    }
    if (is_new || !is_same_window(window, acceptor->first_window))
        socket_set_first_window(fd, window);
    acceptor->first_window = window;
    if (is_new)
        acceptor->largest_queued = USUAL_FIRST_WINDOW;
    if (size >= acceptor->largest_queued || !listen_has_waiting(fd))
        acceptor->largest_queued = size;
}

static bool has_memory_for(const struct acceptor *acceptor, int64_t connections)
{
    return allowance_admits(connections, acceptor->largest_queued +
                                             allowance_for_handshakes(acceptor->context.policy));
}

/* A whole backlog taken at once must leave the descriptors to dial with, and fit in memory. Under a
 * limit that must hold even if every socket of every worker gets one. With TLS it would only wait
 * for its handshakes, and make one turn long. */
static bool can_take_backlog(const struct acceptor *acceptor)
{
    const struct worker *worker = acceptor->worker;
    int64_t sockets = worker->loop.shared->has_memory_limit
                          ? worker->acceptor_count * (int64_t)worker->workers->count
                          : 1;

    return acceptor->context.policy->tls_legs == 0 && free_slots(worker) > LISTEN_BACKLOG &&
           has_memory_for(acceptor, sockets * LISTEN_BACKLOG);
}

static enum io_request choose_request(const struct acceptor *acceptor)
{
    static struct log_limit full_log, memory_log;
    const struct worker *worker = acceptor->worker;
    int64_t slots = free_slots(worker);

    if (worker->loop.is_quiesced)
        return IO_IDLE;
    bool is_full = slots <= 0 || !has_memory_for(acceptor, 1);
    if (is_full)
        report_crowding(acceptor);
    if (slots <= 0 && log_limit_allows(&full_log))
        log_warn("max_connections (%ld) reached: new connections wait until a session ends; to "
                 "serve more, raise it or the descriptor limit (ulimit -n) behind its default",
                 (long)worker->loop.shared->max_connections);
    if (is_full && slots > 0 && log_limit_allows(&memory_log))
        log_warn("memory is short: open sessions go on and new connections wait; to serve more, "
                 "raise the memory limit");
    if (is_full || acceptor->parked.length > 0 || worker->loop.now < worker->loop.short_until)
        return IO_IDLE;
    return can_take_backlog(acceptor) ? IO_ACCEPT_MANY : IO_ACCEPT_ONE;
}

static bool is_transient(int error)
{
    return error == -ECONNABORTED || error == -EINTR;
}

/* Closing a listener resets its queue, so empty that first. False while some of `left_to_accept`
 * have to wait for slots, memory or descriptors. */
static bool empty_queue(struct acceptor *acceptor)
{
    for (; acceptor->left_to_accept > -LISTEN_BACKLOG && acceptor->parked.length == 0 &&
           has_memory_for(acceptor, 1);
         acceptor->left_to_accept--) {
        int result = listen_accept(acceptor->socket.fd);

        if (result >= 0)
            take_connection(acceptor, result);
        else if (result == -EAGAIN)
            return true;
        else if (!is_transient(result))
            break;
    }
    return acceptor->left_to_accept <= 0 || acceptor->worker->drain.overdue;
}

static void destroy(struct acceptor *acceptor)
{
    acceptor->worker->acceptor_count--;
    snapshot_release(acceptor->context.snapshot);
    free(acceptor);
}

/* Closes the socket once its queue is empty, and frees the acceptor once nothing is parked. */
static void finish_closing(struct acceptor *acceptor)
{
    struct worker *worker = acceptor->worker;

    if (acceptor->socket.fd >= 0 && empty_queue(acceptor)) {
        if (worker->loop.now < worker->loop.shared->sockets_shared_until &&
            !acceptor->context.is_activated)
            socket_end_for_all(acceptor->socket.fd, false);
        close(acceptor->socket.fd);
        acceptor->socket.fd = -1;
    }
    if (acceptor->socket.fd >= 0 || acceptor->parked.length > 0) {
        resume_later(worker);
        return;
    }
    TAILQ_REMOVE(&worker->acceptors, acceptor, link);
    destroy(acceptor);
}

/* Brings the acceptor's request in line with the room there is. It may free the acceptor. */
static void advance(struct acceptor *acceptor)
{
    struct worker *worker = acceptor->worker;
    struct io_socket *socket = &acceptor->socket;

    if (socket->stopping)
        return;
    admit_parked(acceptor);
    if (acceptor->closing) {
        finish_closing(acceptor);
        return;
    }
    update_first_window(acceptor);
    enum io_request request = choose_request(acceptor);
    if (socket->input == IO_ACCEPT_MANY && request != IO_ACCEPT_MANY)
        io_stop(worker->loop.io, socket);
    else if (request == IO_IDLE)
        resume_later(worker);
    else if (socket->input == IO_IDLE)
        io_request(worker->loop.io, socket, request);
}

static void note_accept(struct acceptor *acceptor, int result)
{
    if (result >= 0)
        take_connection(acceptor, result);
    else if (result != -EAGAIN && !is_transient(result))
        loop_back_off(&acceptor->worker->loop, "accept a connection", result);
}

/* A busy worker's turns are long, and one connection in each would be too few. */
static bool may_take_another(const struct acceptor *acceptor)
{
    const struct io_socket *socket = &acceptor->socket;

    return socket->has_more && socket->input == IO_IDLE && !socket->stopping &&
           choose_request(acceptor) != IO_IDLE && listen_has_waiting(socket->fd);
}

static void on_accepted(struct io_socket *socket, int result)
{
    struct acceptor *acceptor = CONTAINER_OF(socket, struct acceptor, socket);

    note_accept(acceptor, result);
    for (int taken = 1; taken < ACCEPTS_IN_A_ROW && may_take_another(acceptor); taken++)
        note_accept(acceptor, listen_accept(socket->fd));
    advance(acceptor);
}

static void on_stopped(struct io_socket *socket)
{
    struct acceptor *acceptor = CONTAINER_OF(socket, struct acceptor, socket);

    if (acceptor->closing)
        acceptor->left_to_accept = listen_queue_length(socket->fd);
    advance(acceptor);
}

static const struct io_handlers handlers = {.accepted = on_accepted, .stopped = on_stopped};

static void begin_closing(struct acceptor *acceptor)
{
    if (acceptor->closing)
        return;
    acceptor->closing = true;
    LIST_REMOVE(acceptor, fd_link);
    io_stop(acceptor->worker->loop.io, &acceptor->socket);
}

/* An order comes as an acceptor, which stays only if its socket is new. An order without a snapshot
 * closes the socket. */
static void on_order(struct message *message, void *receiver)
{
    struct acceptor *order = CONTAINER_OF(message, struct acceptor, message);
    struct worker *worker = worker_of(receiver);
    struct acceptor_bucket *bucket = &worker->acceptors_by_fd[order->socket.fd % ACCEPTOR_BUCKETS];
    struct acceptor *known = LIST_FIRST(bucket);

    while (known && known->socket.fd != order->socket.fd)
        known = LIST_NEXT(known, fd_link);
    if (!known && order->context.snapshot) {
        TAILQ_INSERT_TAIL(&worker->acceptors, order, link);
        LIST_INSERT_HEAD(bucket, order, fd_link);
        advance(order);
        return;
    }
    if (known && order->context.snapshot) {
        struct accept_context before = known->context;

        known->context = order->context;
        order->context = before;
    } else if (known) {
        begin_closing(known);
    }
    destroy(order);
}

bool worker_prealloc_socket_orders(struct prealloc *orders, size_t count)
{
    return prealloc_fill(orders, count, sizeof(struct acceptor));
}

static void post_order(struct worker *worker, struct prealloc *orders,
                       struct accept_context context, int fd)
{
    struct acceptor *order = prealloc_take(orders);

    *order = (struct acceptor){.socket = {.handlers = &handlers, .fd = fd},
                               .worker = worker,
                               .context = context,
                               .message = {.deliver = on_order}};
    if (context.snapshot)
        snapshot_retain(context.snapshot);
    worker->acceptor_count++;
    mailbox_post(&worker->loop.mailbox, &order->message);
}

void worker_listen(struct worker *worker, struct prealloc *orders, struct snapshot *snapshot,
                   const struct policy *policy, const union address *address, int fd,
                   bool is_activated)
{
    post_order(worker, orders,
               (struct accept_context){snapshot, policy, address->any.sa_family,
                                       peer_from_address(address), is_activated},
               fd);
}

void worker_unlisten(struct worker *worker, struct prealloc *orders, int fd)
{
    post_order(worker, orders, (struct accept_context){0}, fd);
}

void acceptors_close(struct worker *worker)
{
    struct acceptor *acceptor;

    TAILQ_FOREACH (acceptor, &worker->acceptors, link)
        begin_closing(acceptor);
}

void acceptors_quiesce(struct worker *worker, bool is_quiesced)
{
    struct acceptor *acceptor;

    worker->loop.is_quiesced = is_quiesced;
    TAILQ_FOREACH (acceptor, &worker->acceptors, link)
        if (is_quiesced && !acceptor->closing)
            io_stop(worker->loop.io, &acceptor->socket);
    timers_hasten(&worker->loop.timers, &worker->loop.resume_accepting, worker->loop.now);
}

bool acceptors_are_quiesced(const struct worker *worker)
{
    const struct acceptor *acceptor;

    TAILQ_FOREACH (acceptor, &worker->acceptors, link)
        if (acceptor->closing || acceptor->socket.stopping || acceptor->parked.length > 0)
            return false;
    return true;
}

void acceptors_abandon(struct worker *worker)
{
    for (struct acceptor *acceptor = TAILQ_FIRST(&worker->acceptors), *next; acceptor;
         acceptor = next) {
        next = TAILQ_NEXT(acceptor, link);
        LIST_REMOVE(acceptor, fd_link);
        close(acceptor->socket.fd);
        destroy(acceptor);
    }
    TAILQ_INIT(&worker->acceptors);
}

void acceptors_resume(struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, loop.resume_accepting);
    struct acceptor *next = TAILQ_FIRST(&worker->acceptors);

    /* Take turns at being first, or one busy listener would get every slot that comes free. */
    if (next) {
        TAILQ_REMOVE(&worker->acceptors, next, link);
        TAILQ_INSERT_TAIL(&worker->acceptors, next, link);
    }
    for (next = TAILQ_FIRST(&worker->acceptors); next;) {
        struct acceptor *acceptor = next;

        next = TAILQ_NEXT(acceptor, link);
        advance(acceptor);
    }
}

void acceptors_update_first_window(struct worker *worker)
{
    int window = allowance_for_clients(worker->loop.shared).receive_buffer;

    if (window != worker->first_window)
        timers_hasten(&worker->loop.timers, &worker->loop.resume_accepting, worker->loop.now);
    worker->first_window = window;
}
