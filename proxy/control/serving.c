#include "control/serving.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/clock.h"

#define STEERING_RETRY_MS 50
#define STEERING_PATIENCE_MS 5000

static void complain(const struct binding *binding, const char *action, int error)
{
    char address[ADDRESS_TEXT_SIZE];

    log_warn("cannot %s %s: %s", action, address_format(&binding->options.address, address),
             strerror(-error));
}

/* A group that another user made, or on a port that we may not bind, cannot grow. Workers then
 * share its sockets. */
static void grow(struct binding *binding, size_t workers)
{
    size_t own = binding_count(binding);

    while (binding_is_grouped(binding) && binding_count(binding) < workers) {
        int fd = listen_join(&binding->options);

        if (fd < 0 && binding_count(binding) == own)
            complain(binding, "give every worker a socket of its own for", fd);
        if (fd < 0 && own > 0)
            fd = fcntl(binding_fds(binding)[binding_count(binding) % own], F_DUPFD_CLOEXEC, 0);
        if (fd < 0 || !binding_add_socket(binding, fd))
            return;
    }
}

void serving_steer(int fd, short events, void *argument)
{
    struct instance *instance = argument;
    struct binding *binding;

    (void)fd, (void)events;
    event_del(instance->timers[TIMER_STEERING]);
    STAILQ_FOREACH (binding, &instance->bindings.all, link) {
        if (binding->is_steered || !binding_is_grouped(binding) ||
            instance->state > INSTANCE_DELAYING ||
            binding_count(binding) < instance->shared.worker_count)
            continue;
        int error = steering_attach(instance->shared.steering, binding_fds(binding));
        if (error == -EBUSY && clock_now() < instance->started_at + STEERING_PATIENCE_MS) {
            clock_arm(instance->timers[TIMER_STEERING], STEERING_RETRY_MS);
            continue;
        }
        if (error)
            complain(binding, "steer, and leave to the kernel's hash,", error);
        binding->is_steered = true;
    }
}

static void adjust(struct binding *binding)
{
    int error = 0;

    for (size_t index = 0; index < binding_count(binding) && !error; index++)
        error = listen_adjust(binding_fds(binding)[index], &binding->options);
    if (error)
        complain(binding, "set the mode, owner or transparency of", error);
}

static void hand_out(const struct instance *instance, struct binding *binding)
{
    const struct worker_shared *shared = &instance->shared;
    int error = 0;

    binding->is_served = true;
    for (size_t index = 0; index < binding_count(binding) && !error; index++)
        error =
            worker_listen(shared->workers[index % shared->worker_count], instance->snapshot,
                          binding->policy, &binding->options.address, binding_fds(binding)[index]);
    if (error)
        complain(binding, "serve", error);
}

static void serve(struct instance *instance, struct binding *binding)
{
    if (binding->inherited_listener && !binding->is_served && binding_is_grouped(binding))
        steering_detach(binding_fds(binding)[0]);
    grow(binding, instance->shared.worker_count);
    hand_out(instance, binding);
}

void serving_stop_steering(const struct instance *instance, struct binding *binding)
{
    if (binding->is_steered && binding_count(binding) > 0)
        steering_forget(instance->shared.steering, binding_fds(binding)[0]);
    binding->is_steered = false;
}

static void withdraw(const struct instance *instance, struct binding *binding)
{
    const struct worker_shared *shared = &instance->shared;

    serving_stop_steering(instance, binding);
    /* What is queued on an inherited socket is served, if its listener is still there. */
    if (!binding->is_served && binding->inherited_listener &&
        (binding->policy = snapshot_find_named(instance->snapshot, binding->inherited_listener)))
        hand_out(instance, binding);
    /* An inherited file is ours now. */
    binding->owns_file = binding_count(binding) > 0 && address_file(&binding->options.address);
    binding_remove_file(binding);
    for (size_t index = 0; binding->is_served && index < binding_count(binding); index++)
        if (worker_unlisten(shared->workers[index % shared->worker_count],
                            binding_fds(binding)[index]) < 0)
            complain(binding, "stop listening on", -ENOMEM);
}

void serving_start(struct instance *instance, struct bindings *before)
{
    const struct worker_shared *shared = &instance->shared;
    struct binding *binding;

    STAILQ_FOREACH (binding, &instance->bindings.all, link) {
        if (binding->needs_adjusting)
            adjust(binding);
        binding->owns_file = address_file(&binding->options.address);
        if (binding->role == BINDING_LISTENER)
            serve(instance, binding);
    }
    STAILQ_FOREACH (binding, &before->all, link)
        withdraw(instance, binding);
    bindings_close(before);
    if (shared->steering)
        serving_steer(-1, 0, instance);
}
