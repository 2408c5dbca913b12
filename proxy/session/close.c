/* PHASE_CLOSING: waits for the engine to let go of the sockets, then counts the session, closes
 * them and frees it. */
#include <stdlib.h>

#include "session/credit.h"
#include "session/fast.h"
#include "session/faults.h"
#include "session/relay.h"
#include "session/stats.h"
#include "session/transport.h"

static void enter(struct session *session)
{
    session_unlist(session);
    fast_begin_close(session);
    session_stop_io(session);
}

static void close_leg(struct leg *leg, bool is_whole)
{
    const struct session_loop *loop = leg->session->loop;

    relay_discard(leg);
    if (leg->socket.fd >= 0)
        transport_of(leg)->close(leg, is_whole, loop->now < loop->shared->sockets_shared_until);
    leg_free_codec(leg);
}

static void finish(struct session *session)
{
    enum close_reason reason = session->state.reason;
    bool is_whole = close_reasons[reason].whole && session->state.fast_status != FAST_STATUS_ON;

    stats_close(session);
    faults_note_ending(session);
    close_leg(&session->legs[CLIENT], is_whole);
    close_leg(&session->legs[BACKEND], is_whole);
    fast_finish_close(session);
    free(session->transfer);
    free(session->server_name);
    session_free_setup(session);
    session_count_ending(session->loop, &session->slots, reason);
    credit_leave(session);
    session_free(session);
}

/* Receives and sends that beat the cancellation still complete, and their buffers must go back. */
const struct phase closing_phase = {.enter = enter, .on_io = &relay_handlers, .on_stop = finish};
