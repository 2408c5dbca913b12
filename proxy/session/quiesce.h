/* Stops a live session's I/O and takes it out of its loop, so that any loop can resume it. It needs
 * no serialising for that; pack.h does that for another process. */
#pragma once

#include "session/credit.h"
#include "session/session.h"

/* A quiesced session on its way to a mailbox. It is on the heap, and its receiver frees it. */
struct transfer {
    struct message message;
    struct mailbox *destination;
    struct session_loop *origin; /* NULL if it came from another process */
    /* This copy belongs to no loop. It owns its sockets, codecs, unsent bytes, slots and `setup`,
     * but has no request, pipe, timer or credit. Its backend socket is -1 unless it relays. */
    struct session session;
    struct buffer_history buffers[2]; /* by side */
    struct transfer *bridges[2];      /* by side: prepared for its TLS legs; or NULL */
    STAILQ_ENTRY(transfer) link;
};

/* Once the engine has let go of the session, posts its transfer for `deliver`, unless it ends
 * first. False if it is quiescing or closing already, or if out of memory. */
bool session_quiesce(struct session *session, struct mailbox *destination,
                     void (*deliver)(struct message *message, void *receiver));
/* The `deliver` for a loop's mailbox: the session goes on there. A session that did not relay yet
 * is admitted, routed and dialled anew. If out of memory, it is reset. */
void session_resume(struct message *message, void *receiver);
/* Admits and routes a session again if the config was reloaded after it was admitted, unless its
 * listener is gone. The session must not relay yet. Returns true if it is being restarted. */
bool session_restart_if_stale(struct session *session);

/* Has that loop resume the session. Any thread may call it. */
void transfer_send_to(struct transfer *transfer, struct session_loop *loop);
/* Frees a transfer and its session, and counts no ending. Closing its descriptors ends nothing
 * while another process has copies. Any thread may call it. */
void transfer_discard(struct transfer *transfer, struct session_shared *shared);
