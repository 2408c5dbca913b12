/* What start-up, reloads and the admin socket all need of an instance: its access log, and whether
 * it is ready and healthy. */
#include "control/instance.h"

#include <string.h>

#include "base/text.h"
#include "base/thread.h"
#include "telemetry/access_log.h"

bool instance_check_thread(const char *name, int error)
{
    if (error)
        log_error("cannot start the %s's thread: %s" THREAD_ADVICE, name, strerror(-error));
    return !error;
}

bool instance_open_access_log(const struct config *config, struct line_output *output)
{
    const char *place = config->access_log_location;

    *output = (struct line_output){.fd = -1};
    int error = place ? access_log_open(place, output) : 0;
    if (error)
        log_error("cannot open the access log %s: %s", place, strerror(-error));
    return !error;
}

bool instance_start_access_log(const struct config *config)
{
    return !config->access_log_location || instance_check_thread("access log", access_log_start());
}

const char *instance_why_unready(struct instance *instance)
{
    static char why[TEXT_LINE_SIZE];

    if (instance->state != INSTANCE_SERVING)
        return "it is shutting down";
    const struct membership *membership = memberships_find_unready(&instance->memberships);
    if (!membership)
        return NULL;
    text_print(why, "pool %s: %s", membership->upstream->name, membership_why_unready(membership));
    return why;
}

bool instance_is_healthy(const struct instance *instance)
{
    for (size_t index = 0; index < instance->workers.count; index++)
        if (!worker_status(instance->workers.all[index]).is_advancing)
            return false;
    return true;
}
