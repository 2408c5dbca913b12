/* Streams the status as a state machine: each function named write_* is the reply's `step` while
 * the output is in that part. */
#include "admin/status_json.h"

#include <stdlib.h>
#include <string.h>

#include "admin/status.h"
#include "admin/values.h"
#include "base/text.h"

/* The position of a reply within the status. */
struct status_reply {
    struct admin_reply reply;
    struct status_cursor outer; /* workers, listeners, pools or certificates */
    struct status_cursor inner; /* a pool's backend sources or backends */
    size_t outer_count;         /* elements written to the outer array */
    size_t inner_count;         /* elements written to the inner array */
    char *name;                 /* of the listener or pool that is open */
    char *listener_end;         /* the members after its arrays, as an object */
    size_t listener_index;
};

typedef enum reply_progress step_function(struct admin_reply *reply, struct evbuffer *output);
static step_function write_listeners;
static step_function write_pools;

static enum reply_progress write_backends(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct item item;

    if (cursor_next(&status->inner, &item))
        return reply_add_element(output, status_describe(status->inner.instance, &item),
                                 &status->inner_count);
    reply->step = write_pools;
    return reply_add_text(output, "]}");
}

static bool has_problem(const struct item *item, const void *unused)
{
    (void)unused;
    return item->source->problem;
}

static enum reply_progress write_unresolved(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct item item;

    if (cursor_next_if(&status->inner, &item, has_problem, NULL))
        return reply_add_element(output, status_describe(status->inner.instance, &item),
                                 &status->inner_count);
    cursor_start(&status->inner, SCOPE_BACKEND, status->name);
    status->inner_count = 0;
    reply->step = write_backends;
    return reply_add_text(output, "],\"backends\":[");
}

/* Writes a whole item into the outer array. */
static enum reply_progress add_outer(struct status_reply *status, struct evbuffer *output,
                                     const struct item *item)
{
    return reply_add_element(output, status_describe(status->outer.instance, item),
                             &status->outer_count);
}

/* Begins the next listener or pool. False if out of memory. */
static bool begin_element(struct status_reply *status, struct evbuffer *output, const char *name)
{
    status->inner_count = 0;
    text_replace(&status->name, name);
    return status->name &&
           (status->outer_count++ == 0 || reply_add_text(output, ",") == REPLY_MORE);
}

/* Closes the outer array, and opens the next with that text. */
static enum reply_progress turn_to(struct status_reply *status, struct evbuffer *output,
                                   enum scope scope, step_function *step, const char *text)
{
    cursor_start(&status->outer, scope, NULL);
    status->outer_count = 0;
    status->reply.step = step;
    return reply_add_text(output, text);
}

static enum reply_progress write_certificates(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct item item;

    return cursor_next(&status->outer, &item) ? add_outer(status, output, &item)
                                              : reply_close(output);
}

static enum reply_progress write_pools(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct item item;

    if (!cursor_next(&status->outer, &item))
        return turn_to(status, output, SCOPE_CERTIFICATE, write_certificates,
                       "],\"certificates\":[");
    if (!begin_element(status, output, item.membership->upstream->name))
        return REPLY_FAILED;
    cursor_start(&status->inner, SCOPE_SOURCE, status->name);
    reply->step = write_unresolved;
    return reply_open_array(output, status_describe(status->outer.instance, &item), "unresolved");
}

/* The config of the listener being written, or NULL if a reload has removed it. */
static const struct listener_config *find_open_listener(struct status_reply *status)
{
    const struct instance *instance = status->outer.instance;
    const struct snapshot *snapshot = instance->snapshot;

    if (status->listener_index >= snapshot->policy_count ||
        strcmp(snapshot->policies[status->listener_index].listener->name, status->name) != 0) {
        const struct policy *policy = snapshot_find_named(snapshot, status->name);

        if (!policy)
            return NULL;
        status->listener_index = (size_t)(policy - snapshot->policies);
    }
    return &instance->config->listeners.items[status->listener_index];
}

static enum reply_progress write_route_pools(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    const struct listener_config *config = find_open_listener(status);

    if (config && status->inner_count < config->routes.count) {
        const struct route_config *route = &config->routes.items[status->inner_count];
        struct pool *const *pools = status->outer.instance->snapshot->pools;

        return reply_add_element(output,
                                 safe_string(route->refuse ? NULL : pools[route->pool.index]->name),
                                 &status->inner_count);
    }
    reply->step = write_listeners;
    return evbuffer_add_printf(output, "],%s", status->listener_end + strlen("{")) < 0
               ? REPLY_FAILED
               : REPLY_MORE;
}

static enum reply_progress write_binds(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    const struct listener_config *config = find_open_listener(status);

    if (config && status->inner_count < config->binds.count)
        return reply_add_element(output, safe_string(config->binds.items[status->inner_count].text),
                                 &status->inner_count);
    status->inner_count = 0;
    reply->step = write_route_pools;
    return reply_add_text(output, "],\"route_pools\":[");
}

static enum reply_progress write_listeners(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct instance *instance = status->outer.instance;
    struct item item;

    if (!cursor_next(&status->outer, &item))
        return turn_to(status, output, SCOPE_POOL, write_pools, "],\"pools\":[");
    json_t *members = status_describe(instance, &item);
    json_object_del(members, "name");
    free(status->listener_end);
    status->listener_end = json_object_size(members) ? json_dumps(members, JSON_STYLE) : NULL;
    json_decref(members);
    if (!status->listener_end ||
        !begin_element(status, output, instance->snapshot->policies[item.index].listener->name))
        return REPLY_FAILED;
    status->listener_index = item.index;
    reply->step = write_binds;
    return reply_open_array(output, json_pack("{so}", "name", safe_string(status->name)), "bind");
}

static enum reply_progress write_workers(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct item item;

    if (!cursor_next(&status->outer, &item))
        return turn_to(status, output, SCOPE_LISTENER, write_listeners, "],\"listeners\":[");
    return add_outer(status, output, &item);
}

static enum reply_progress write_process(struct admin_reply *reply, struct evbuffer *output)
{
    struct status_reply *status = (struct status_reply *)reply;
    struct item item;

    cursor_start(&status->outer, SCOPE_PROCESS, NULL);
    cursor_next(&status->outer, &item);
    cursor_start(&status->outer, SCOPE_WORKER, NULL);
    reply->step = write_workers;
    return reply_open_array(output, status_describe(status->outer.instance, &item), "workers");
}

static void destroy(struct admin_reply *reply)
{
    struct status_reply *status = (struct status_reply *)reply;

    cursor_close(&status->outer);
    free(status->name);
    free(status->listener_end);
    free(status);
}

struct admin_reply *status_json_reply(struct instance *instance)
{
    struct status_cursor list;
    struct status_reply *status = malloc(sizeof(*status));

    if (!status || !cursor_open(&list, instance)) {
        free(status);
        return NULL;
    }
    *status = (struct status_reply){{write_process, destroy}, .outer = list, .inner = list};
    return &status->reply;
}
