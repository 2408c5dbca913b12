/*
 * Opens the sockets for a config, and reuses those of the config in force.
 *
 * A plan may be dropped until it is committed, so it takes no client from a current listener and
 * closes no borrowed socket.
 */
#include "control/bindings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/reservation.h"
#include "control/socket_path.h"
#include "host/activation.h"
#include "host/user.h"
#include "net/socket.h"

#define FIRST_PAUSE_US 10000
#define LONGEST_PAUSE_US 640000
#define LONGEST_PAUSE_WHILE_SERVING_US 40000
/* The kernel's memory for a reuseport group with its steering, and for a listening socket. */
#define ADDRESS_KERNEL_MEMORY KIB
#define SOCKET_KERNEL_MEMORY (5 * KIB)

/* The state of bindings_plan(). */
struct binder {
    struct bindings *plan;
    const struct bindings *current;
    struct binding pattern; /* copied for each address that is added */
    size_t workers;
    bool adds_wildcards; /* of the listeners, or else their other addresses */
};

static const char *remedy(int error, bool is_unix)
{
    switch (-error) {
    case EADDRINUSE:
        return "; another millrace or another program listens there: stop it, or use another "
               "address";
    case EBUSY:
        return "; systemd has passed a socket on that port for another address: make the socket "
               "unit and the config agree, where ListenStream=80 is \":80\"";
    case EACCES:
        return is_unix ? "; its folder, and any old socket there, must be writable"
                       : "; a port below 1024 needs root or CAP_NET_BIND_SERVICE";
    case EPERM:
        return is_unix ? "; socket_owner needs root or CAP_CHOWN"
                       : "; tproxy needs CAP_NET_RAW or CAP_NET_ADMIN";
    case ENOTSOCK:
        return "; a file that is not a socket is in the way";
    case ENOENT:
        return "; create its folder";
    case EADDRNOTAVAIL:
        return "; this host does not have that address: for a floating one, set free_bind = true";
    case EMFILE:
        return "; raise the descriptor limit (ulimit -n)";
    default:
        return "";
    }
}

void bindings_init(struct bindings *bindings)
{
    *bindings = (struct bindings){.all = STAILQ_HEAD_INITIALIZER(bindings->all)};
}

void bindings_add(struct bindings *bindings, struct binding *binding)
{
    STAILQ_INSERT_TAIL(&bindings->all, binding, link);
    address_index_add(&bindings->index, &binding->index_entry, &binding->options.address);
}

size_t bindings_count_groups(const struct bindings *bindings)
{
    const struct binding *binding;
    size_t groups = 0;

    STAILQ_FOREACH (binding, &bindings->all, link)
        groups += binding_is_grouped(binding);
    return groups;
}

static void move_all(struct bindings *to, struct bindings *from)
{
    STAILQ_INIT(&to->all);
    STAILQ_CONCAT(&to->all, &from->all);
    to->index = from->index;
}

void bindings_swap(struct bindings *first, struct bindings *second)
{
    struct bindings aside;

    move_all(&aside, first);
    move_all(first, second);
    move_all(second, &aside);
}

bool binding_add_socket(struct binding *binding, int fd)
{
    if (bytes_append(&binding->sockets, &fd, sizeof(fd)) == 0)
        return true;
    close(fd);
    return false;
}

/* The sockets of a killed instance outlive it by a moment, until the kernel has freed its rings,
 * and so do those that the last reload removed. */
static int open_with_retries(const struct binder *binder, struct binding *binding)
{
    useconds_t longest =
        STAILQ_EMPTY(&binder->current->all) ? LONGEST_PAUSE_US : LONGEST_PAUSE_WHILE_SERVING_US;
    size_t count = binding_is_grouped(binding) ? binder->workers : 1;
    int fds[CONFIG_MAX_WORKERS];
    int error = listen_open_group(&binding->options, fds, count);

    for (useconds_t pause = FIRST_PAUSE_US;
         error == -EADDRINUSE && binding->role != BINDING_ADMIN && pause <= longest; pause *= 2) {
        usleep(pause);
        error = listen_open_group(&binding->options, fds, count);
    }
    if (error)
        return error;
    binding->owns_file = address_file(&binding->options.address);
    for (size_t index = 0; index < count; index++)
        if (!binding_add_socket(binding, fds[index]))
            error = -ENOMEM;
    return error;
}

static bool is_same_binding(struct address_entry *entry, const void *wanted)
{
    const struct binding *first = CONTAINER_OF(entry, struct binding, index_entry);
    const struct binding *second = wanted;

    return first->role == second->role &&
           first->options.both_families == second->options.both_families &&
           address_equal(&first->options.address, &second->options.address);
}

static bool overlaps(struct address_entry *entry, const void *wanted)
{
    const struct binding *first = CONTAINER_OF(entry, struct binding, index_entry);
    const struct binding *second = wanted;
    const union address *one = &first->options.address;
    const union address *other = &second->options.address;

    if (first->role != second->role || address_port(one) == 0 ||
        address_port(one) != address_port(other))
        return false;
    return first->options.both_families || second->options.both_families ||
           address_overlaps(one, other);
}

/* The kernel gives a connection to a specific address before a wildcard, so listeners may have one
 * of each on a port. */
static bool clashes(struct address_entry *entry, const void *wanted)
{
    const struct binding *first = CONTAINER_OF(entry, struct binding, index_entry);
    const struct binding *second = wanted;

    return is_same_binding(entry, wanted) ||
           (overlaps(entry, wanted) &&
            (second->role == BINDING_STATUS || address_is_wildcard(&first->options.address) ==
                                                   address_is_wildcard(&second->options.address)));
}

static struct binding *find(const struct bindings *bindings, const struct binding *wanted,
                            address_test *fits)
{
    struct address_entry *entry =
        address_index_find(&bindings->index, &wanted->options.address, fits, wanted);

    return entry ? CONTAINER_OF(entry, struct binding, index_entry) : NULL;
}

/* The binding that keeps a socket from systemd, and whose address fits that of `binding`. */
static struct binding *find_passed(const struct bindings *bindings, const struct binding *binding,
                                   address_test *fits)
{
    return find(bindings, &(struct binding){BINDING_PASSED, .options = binding->options}, fits);
}

bool bindings_have_passed(const struct bindings *bindings, const struct binding *binding)
{
    return find_passed(bindings, binding, is_same_binding);
}

static int share_passed(struct binding *binding, const struct binding *passed)
{
    int fd = fcntl(binding_fds(passed)[0], F_DUPFD_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    /* It listens already. Doing so again gives it the backlog that the workers expect. */
    binding->not_listening = binding->role == BINDING_LISTENER;
    return binding_add_socket(binding, fd) ? 0 : -ENOMEM;
}

/* Status sockets do not share their port, until they have to. */
static int open_overlapping_status(const struct binder *binder, struct binding *binding)
{
    struct binding *other;

    STAILQ_FOREACH (other, &binder->current->all, link)
        if (overlaps(&other->index_entry, binding))
            socket_set_option(binding_fds(other)[0], SOL_SOCKET, SO_REUSEPORT, 1);
    int fd = listen_join(&binding->options);
    return fd < 0 ? fd : binding_add_socket(binding, fd) ? 0 : -ENOMEM;
}

/* Binds a socket for each worker that has none. A group that another user made, or on a port that
 * we may not bind, cannot grow. Workers then share its sockets. */
static int grow(const struct binder *binder, struct binding *binding)
{
    char address[ADDRESS_TEXT_SIZE];

    while (binding_is_grouped(binding) && binding_count(binding) < binder->workers) {
        int fd = listen_reserve(&binding->options);

        if (fd < 0 && binding->borrowed == 0)
            return fd;
        if (fd < 0 && binding->not_listening == 0)
            log_warn("cannot give every worker a socket of its own for %s: %s",
                     address_format(&binding->options.address, address), strerror(-fd));
        if (fd < 0)
            fd = fcntl(binding_fds(binding)[binding->not_listening % binding->borrowed],
                       F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
            return -errno;
        if (!binding_add_socket(binding, fd))
            return -ENOMEM;
        binding->not_listening++;
    }
    return 0;
}

static int borrow(const struct binder *binder, struct binding *binding)
{
    const struct binding *predecessor = binding->predecessor;
    const struct listen_options *before = &predecessor->options;
    const struct listen_options *after = &binding->options;

    binding->needs_adjusting =
        !binding->is_activated &&
        (before->transparent != after->transparent || before->mode != after->mode ||
         before->uid != after->uid || before->gid != after->gid);
    if (binding->needs_adjusting && after->transparent && !before->transparent &&
        !predecessor->inherited_listener) {
        int trial = listen_reserve(after);

        if (trial < 0)
            return trial;
        close(trial);
    }
    if (binding_count(predecessor) > 0 &&
        bytes_append(&binding->sockets, binding_fds(predecessor), predecessor->sockets.length) < 0)
        return -ENOMEM;
    binding->borrowed = binding_count(binding);
    return grow(binder, binding);
}

/* Gives a binding its sockets. A listener's address that overlaps another one would take its
 * clients, so it listens only after the commit. */
static int open_or_inherit(const struct binder *binder, struct binding *binding)
{
    if (find(binder->plan, binding, clashes))
        return -EADDRINUSE;
    const struct binding *passed = find_passed(binder->plan, binding, is_same_binding);
    if (passed && binding->role == BINDING_ADMIN) /* it would have the unit's mode, usually 0666 */
        return -EBUSY;
    binding->is_activated |= passed != NULL;
    binding->predecessor = find(binder->current, binding, is_same_binding);
    if (binding->predecessor)
        return borrow(binder, binding);
    if (passed)
        return share_passed(binding, passed);
    if (find_passed(binder->plan, binding, overlaps))
        return -EBUSY;
    if (!reservation_add(USE_LISTENERS,
                         ADDRESS_KERNEL_MEMORY + binder->workers * SOCKET_KERNEL_MEMORY))
        return -ENOMEM;
    if (!find(binder->current, binding, overlaps) && !find(binder->plan, binding, overlaps))
        return open_with_retries(binder, binding);
    return binding->role == BINDING_STATUS ? open_overlapping_status(binder, binding)
                                           : grow(binder, binding);
}

static void destroy(struct binding *binding)
{
    binding_remove_file(binding);
    for (size_t index = binding->borrowed; !binding->is_served && index < binding_count(binding);
         index++)
        close(binding_fds(binding)[index]);
    bytes_clear(&binding->sockets);
    free(binding->inherited_listener);
    free(binding);
}

static int add_address(struct binder *binder, const union address *address, bool both_families)
{
    struct binding *binding = reservation_allocate(USE_LISTENERS, 1, sizeof(*binding));

    if (!binding)
        return -ENOMEM;
    *binding = binder->pattern;
    binding->options.address = *address;
    binding->options.both_families = both_families;
    int error = open_or_inherit(binder, binding);
    if (error)
        destroy(binding);
    else
        bindings_add(binder->plan, binding);
    return error;
}

static int add_wildcard(struct binder *binder, uint16_t port)
{
    union address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    int error = add_address(binder, &address, true);

    if (error != -EAFNOSUPPORT)
        return error;
    address = (union address){.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    return add_address(binder, &address, false);
}

/* A name may have addresses that this host lacks, as localhost has ::1 with IPv6 disabled. */
static int add_resolved(struct binder *binder, union address *addresses, size_t count,
                        uint16_t port)
{
    int absent = 0;
    bool any = false;

    for (size_t index = 0; index < count; index++) {
        address_set_port(&addresses[index], port);
        int error = add_address(binder, &addresses[index], false);

        if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
            absent = error;
        else if (error)
            return error;
        else
            any = true;
    }
    return any ? 0 : absent;
}

static bool add_endpoint(struct binder *binder, const struct config_text *text)
{
    struct endpoint endpoint = config_endpoint(text);
    union address *addresses = NULL;
    size_t count = 0;
    const char *problem = endpoint.host[0] ? endpoint_resolve(&endpoint, &addresses, &count) : NULL;
    unsigned port = endpoint.port;
    char which[sizeof("port 4294967295 of ")] = "";
    int error = 0;

    for (; !problem && !error && port <= endpoint.last_port; port++)
        error = endpoint.host[0] ? add_resolved(binder, addresses, count, (uint16_t)port)
                                 : add_wildcard(binder, (uint16_t)port);
    free(addresses);
    if (error && !endpoint_is_single(&endpoint))
        snprintf(which, sizeof(which), "port %u of ", port - 1);
    if (problem || error)
        log_error("cannot listen on %s%s for %s%s: %s%s", which, text->text,
                  binder->pattern.policy ? "listener " : "status_listen",
                  binder->pattern.policy ? binder->pattern.policy->listener->name : "",
                  problem ? problem : strerror(-error), remedy(error, endpoint.is_unix));
    return !problem && !error;
}

static bool is_wildcard(const struct config_text *text)
{
    struct endpoint endpoint = config_endpoint(text);
    union address address;

    return !endpoint.host[0] ||
           (endpoint_literal(&endpoint, &address) && address_is_wildcard(&address));
}

static bool find_owner(const char *owner, struct listen_options *options)
{
    const char *colon = strchr(owner, ':');
    struct passwd user = {.pw_uid = options->uid};
    char name[LOGIN_NAME_MAX];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(owner, ":"), owner);
    if ((*name && !user_find(name, &user)) ||
        (colon && !user_find_group(colon + 1, &options->gid))) {
        log_error(
            "socket_owner = \"%s\": there is no such user or group; create it, or give a number",
            owner);
        return false;
    }
    options->uid = user.pw_uid;
    return true;
}

static bool add_listener(struct binder *binder, const struct policy *policy,
                         const struct listener_config *config, const struct sizing *sizing)
{
    binder->pattern =
        (struct binding){BINDING_LISTENER, policy,
                         .options = {
                             .free_bind = config->free_bind,
                             .transparent = config->original_destination == DESTINATION_TPROXY,
                             .receive_buffer = sizing->receive_buffer,
                             .mode = (mode_t)config->socket_mode,
                             .uid = (uid_t)-1,
                             .gid = (gid_t)-1,
                         }};
    if (config->socket_owner.text &&
        !find_owner(config->socket_owner.text, &binder->pattern.options))
        return false;
    for (size_t index = 0; index < config->binds.count; index++)
        if (is_wildcard(&config->binds.items[index]) == binder->adds_wildcards &&
            !add_endpoint(binder, &config->binds.items[index]))
            return false;
    return true;
}

static struct binding plain_pattern(enum binding_role role, mode_t mode)
{
    return (struct binding){
        role, .options = {.is_plain = true, .mode = mode, .uid = (uid_t)-1, .gid = (gid_t)-1}};
}

/* One that is open stays, though its folder may no longer be writable after a change of user. */
static bool find_default_admin_socket(const struct binder *binder, union address *address)
{
    const struct binding *binding;

    STAILQ_FOREACH (binding, &binder->current->all, link) {
        *address = binding->options.address;
        if (binding->role == BINDING_ADMIN && admin_is_default(address))
            return true;
    }
    return admin_find_default(address);
}

/* Failing to open the admin socket is an error only if the config names its path. */
static bool add_admin_socket(struct binder *binder, const char *setting)
{
    bool is_default = strcmp(setting, "auto") == 0;
    union address address;

    if (is_default && !find_default_admin_socket(binder, &address)) {
        if (STAILQ_EMPTY(&binder->current->all))
            log_info(
                "running without an admin socket: there is no writable folder for it in /run, "
                "XDG_RUNTIME_DIR or /tmp; set admin_socket, or with flags --socket, to get one");
        return true;
    }
    if (!is_default)
        address_from_path(&address, setting);
    binder->pattern = plain_pattern(BINDING_ADMIN, 0600);
    int error = add_address(binder, &address, false);
    const char *problem = error == -EADDRINUSE ? "another instance is using it"
                          : error == -ENOTSOCK ? "a file that is not a socket is in the way"
                          : error == -EBUSY
                              ? "systemd has passed it; take it out of the socket unit"
                              : strerror(-error);
    if (error && is_default)
        log_warn("running without an admin socket: %s: %s", address_file(&address), problem);
    else if (error)
        log_error("cannot open the admin socket %s: %s", setting, problem);
    return !error || is_default;
}

/* The socket of a start that is also a takeover has come twice. */
static bool adopt_passed(struct binder *binder, int fd)
{
    struct binding *binding = reservation_allocate(USE_LISTENERS, 1, sizeof(*binding));

    if (binding)
        *binding = binder->pattern;
    const char *problem = binding ? activation_inspect(fd, &binding->options) : "out of memory";
    if (!problem && !binding_add_socket(binding, fd))
        problem = "out of memory";
    if (problem)
        log_error("cannot use descriptor %d, which systemd has passed: %s", fd, problem);
    if (!problem && !bindings_have_passed(binder->plan, binding))
        bindings_add(binder->plan, binding);
    else if (binding)
        destroy(binding);
    return !problem;
}

/* Since systemd keeps their addresses bound, its sockets stay even while no listener has them. */
static bool add_passed(struct binder *binder)
{
    const struct binding *binding;
    int count = activation_take_count();

    binder->pattern = (struct binding){BINDING_PASSED, .is_activated = true};
    STAILQ_FOREACH (binding, &binder->current->all, link) {
        if (binding->role == BINDING_PASSED &&
            add_address(binder, &binding->options.address, binding->options.both_families) < 0) {
            log_error("out of memory");
            return false;
        }
    }
    for (int index = 0; index < count; index++)
        if (!adopt_passed(binder, FIRST_PASSED_FD + index))
            return false;
    return true;
}

static bool uses_passed(struct address_entry *entry, const void *passed)
{
    const struct binding *binding = CONTAINER_OF(entry, struct binding, index_entry);

    return binding != passed && address_equal(&binding->options.address,
                                              &((const struct binding *)passed)->options.address);
}

static void warn_of_unused_passed(const struct bindings *plan)
{
    const struct binding *binding;
    char address[ADDRESS_TEXT_SIZE];

    STAILQ_FOREACH (binding, &plan->all, link)
        if (binding->role == BINDING_PASSED && !find(plan, binding, uses_passed))
            log_warn(
                "systemd has passed a socket for %s, which no listener binds; its clients wait",
                address_format(&binding->options.address, address));
}

bool bindings_plan(struct bindings *plan, const struct bindings *current,
                   const struct config *config, const struct snapshot *snapshot,
                   const struct sizing *sizing)
{
    struct binder binder = {plan, current, .workers = (size_t)sizing->workers};

    if (!add_passed(&binder))
        return false;
    /* Wildcards come last, so that they never listen before a specific address on their port. */
    for (int round = 0; round < 2; round++, binder.adds_wildcards = true)
        for (size_t index = 0; index < config->listeners.count; index++)
            if (!add_listener(&binder, &snapshot->policies[index], &config->listeners.items[index],
                              sizing))
                return false;
    binder.pattern = plain_pattern(BINDING_STATUS, 0660);
    if ((config->status_listen.text && !add_endpoint(&binder, &config->status_listen)) ||
        (strcmp(config->admin_location, "off") != 0 &&
         !add_admin_socket(&binder, config->admin_location)))
        return false;
    warn_of_unused_passed(plan);
    return true;
}

void bindings_inherit(struct bindings *plan)
{
    struct binding *binding;

    STAILQ_FOREACH (binding, &plan->all, link) {
        struct binding *before = binding->predecessor;

        if (!before)
            continue;
        binding->borrowed = 0;
        binding->owns_file = before->owns_file;
        binding->is_served = before->is_served;
        binding->is_steered = before->is_steered;
        binding->inherited_listener = before->is_served ? NULL : before->inherited_listener;
        binding->predecessor = NULL;
        before->inherited_listener = before->is_served ? before->inherited_listener : NULL;
        bytes_clear(&before->sockets);
        before->owns_file = false;
    }
}

void binding_remove_file(struct binding *binding)
{
    if (binding->owns_file)
        unlink(address_file(&binding->options.address));
    binding->owns_file = false;
}

void bindings_close(struct bindings *bindings)
{
    for (struct binding *binding = STAILQ_FIRST(&bindings->all), *next; binding; binding = next) {
        next = STAILQ_NEXT(binding, link);
        destroy(binding);
    }
    bindings_init(bindings);
}
