/* A worker's loop, the tick that does its housekeeping, and the thread that runs them. */
#include "worker/worker.h"

#include <errno.h>
#include <malloc.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "net/route.h"
#include "session/credit.h"
#include "session/fast.h"
#include "session/handshake.h"
#include "session/preread.h"
#include "session/relay.h"
#include "session/stats.h"
#include "session/timeouts.h"
#include "session/transport.h"
#include "worker/acceptor.h"
#include "worker/state.h"

#define QUIET_TICK_MS 1000 /* the longest that a loop sleeps */
#define STALLED_AFTER_MS (3 * QUIET_TICK_MS)
#define PIPE_KEPT_MS 1000
#define SMALLEST_BURST 1000 /* sessions; after a smaller burst, the heap is not trimmed */
#define LAG_PERIOD_MS 15000 /* so that a scrape at the usual interval misses no peak */

static void report_load(struct worker *worker)
{
    int64_t sessions = counter_get(&worker->loop.session_count);

    worker->loop.load_changed = false;
    worker->most_sessions = MAX(worker->most_sessions, sessions);
    if (worker->workers->steering)
        steering_report(worker->workers->steering, worker->loop.index, sessions, worker->loop.now);
}

static void note_lag(struct worker *worker, int64_t microseconds)
{
    worker->period_lag_us[0] = MAX(worker->period_lag_us[0], microseconds);
}

static void report_lag(struct worker *worker)
{
    if (worker->tick.deadline) /* a timeout in milliseconds may be over by one */
        note_lag(worker, (worker->loop.now - worker->tick.deadline - 1) * 1000);
    worker->ticked_at = worker->loop.now;
    worker->lag_us = MAX(worker->period_lag_us[0], worker->period_lag_us[1]);
    if (worker->loop.now / LAG_PERIOD_MS == worker->lag_period)
        return;
    worker->lag_period = worker->loop.now / LAG_PERIOD_MS;
    worker->period_lag_us[1] = worker->period_lag_us[0];
    worker->period_lag_us[0] = 0;
}

/* By itself the allocator gives back only what lies above the last block in use. */
static void trim_after_burst(struct worker *worker)
{
    int64_t sessions = counter_get(&worker->loop.session_count);

    if (worker->most_sessions < 2 * sessions + SMALLEST_BURST)
        return;
    worker->most_sessions = sessions;
    malloc_trim(0);
}

/* Sessions from before a limit was set have no credit yet. */
static void follow_memory_limit(struct worker *worker)
{
    bool was_limited = worker->has_memory_limit;
    struct session *session;

    worker->has_memory_limit = worker->loop.shared->has_memory_limit;
    if (was_limited || !worker->has_memory_limit)
        return;
    TAILQ_FOREACH (session, &worker->loop.sessions, link) {
        credit_open(session);
        timeouts_review(session);
    }
}

static void follow_routes(struct worker *worker)
{
    uint32_t epoch = worker->loop.shared->route_epoch;

    if (epoch != worker->route_epoch)
        fast_follow_routes(&worker->loop);
    worker->route_epoch = epoch;
}

static void on_tick(struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, tick);

    report_load(worker);
    report_lag(worker);
    pipes_trim(&worker->loop.pipes, worker->loop.now - PIPE_KEPT_MS);
    trim_after_burst(worker);
    follow_routes(worker);
    follow_memory_limit(worker);
    acceptors_update_first_window(worker);
    timers_set(&worker->loop.timers, timer,
               worker->loop.now + (worker->workers->steering ? STEERING_REPORT_MS : QUIET_TICK_MS));
}

static void on_mail(struct io_socket *socket)
{
    struct worker *worker = CONTAINER_OF(socket, struct worker, mailbox_socket);

    mailbox_deliver(&worker->loop.mailbox, &worker->loop);
    io_request(worker->loop.io, socket, IO_READABLE);
}

static const struct io_handlers mailbox_handlers = {.readable = on_mail};

static void on_fast_events(struct io_socket *socket)
{
    struct session_loop *loop = &CONTAINER_OF(socket, struct worker, fast_events)->loop;

    fast_take_events(loop);
    io_request(loop->io, socket, IO_READABLE);
}

static int follow_fast_path(struct worker *worker)
{
    static const struct io_handlers handlers = {.readable = on_fast_events};
    struct session_loop *loop = &worker->loop;

    loop->route_fd = route_socket_open(false);
    worker->fast_events = (struct io_socket){
        .handlers = &handlers, .fd = fast_path_event_fd(loop->shared->fast_path, loop->index)};
    io_request(loop->io, &worker->fast_events, IO_READABLE);
    return MIN(loop->route_fd, 0);
}

void worker_turn(struct worker *worker)
{
    int64_t until_timer = MAX(timers_next(&worker->loop.timers) - worker->loop.now, 0);
    bool has_work = worker->loop.scheduler.count > 0 || handshakes_are_due(&worker->loop);

    io_wait(worker->loop.io, has_work ? 0 : (int)until_timer);
    int64_t woke = clock_nanoseconds();
    worker->loop.now = woke / 1000000;
    io_dispatch(worker->loop.io);
    if (worker->loop.scheduler.count > 0) {
        io_flush(worker->loop.io); /* small messages leave before the bulk is moved */
        scheduler_run(&worker->loop.scheduler, relay_take_turn);
    }
    if (handshakes_are_due(&worker->loop)) {
        io_flush(worker->loop.io);
        handshakes_run(&worker->loop);
    }
    timers_run(&worker->loop.timers, worker->loop.now);
    if (worker->loop.load_changed)
        report_load(worker);
    note_lag(worker, (clock_nanoseconds() - woke) / 1000);
}

static int set_up(struct worker *worker, const char **step)
{
    int error = mailbox_open(&worker->loop.mailbox);

    worker->loop.scratch = malloc(2 * SCRATCH_HALF);
    if (error || !worker->loop.scratch)
        return error ? error : -ENOMEM;
    *step = io_engine_name(worker->workers->engine);
    error = io_open(&worker->loop.io, worker->workers->engine, worker->workers->sqpoll);
    if (error)
        return error;
    *step = "send_zc";
    if (worker->loop.shared->zero_copy == ZERO_COPY_SEND_ZC)
        error = io_prepare_zero_copy(worker->loop.io);
    if (error)
        return error;

    worker->mailbox_socket =
        (struct io_socket){.handlers = &mailbox_handlers, .fd = worker->loop.mailbox.fd};
    io_request(worker->loop.io, &worker->mailbox_socket, IO_READABLE);
    on_tick(&worker->tick);
    *step = "set-up";
    return worker->loop.shared->fast_path ? follow_fast_path(worker) : 0;
}

int worker_open(struct worker **worker, struct workers *workers, unsigned index,
                const char **failed_step)
{
    struct worker *opened = aligned_alloc(_Alignof(struct worker), sizeof(*opened));

    *worker = opened;
    *failed_step = "set-up";
    if (!opened)
        return -ENOMEM;
    *opened = (struct worker){
        .loop = {.shared = workers->shared,
                 .now = clock_now(),
                 .pipes = {.limit = workers->pipes_per_worker, .size = workers->pipe_size},
                 .index = index,
                 .route_fd = -1,
                 .resume_accepting = {.expire = acceptors_resume},
                 .make_room = {.expire = preread_make_room},
                 .submit_log = {.expire = stats_submit_log}},
        .workers = workers,
        .tick = {.expire = on_tick},
    };
    TAILQ_INIT(&opened->loop.sessions);
    TAILQ_INIT(&opened->acceptors);
    TAILQ_INIT(&opened->loop.prereading);
    TAILQ_INIT(&opened->loop.handshakes[0]);
    TAILQ_INIT(&opened->loop.handshakes[1]);
    return set_up(opened, failed_step);
}

void worker_close(struct worker *worker)
{
    access_log_submit(&worker->loop.log_batch);
    io_close(worker->loop.io);
}

void worker_free(struct worker *worker)
{
    pipes_trim(&worker->loop.pipes, NEVER);
    snapshot_release(worker->loop.snapshot);
    mailbox_close(&worker->loop.mailbox);
    if (worker->loop.route_fd >= 0)
        close(worker->loop.route_fd);
    free(worker->loop.scratch);
    free(worker);
}

/* What worker_start() and the new thread tell each other. */
struct launch {
    struct workers *workers;
    unsigned index;
    int cpu;
    sem_t finished;
    struct worker *worker;
    int error;
    const char *failed_step;
};

static void *run_thread(void *argument)
{
    struct launch *launch = argument;
    int error = worker_open(&launch->worker, launch->workers, launch->index, &launch->failed_step);
    struct worker *worker = launch->worker;

    if (worker) {
        worker->cpu = launch->cpu;
        worker->thread_id = gettid();
        worker->thread = pthread_self();
    }
    launch->error = error;
    sem_post(&launch->finished);
    if (!worker)
        return NULL;
    while (!error && (!worker->exiting || !LIST_EMPTY(&worker->loop.cursors)))
        worker_turn(worker);
    worker_close(worker);
    return NULL;
}

static void join_and_free(pthread_t thread, struct worker *worker)
{
    pthread_join(thread, NULL);
    if (worker)
        worker_free(worker);
}

int worker_start(struct workers *workers, unsigned index, int cpu, const char **failed_step)
{
    struct launch launch = {.workers = workers, .index = index, .cpu = cpu};
    pthread_t thread;
    char name[24];

    snprintf(name, sizeof(name), "worker-%u", index);
    sem_init(&launch.finished, 0, 0);
    *failed_step = "thread";
    int error = thread_start(&thread, name, cpu, run_thread, &launch);
    if (error)
        return error;
    while (sem_wait(&launch.finished) < 0)
        continue;
    *failed_step = launch.failed_step;
    if (launch.error)
        join_and_free(thread, launch.worker);
    else
        workers->all[index] = launch.worker;
    return launch.error;
}

static void on_exit_order(struct message *message, void *receiver)
{
    (void)message;
    worker_of(receiver)->exiting = true;
}

static void stop(struct worker *worker)
{
    worker->exit.deliver = on_exit_order;
    mailbox_post(&worker->loop.mailbox, &worker->exit);
    join_and_free(worker->thread, worker);
}

void workers_stop(struct workers *workers)
{
    for (size_t index = 0; index < workers->count; index++)
        stop(workers->all[index]);
    workers->count = 0;
}

struct worker_status worker_status(const struct worker *worker)
{
    struct worker_status status = {
        .thread_id = worker->thread_id,
        .cpu = worker->cpu,
        .listening = worker->acceptor_count > 0,
        .is_advancing = clock_now() - worker->ticked_at < STALLED_AFTER_MS,
        .has_send_zc = io_has_zero_copy(worker->loop.io),
        .sessions = counter_get(&worker->loop.session_count),
        .adopted = counter_get(&worker->loop.adopted),
        .pipes_open = counter_get(&worker->loop.pipes.open),
        .pipes_lent = counter_get(&worker->loop.pipes.lent),
        .buffers_lent = io_buffers_lent(worker->loop.io),
        .lag_us = worker->lag_us,
        .counters = &worker->loop.counters,
    };
    struct timespec used;
    clockid_t clock;

    if (pthread_getcpuclockid(worker->thread, &clock) == 0 && clock_gettime(clock, &used) == 0)
        status.cpu_us = used.tv_sec * 1000000 + used.tv_nsec / 1000;
    return status;
}

struct session_loop *worker_loop(struct worker *worker)
{
    return &worker->loop;
}
