/* A worker's listening sockets, and the admission of what they accept. */
#pragma once

#include "base/prealloc.h"
#include "worker/workers.h"

/* Orders, for the control thread. */

/* Allocates `count` orders for worker_listen() and worker_unlisten(), which take one each and so
 * cannot fail. False if out of memory. */
bool worker_prealloc_socket_orders(struct prealloc *orders, size_t count);
/* Has the worker accept on `fd` under that policy of that snapshot from now on. A socket that the
 * worker does not have yet becomes its own. The worker takes a reference to the snapshot.
 * `is_activated` is for a socket from systemd. */
void worker_listen(struct worker *worker, struct prealloc *orders, struct snapshot *snapshot,
                   const struct policy *policy, const union address *address, int fd,
                   bool is_activated);
/* Has the worker serve what is queued on the socket, and close it. */
void worker_unlisten(struct worker *worker, struct prealloc *orders, int fd);

/* The rest is for the worker's own thread. */

/* Stops accepting for a takeover, or starts again. While quiesced, parked connections become
 * sessions even beyond max_connections. */
void acceptors_quiesce(struct worker *worker, bool is_quiesced);
/* After acceptors_quiesce(): whether no acceptor can open another session. */
bool acceptors_are_quiesced(const struct worker *worker);
/* Closes the sockets of quiesced acceptors, and leaves their queues to the process that shares
 * them. */
void acceptors_abandon(struct worker *worker);
/* Takes what is queued on each socket, and closes it. */
void acceptors_close(struct worker *worker);
/* The callback of the loop's `resume_accepting` timer: lets each acceptor see if there is room. */
void acceptors_resume(struct timer *timer);
/* Has idle acceptors, too, apply the first window for new connections, if it has changed. */
void acceptors_update_first_window(struct worker *worker);
