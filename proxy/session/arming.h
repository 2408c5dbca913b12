/*
 * Brings a relaying session to the point where the kernel's program can switch it to the fast path:
 * makes its two connections alike, arms it once it has lasted, and brings about a quiet moment if a
 * stream never pauses. fast.c takes over after the switch.
 */
#pragma once

#include "proto/packet.h"
#include "session/session.h"

/* Who has a pair, and what they know of it beyond the maps. There is one for each pair. */
struct fast_owner {
    struct session_loop *_Atomic loop; /* NULL while the session moves; no other loop reads on */
    struct session *session;
    uint8_t unanswered_probes[2]; /* by side, once it has switched */
    uint32_t route_epoch;         /* the shared one, when the pair's routes were looked up */

    /* While armed. */
    struct timer hold_timer; /* set while a sender is shown a closed window */
    int64_t armed_at;
    int64_t next_hold_at;
    int64_t progress_at; /* of the hold */
    int round_trip_ms;   /* over both legs */
    uint32_t last_mark;  /* the sum of the numbers that show a hold's progress */
    uint32_t holds;      /* that have failed */
};

/* Before the backend's socket connects: gives it the segment size and the options of the client's.
 */
void arming_prepare_dial(struct session *session);
/* When it has connected: the session is armed once it has carried enough. */
void arming_start(struct session *session, bool has_tls);
/* Takes the next step, after arming_note_read() has counted down. */
void arming_advance(struct leg *source);

/* After a reload: keeps a session that has not switched from doing so, if the setting is gone. */
void arming_review(struct session *session);

/* Arming and ending a pair cost about as much as relaying this many small messages. */
#define STEPS_TO_ARM 16
#define ARMING_BYTES_PER_STEP (16 * KIB)

/* For each read of the relay. A read counts one step, and a large one more. */
static inline void arming_note_read(struct leg *source, size_t length)
{
    uint8_t *countdown = &source->session->state.fast_countdown;
    size_t steps = 1 + length / ARMING_BYTES_PER_STEP;

    if (*countdown > steps)
        *countdown = (uint8_t)(*countdown - steps);
    else if (*countdown > 0)
        arming_advance(source);
}

/* Whether the session has a pair: it is armed, or has switched. The rest needs that. */
static inline bool session_has_pair(const struct session *session)
{
    return session->state.fast_status == FAST_STATUS_ARMED ||
           session->state.fast_status == FAST_STATUS_ON;
}

struct fast_pair *session_pair(const struct session *session);
struct fast_owner *session_owner(const struct session *session);
/* Sets the session's status, and counts it if it is final. */
void arming_set_status(struct session *session, enum fast_status status);
/* Has the pair's events come to the session's loop from now on. */
void arming_own(struct session *session);
/* Ends a hold, and leaves the pair without an owner. */
void arming_disown(struct session *session);
/* Gives up the pair, unless it has switched. Returns whether it did; it can be armed again. */
bool arming_disarm(struct session *session);
/* Ends a hold, if there is one, and tells the senders their windows. */
void arming_end_hold(struct session *session);

/* Sets the way to the leg's peer from this host's routes. False if the programs cannot go it. */
bool arming_find_route(struct session_loop *loop, struct fast_leg *leg);
/* An ACK that repeats what the peer of that side was last told. */
struct bare_segment arming_last_told(const struct session *session, enum side side);
/* Sends a segment to the peer of that side. */
void arming_send(const struct session *session, enum side side, const struct bare_segment *segment);
/* Sends that peer arming_last_told(), which also gives it its window. */
void arming_send_last_told(const struct session *session, enum side side);
/* Sends that peer a segment from before `acknowledged`, which it must answer with an ACK at once.
 */
void arming_probe(const struct session *session, enum side side, uint32_t acknowledged);
