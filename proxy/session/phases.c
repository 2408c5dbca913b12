/* The table of a session's phases. A new phase is a file that defines a `struct phase`, a member of
 * `enum phase_id`, and a row here. */
#include "session/session.h"

const struct phase *const phases[PHASE_COUNT] = {
    [PHASE_NEW] = &new_phase,
    [PHASE_PREREAD] = &preread_phase,
    [PHASE_HANDSHAKE] = &handshake_phase,
    [PHASE_DIALLING] = &dialling_phase,
    [PHASE_QUEUED] = &queued_phase,
    [PHASE_SECURING] = &securing_phase,
    [PHASE_RELAYING] = &relaying_phase,
    [PHASE_FAST] = &fast_phase,
    [PHASE_QUIESCING] = &quiescing_phase,
    [PHASE_CLOSING] = &closing_phase,
};
