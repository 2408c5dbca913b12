/* A listener's `bandwidth`. A flow that has read too much just does not read for a while, so TCP
 * slows its sender down and nothing gathers in the proxy. */
#pragma once

#include "session/session.h"

/* Begins to pace both flows, if the listener has a limit. The relay's timer ends that. */
void pacing_start(struct session *session);
/* These two need a leg that `is_paced`. */

/* The most that the next read may take. */
size_t pacing_quota(const struct leg *source);
/* Counts bytes of the stream that were just read. */
void pacing_note_read(struct leg *source, size_t length);

/* When the flow may read again; in the past if it may now. */
static inline int64_t pacing_due(const struct leg *source)
{
    return source->flow.paid_until_us / 1000;
}
