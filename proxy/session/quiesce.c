/* PHASE_QUIESCING: waits for the requests in flight, and then posts the session as a transfer. Also
 * resumes a transfer on the loop that receives it. */
#include "session/quiesce.h"

#include <stdlib.h>
#include <unistd.h>

#include "session/arming.h"
#include "session/client.h"
#include "session/fast.h"
#include "session/relay.h"
#include "session/setup.h"
#include "session/stats.h"
#include "session/transport.h"

bool session_quiesce(struct session *session, struct mailbox *destination,
                     void (*deliver)(struct message *message, void *receiver))
{
    struct transfer *transfer = session->phase < PHASE_QUIESCING ? malloc(sizeof(*transfer)) : NULL;

    if (!transfer)
        return false;
    *transfer = (struct transfer){{.deliver = deliver}, destination, .origin = session->loop};
    session->transfer = transfer;
    session_enter(session, PHASE_QUIESCING);
    return true;
}

bool session_restart_if_stale(struct session *session)
{
    struct session_loop *loop = session->loop;

    return session->setup->snapshot != loop->snapshot &&
           snapshot_find(loop->snapshot, session->slots.listener) &&
           session_quiesce(session, &loop->mailbox, session_resume);
}

/* None of the client's bytes has been sent on a connect in progress, so it can be dropped. Only the
 * session's place in a queue is kept. */
static void forget_dial(struct session *session)
{
    struct dial *dial = &session->setup->dial;

    session_drop_backend(session);
    if (dial->destination)
        backend_release(dial->destination);
    bytes_clear(&dial->request.tried);
    *dial = (struct dial){.place = dial->place};
}

static void post_transfer(struct session *session)
{
    struct transfer *transfer = session->transfer;

    relay_spill(&session->legs[CLIENT]);
    relay_spill(&session->legs[BACKEND]);
    if (session->phase != PHASE_QUIESCING)
        return;
    stats_report_bytes(session);
    if (session->setup)
        forget_dial(session);
    for (int side = CLIENT; side <= BACKEND; side++)
        if (session->legs[side].socket.fd >= 0)
            transfer->buffers[side] = credit_history(&session->legs[side]);
    if (session_has_pair(session) && !arming_disarm(session))
        arming_disown(session);
    session_unlist(session);
    credit_leave(session);
    transfer->session = *session;
    session_free(session);
    mailbox_post(transfer->destination, &transfer->message);
}

const struct phase quiescing_phase = {
    .enter = session_stop_io, .on_io = &relay_handlers, .on_stop = post_transfer};

void transfer_discard(struct transfer *transfer, struct session_shared *shared)
{
    struct session *session = &transfer->session;

    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++) {
        if (leg->socket.fd >= 0)
            close(leg->socket.fd);
        bytes_clear(&leg->flow.held);
        leg_free_codec(leg);
    }
    session_free_setup(session);
    free(session->server_name);
    session_slots_release(&session->slots, shared);
    free(transfer);
}

void transfer_send_to(struct transfer *transfer, struct session_loop *loop)
{
    transfer->message.deliver = session_resume;
    mailbox_post(&loop->mailbox, &transfer->message);
}

void session_resume(struct message *message, void *receiver)
{
    struct transfer *transfer = CONTAINER_OF(message, struct transfer, message);
    struct session_loop *loop = receiver;
    struct session *session = session_create(loop, &transfer->session);

    if (!session) {
        counter_add(&loop->counters.closed[CLOSE_OUT_OF_RESOURCES], 1);
        transfer->session.loop = loop;
        fast_begin_close(&transfer->session);
        fast_finish_close(&transfer->session);
        transfer_discard(transfer, loop->shared);
        return;
    }
    counter_add(&loop->adopted, transfer->origin != loop);
    if (!credit_enter(session, transfer->buffers))
        session_end(session, CLOSE_OUT_OF_RESOURCES);
    else if (session->setup)
        setup_resume(session);
    else if (session_is_cut(session)) /* on its way here, it missed the sweep */
        session_end(session, session->slots.backend->cut_reason);
    else if (client_is_banned(session))
        session_end(session, CLOSE_BANNED);
    else if (session_has_pair(session))
        fast_resume(session);
    else
        session_enter(session, PHASE_RELAYING);
    free(transfer);
}
