/* Hands listening sockets to the workers and takes them back. This runs after the commit, so it
 * uses preallocated orders, and can only warn of a failure. */
#include "control/listening.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "worker/acceptor.h"

#define STEERING_RETRY_MS 50
#define STEERING_TIMEOUT_MS 5000

static void warn_cannot(const struct binding *binding, const char *action, int error)
{
    char address[ADDRESS_TEXT_SIZE];

    log_warn("cannot %s %s: %s", action, address_format(&binding->options.address, address),
             strerror(-error));
}

/* The sockets are bound already, so only the kernel can refuse. The next reload then makes up for
 * those that are missing. */
static void begin_listening(struct binding *binding)
{
    for (; binding->not_listening > 0; binding->not_listening--) {
        int *fd = &binding_fds(binding)[binding_count(binding) - binding->not_listening];

        if (listen(*fd, LISTEN_BACKLOG) == 0)
            continue;
        warn_cannot(binding, "listen on", -errno);
        close(*fd);
        *fd = binding_fds(binding)[binding_count(binding) - 1];
        binding->sockets.length -= (uint32_t)sizeof(int);
    }
}

bool listening_prepare(struct instance *instance, const struct bindings *plan,
                       struct prealloc *orders)
{
    const struct binding *binding;
    size_t count = 0;

    /* A socket that is removed may take two orders: to serve what is queued, and to close. */
    STAILQ_FOREACH (binding, &instance->bindings.all, link)
        count += 2 * binding_count(binding);
    STAILQ_FOREACH (binding, &plan->all, link) {
        count += binding_count(binding);
        count -= 2 * binding->borrowed;
    }
    return worker_prealloc_socket_orders(orders, count) &&
           (!instance->workers.steering ||
            steering_make_room(instance->workers.steering, bindings_count_groups(plan)) != -ENOMEM);
}

void listening_steer(int fd, short events, void *argument)
{
    struct instance *instance = argument;
    struct binding *binding;

    (void)fd, (void)events;
    event_del(instance->timers[TIMER_STEERING]);
    STAILQ_FOREACH (binding, &instance->bindings.all, link) {
        if (binding->is_steered || !binding_is_grouped(binding) ||
            instance->state > INSTANCE_DELAYING || binding_count(binding) < instance->workers.count)
            continue;
        int error = steering_attach(instance->workers.steering, binding_fds(binding));
        if (error == -EBUSY && clock_now() < instance->started_at + STEERING_TIMEOUT_MS) {
            clock_arm(instance->timers[TIMER_STEERING], STEERING_RETRY_MS);
            continue;
        }
        if (error)
            warn_cannot(binding, "steer, and leave to the kernel's hash,", error);
        binding->is_steered = true;
    }
}

static void adjust(struct binding *binding)
{
    int error = 0;

    for (size_t index = 0; index < binding_count(binding) && !error; index++)
        error = listen_adjust(binding_fds(binding)[index], &binding->options);
    if (error)
        warn_cannot(binding, "set the mode, owner or transparency of", error);
}

static void hand_out(const struct instance *instance, struct binding *binding,
                     struct prealloc *orders)
{
    const struct workers *workers = &instance->workers;

    binding->is_served = true;
    for (size_t index = 0; index < binding_count(binding); index++)
        worker_listen(workers->all[index % workers->count], orders, instance->snapshot,
                      binding->policy, &binding->options.address, binding_fds(binding)[index],
                      binding->is_activated);
}

static void serve(struct instance *instance, struct binding *binding, struct prealloc *orders)
{
    if (binding->inherited_listener && !binding->is_served && binding_is_grouped(binding))
        steering_detach(binding_fds(binding)[0]);
    begin_listening(binding);
    hand_out(instance, binding, orders);
}

void listening_stop_steering(const struct instance *instance, struct binding *binding)
{
    if (binding->is_steered && binding_count(binding) > 0)
        steering_forget(instance->workers.steering, binding_fds(binding)[0]);
    binding->is_steered = false;
}

/* Stops serving a binding of the generation before. */
static void withdraw(const struct instance *instance, struct binding *binding,
                     struct prealloc *orders)
{
    const struct workers *workers = &instance->workers;

    listening_stop_steering(instance, binding);
    /* A binding that came in a takeover does not know. */
    binding->is_activated = bindings_have_passed(&instance->bindings, binding);
    /* What is queued on an inherited socket is served, if its listener is still there. */
    if (!binding->is_served && binding->inherited_listener &&
        (binding->policy = snapshot_find_named(instance->snapshot, binding->inherited_listener)))
        hand_out(instance, binding, orders);
    /* An inherited file is ours now. */
    binding->owns_file = binding_count(binding) > 0 && binding_file(binding);
    binding_remove_file(binding);
    for (size_t index = 0; binding->is_served && index < binding_count(binding); index++)
        worker_unlisten(workers->all[index % workers->count], orders, binding_fds(binding)[index]);
}

void listening_start(struct instance *instance, struct bindings *before, struct prealloc *orders)
{
    const struct workers *workers = &instance->workers;
    struct binding *binding;

    STAILQ_FOREACH (binding, &instance->bindings.all, link) {
        if (binding->needs_adjusting)
            adjust(binding);
        binding->owns_file = binding_file(binding);
        if (binding->role == BINDING_LISTENER)
            serve(instance, binding, orders);
    }
    STAILQ_FOREACH (binding, &before->all, link)
        withdraw(instance, binding, orders);
    bindings_close(before);
    if (workers->steering)
        listening_steer(-1, 0, instance);
}
