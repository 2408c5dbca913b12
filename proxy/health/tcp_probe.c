#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "health/probe.h"
#include "io/socket.h"

static void cancel(struct probe *probe)
{
    int fd = event_get_fd(probe->running);

    event_free(probe->running);
    close(fd);
    probe->running = NULL;
}

static void report(struct probe *probe, int error)
{
    if (!error || socket_error_is_reset(error))
        probe->finish(probe, PROBE_PASSED, NULL);
    else
        probe->finish(probe, socket_error_is_shortage(error) ? PROBE_NOT_RUN : PROBE_FAILED,
                      strerror(-error));
}

/* The socket is asked even after a timeout, which may only mean that this thread was late. */
static void on_ready(int fd, short events, void *argument)
{
    struct probe *probe = argument;
    bool over = poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) > 0;
    int error = over ? socket_finish_connect(fd, &probe->address, true) : -ETIMEDOUT;

    (void)events;
    cancel(probe);
    report(probe, error);
}

static int await_connect(struct probe *probe, int fd)
{
    struct timeval timeout = clock_timeval(probe->config->timeout);
    struct event *event = event_new(probe->base, fd, EV_WRITE, on_ready, probe);

    if (!event)
        return -ENOMEM;
    /* The loop's cached time may be old, and would cut the timeout short. */
    event_base_update_cache_time(probe->base);
    if (event_add(event, &timeout) < 0) {
        event_free(event);
        return -ENOMEM;
    }
    probe->running = event;
    return 0;
}

static void start(struct probe *probe)
{
    int fd = socket_open(&probe->address);
    int error = MIN(fd, 0);

    if (!error && probe->source)
        error = socket_bind_source(fd, probe->source, false);
    if (!error)
        error = socket_connect(fd, &probe->address);
    if (!error)
        error = await_connect(probe, fd);
    if (!error)
        return;
    if (fd >= 0)
        close(fd);
    report(probe, error);
}

const struct probe_kind tcp_probe = {"tcp", start, cancel};
