#include <stdio.h>
#include <string.h>

#include "base/memory_budget.h"
#include "session/quiesce.h"
#include "sim.h"
#include "tests/unit/config_text.h"
#include "worker/acceptor.h"
#include "worker/migrate.h"
#include "worker/orders.h"
#include "worker/state.h"
#include "worker/worker.h"

#define CALLS 100
#define LONGEST_LIFE_MS 3600000
#define LONGEST_STANDSTILL 3000 /* rounds */

struct world world;

static const char config_text[] =
    "listeners = {\n"
    "  plain = { bind = \":80\"; pool = \"main\"; };\n"
    "  proxied = { bind = \":81\"; pool = \"main\"; require_proxy_from = \"127.0.0.1\"; }; };\n"
    "pools = { main = { backends = \"127.0.0.1:9000\"; queue_timeout = \"1h\"; }; };\n";

static struct {
    struct mailbox mailbox;
    struct upstream *upstream;
    struct listener *listener;
    struct backend *backends[BACKENDS];
    struct worker_quiesce *quiesces[MOST_WORKERS];
    STAILQ_HEAD(, transfer) quiesced;
    int order_odds;
    bool cuts;
} control;

static struct config *load_config(void)
{
    static struct config *config;

    config = config ?: config_from_text(config_text, strlen(config_text), stderr);
    EXPECT(config, "cannot load the config");
    return config;
}

static struct worker *any_worker(void)
{
    return world.workers.all[below((int64_t)world.workers.count)];
}

/* As a reload does. */
static void publish(const int *listening)
{
    struct config *config = load_config();
    struct listener_config *listener = &config->listeners.items[world.has_header];
    struct snapshot *snapshot = snapshot_create(1, 1);
    union address address = {.v4 = {.sin_family = AF_INET}};

    config->pools.items->send_proxy = world.passes_header ? SEND_PROXY_V1 : SEND_PROXY_OFF;
    listener->idle_timeout = 3000;
    listener->half_close_timeout = 2000;
    listener->dead_peer_timeout = 4000;
    snapshot_add_pool(snapshot, pool_create(config->pools.items, control.upstream));
    snapshot_add_listener(snapshot, control.listener, listener);
    listener_configure(control.listener, listener);
    for (size_t index = 0; index < world.workers.count; index++) {
        struct prealloc publications = {0};
        struct prealloc orders = {0};

        while (!worker_prealloc_publications(&publications, 1))
            continue;
        while (!worker_prealloc_socket_orders(&orders, 1))
            continue;
        worker_publish(world.workers.all[index], &publications, snapshot, one_in(2));
        worker_listen(world.workers.all[index], &orders, snapshot, snapshot->policies, &address,
                      listening[index], false);
    }
    snapshot_release(snapshot);
}

static void select_backends(void)
{
    struct backend_set *backend_set = backend_set_create(balancer_at(0), BACKENDS, 1);

    backend_set->opening = world.passes_header ? SEND_PROXY_V1 : SEND_PROXY_OFF;
    for (int index = 0; index < BACKENDS; index++) {
        union address address = {.v4 = {.sin_family = AF_INET}};

        address_set_port(&address, (uint16_t)(FIRST_BACKEND_PORT + index));
        control.backends[index] = backend_create(control.upstream, "backend", &address);
        control.backends[index]->max_connections = world.backend_cap;
        control.backends[index]->is_usable = true;
        backend_set_add(backend_set, control.backends[index], 1, index == 0);
    }
    upstream_set_backend_set(control.upstream, backend_set);
}

static void ignore_complaint(struct backend *backend, enum backend_fault fault)
{
    (void)backend, (void)fault;
}

static void choose_settings(void)
{
    world = (struct world){.now = 1000000};
    world.fault_odds = one_in(3) ? (int)(20 + below(400)) : 0;
    world.refusal_odds = one_in(4) ? (int)(2 + below(10)) : 0;
    world.buffers = (int)below(8);
    world.has_header = one_in(3);
    world.passes_header = world.has_header && one_in(2);
    world.backend_cap = one_in(4) ? 1 + below(2) : NEVER;
    world.session_cap = one_in(4) && !world.has_header ? 1 + below(6) : 100000;
    world.shared.max_connections = world.session_cap;
    world.shared.zero_copy = one_in(2) ? ZERO_COPY_AUTO : (enum zero_copy)below(4);
    world.workers.pipes_per_worker = below(4);
    world.shared.preread_budget = MIB;
    world.workers.shared = &world.shared;
    world.shared.control = &control.mailbox;
    world.shared.on_failing = ignore_complaint;
    world.shared.has_memory_limit = one_in(3);
    memory_budget_set(one_in(4) ? 600 * KIB + below(4 * MIB) : INT64_C(1) << 40);
    control.order_odds = one_in(2) ? (int)(3 + below(50)) : 0;
    control.cuts = one_in(4);
}

static void on_quiesced(struct message *message, void *receiver)
{
    (void)receiver;
    STAILQ_INSERT_TAIL(&control.quiesced, CONTAINER_OF(message, struct transfer, message), link);
}

/* Sessions in every phase come back, as after a takeover that failed, but to any worker. */
static void resume_quiesced(void)
{
    for (size_t index = 0; index < world.workers.count && control.quiesces[index]; index++) {
        quiesce_cancel(control.quiesces[index]);
        control.quiesces[index] = NULL;
    }
    for (struct transfer *transfer; (transfer = STAILQ_FIRST(&control.quiesced));) {
        STAILQ_REMOVE_HEAD(&control.quiesced, link);
        transfer_send_to(transfer, &any_worker()->loop);
    }
}

static void give_order(const int *listening)
{
    if (one_in(2)) {
        struct worker *from = any_worker();

        worker_migrate(from, any_worker(), 1 + below(4));
    } else if (one_in(2)) {
        publish(listening);
    } else if (control.cuts && one_in(2)) {
        backend_cut(control.backends[below(BACKENDS)], CLOSE_BACKEND_DOWN);
        workers_sweep(&world.workers);
    } else if (!control.quiesces[0]) {
        /* Connections that are parked become sessions. */
        world.session_cap = world.shared.max_connections + (int64_t)world.workers.count;
        for (size_t index = 0; index < world.workers.count; index++)
            worker_quiesce(world.workers.all[index], on_quiesced, &control.quiesces[index]);
    }
}

static void check_credit(void)
{
    int64_t queued = 0;
    struct session *session;

    for (size_t index = 0; index < world.workers.count; index++)
        TAILQ_FOREACH (session, &world.workers.all[index]->loop.sessions, link)
            for (struct leg *leg = session->legs; leg < session->legs + 2; leg++)
                if (session->phase <= PHASE_RELAYING && leg->socket.fd >= 0)
                    queued += kernel_could_queue(leg->socket.fd) + leg->flow.held.length +
                              (leg->flow.pipe ? (int64_t)leg->flow.pipe->length : 0);
    EXPECT(queued <= memory_budget_used(), "more can be queued than there is credit for");
}

static void run_round(void)
{
    static int standstill;

    world.is_busy = world.has_moved = false;
    int64_t next = peers_act();
    for (size_t index = 0; index < world.workers.count; index++) {
        world.is_working = true;
        worker_turn(world.workers.all[index]);
        world.is_working = false;
        next = MIN(next, timers_next(&world.workers.all[index]->loop.timers));
    }
    if (world.shared.has_memory_limit)
        check_credit();
    mailbox_deliver(&control.mailbox, NULL);
    if (!world.is_busy || one_in(10))
        resume_quiesced();
    standstill = world.has_moved || !world.is_busy ? 0 : standstill + 1;
    EXPECT(standstill < LONGEST_STANDSTILL, "a worker spins");
    world.now = world.is_busy ? world.now + one_in(30) : MAX(next, world.now);
    EXPECT(world.now < 1000000 + LONGEST_LIFE_MS, "a session never ends");
}

/* Each call that got less than it was owed needs a reason that this world gave cause for. */
static void judge_endings(int64_t endings[CLOSE_REASON_COUNT])
{
    const bool has_cause[CLOSE_REASON_COUNT] = {[CLOSE_OUT_OF_RESOURCES] = world.fault_odds,
                                                [CLOSE_CONNECT_FAILED] = world.refusal_odds,
                                                [CLOSE_CONNECT_TIMEOUT] = world.refusal_odds,
                                                [CLOSE_BACKEND_DOWN] = control.cuts};
    int64_t ended = 0;
    int64_t excused = 0;

    for (size_t index = 0; index < world.workers.count; index++) {
        for (int reason = 0; reason < CLOSE_REASON_COUNT; reason++) {
            int64_t count =
                counter_get(&worker_loop(world.workers.all[index])->counters.closed[reason]);

            endings[reason] += count;
            ended += count;
            excused += has_cause[reason] * count;
        }
    }
    EXPECT(ended == CALLS, "a session was not counted once");
    EXPECT(world.unexplained_cuts <= excused, "a stream was cut for no reason");
}

static bool is_deserted(void)
{
    for (size_t index = 0; index < world.workers.count; index++)
        if (world.workers.all[index]->acceptor_count > 0)
            return false;
    return !world.is_busy;
}

static void tear_down(void)
{
    EXPECT(world.shared.sessions == 0 && world.shared.queued_bytes == 0 &&
               world.shared.extra_credit == 0 && memory_budget_used() == 0 &&
               control.listener->admitted == 0 && control.upstream->sessions == 0 &&
               control.upstream->waiting == 0,
           "a count did not return to zero");
    for (size_t index = 0; index < world.workers.count; index++) {
        EXPECT(counter_get(&world.workers.all[index]->loop.pipes.lent) == 0,
               "a pipe is still lent");
        worker_close(world.workers.all[index]);
        worker_free(world.workers.all[index]);
    }
    upstream_set_backend_set(control.upstream, NULL);
    for (int index = 0; index < BACKENDS; index++)
        backend_release(control.backends[index]);
    mailbox_close(&control.mailbox);
    EXPECT(control.upstream->references == 1 && control.listener->references == 1 &&
               kernel_open_count() == 0,
           "a reference or a descriptor is left");
    upstream_release(control.upstream);
    listener_release(control.listener);
}

int64_t world_run(uint64_t seed, int64_t endings[CLOSE_REASON_COUNT])
{
    int listening[MOST_WORKERS] = {0};
    const char *step;

    chance_seed(seed);
    choose_settings();
    STAILQ_INIT(&control.quiesced);
    mailbox_open(&control.mailbox);
    control.upstream = upstream_create("main");
    control.listener = listener_create("main");
    select_backends();
    world.workers.count = 1 + (size_t)below(MOST_WORKERS);
    for (unsigned index = 0; index < world.workers.count; index++) {
        EXPECT(worker_open(&world.workers.all[index], &world.workers, index, &step) == 0, step);
        listening[index] = kernel_listen(index);
    }
    publish(listening);
    for (int made = 0, at_once = (int)(4 + below(12)); made < CALLS || peers_count() > 0;) {
        made += made < CALLS && peers_call(at_once);
        if (world.has_moved && one_in(control.order_odds))
            give_order(listening);
        run_round();
    }
    resume_quiesced();
    for (size_t index = 0; index < world.workers.count; index++)
        worker_drain(world.workers.all[index], NEVER, NEVER);
    do
        run_round();
    while (!is_deserted());
    judge_endings(endings);
    tear_down();
    return CALLS;
}
