/* A flow pays for each read afterwards, in time. It may have a little saved up, which makes up for
 * a timer that fires late. */
#include "session/pacing.h"

#define READS_PER_SECOND 20
#define SECOND_US 1000000
#define MOST_SAVED_US (SECOND_US / READS_PER_SECOND)

void pacing_start(struct session *session)
{
    for (struct leg *leg = session->legs; leg < session->legs + 2; leg++)
        leg->is_paced |= session->slots.listener->bandwidth != NEVER;
}

size_t pacing_quota(const struct leg *source)
{
    return (size_t)(source->session->slots.listener->bandwidth / READS_PER_SECOND);
}

void pacing_note_read(struct leg *source, size_t length)
{
    const struct session *session = source->session;
    int64_t start = MAX(source->flow.paid_until_us, session->loop->now * 1000 - MOST_SAVED_US);
    int64_t bandwidth = session->slots.listener->bandwidth;

    source->flow.paid_until_us = start + howmany((int64_t)length * SECOND_US, bandwidth);
}
