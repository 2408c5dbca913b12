/* Maps signals to a shutdown, a reload or reopening the access log. The handlers run as events of
 * the control loop, so they may call anything. */
#include "daemon/signals.h"

#include <signal.h>

#include "control/reload.h"
#include "daemon/shutdown.h"
#include "telemetry/access_log.h"

static const int watched_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1};

static void reopen_log(const struct config *config)
{
    struct line_output output;

    if (!instance_open_access_log(config, &output))
        return;
    access_log_use(output);
    log_info("SIGUSR1: %s",
             output.fd >= 0 ? "the access log is reopened" : "there is no log file to reopen");
}

static void on_signal(int signal_number, short events, void *argument)
{
    struct instance *instance = argument;

    (void)events;
    if (signal_number == SIGHUP)
        reload_now(instance, NULL);
    else if (signal_number == SIGUSR1)
        reopen_log(instance->config);
    else
        shutdown_advance(instance);
}

bool signals_watch(struct instance *instance)
{
    _Static_assert(ARRAY_SIZE(watched_signals) == ARRAY_SIZE(instance->signals), "an event each");
    for (size_t index = 0; index < ARRAY_SIZE(watched_signals); index++) {
        instance->signals[index] =
            evsignal_new(instance->base, watched_signals[index], on_signal, instance);
        if (!instance->signals[index] || event_add(instance->signals[index], NULL) < 0)
            return false;
    }
    return true;
}

void signals_forget(struct instance *instance)
{
    sigset_t all;

    /* Freeing the events restores the default actions, and a late signal would spoil the exit. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (size_t index = 0; index < ARRAY_SIZE(instance->signals); index++)
        if (instance->signals[index])
            event_free(instance->signals[index]);
}
