/* The addresses listened on, and their sockets. A plan is the set of bindings for a config that is
 * not yet committed; listening.h hands its sockets to the workers. For the control thread. */
#pragma once

#include <sys/queue.h>

#include "host/sizing.h"
#include "net/address_index.h"
#include "net/listen.h"
#include "routing/snapshot.h"

/* What a binding's sockets serve. BINDING_PASSED serves nothing: it keeps a socket from systemd
 * through every reload and takeover, for whichever binding has that address. The numbers are part
 * of the takeover format. */
enum binding_role {
    BINDING_LISTENER = 0,
    BINDING_STATUS = 1,
    BINDING_ADMIN = 2,
    BINDING_PASSED = 3
};

/* One address and its sockets. A listener's TCP address has at least one socket for each worker,
 * unless it is activated, and any other address has one socket. Socket N goes to worker N modulo
 * the number of workers. */
struct binding {
    enum binding_role role;
    const struct policy *policy; /* of a listener, in the snapshot of the same generation */
    struct listen_options options;
    struct bytes sockets; /* an array of descriptors */
    size_t borrowed;      /* in a plan: how many of the first sockets are still the predecessor's */
    size_t not_listening; /* how many of the last sockets are bound, and do not listen yet */
    bool owns_file;       /* its Unix socket file is ours to remove */
    bool is_activated;    /* the socket is systemd's, and so are its options and its file */
    bool is_served;       /* workers have the sockets, and close them */
    bool is_steered;      /* attaching the BPF program is done, or was given up */
    bool needs_adjusting; /* its sockets were made with other options */
    struct binding *predecessor; /* in a plan: the binding whose sockets it will take */
    char *inherited_listener;    /* in a takeover: the old process's listener on this address */
    STAILQ_ENTRY(binding) link;
    struct address_entry index_entry;
};

/* A set of bindings, indexed by address. */
struct bindings {
    STAILQ_HEAD(, binding) all;
    struct address_index index;
};

/* The number of the binding's sockets. */
static inline size_t binding_count(const struct binding *binding)
{
    return binding->sockets.length / sizeof(int);
}

/* Whether the binding's sockets form a reuseport group, as those of a TCP listener do. */
static inline bool binding_is_grouped(const struct binding *binding)
{
    return binding->role == BINDING_LISTENER && !binding->is_activated &&
           binding->options.address.any.sa_family != AF_UNIX;
}

/* The binding's Unix socket file, if that is millrace's to remove; or NULL. */
static inline const char *binding_file(const struct binding *binding)
{
    return binding->is_activated ? NULL : address_file(&binding->options.address);
}

/* The binding's descriptors, valid until a socket is added. */
static inline int *binding_fds(const struct binding *binding)
{
    return (void *)binding->sockets.storage;
}

/* Initialises an empty set. */
void bindings_init(struct bindings *bindings);
/* Adds a binding to the set, which then owns it. Its address must be set. */
void bindings_add(struct bindings *bindings, struct binding *binding);
/* Exchanges the contents of two sets. */
void bindings_swap(struct bindings *first, struct bindings *second);
/* The number of bindings that have a reuseport group. */
size_t bindings_count_groups(const struct bindings *bindings);

/* Adds a binding to `plan` for every address of the config, and for every socket from systemd. An
 * address that `current` has borrows its sockets, a listener's that overlaps another is only bound,
 * and any other listens at once. On failure it logs the cause and returns false; close the plan
 * either way. */
bool bindings_plan(struct bindings *plan, const struct bindings *current,
                   const struct config *config, const struct snapshot *snapshot,
                   const struct sizing *sizing);
/* Whether `bindings` keep a socket from systemd for the address of that binding. */
bool bindings_have_passed(const struct bindings *bindings, const struct binding *binding);
/* Part of the commit: makes the borrowed sockets the plan's own. It cannot fail. */
void bindings_inherit(struct bindings *plan);
/* Adds a descriptor, which the binding then owns. If out of memory, closes it and returns false. */
bool binding_add_socket(struct binding *binding, int fd);

/* Unlinks the Unix socket file, if the binding owns it. Call it while the socket still listens:
 * afterwards the path may already be the next instance's. */
void binding_remove_file(struct binding *binding);
/* Frees all bindings, removes their files, and closes their own sockets that no worker has. */
void bindings_close(struct bindings *bindings);
