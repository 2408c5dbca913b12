/* Ejections begin and end only in a refresh. Each relapse doubles the length, up to a limit. */
#include "membership/ejection.h"

#include "base/clock.h"
#include "base/text.h"
#include "membership/hangup_probe.h"

#define LONGEST_BACKOFF 16 /* times the configured duration */

static const char connects_fail[] = "connects keep failing";

static void eject(struct member *member, int64_t now)
{
    const struct eject_config *config = member->membership->config->eject;
    /* A backend is forgiven once it has served for as long as it was last ejected. */
    bool is_relapse = now < member->ejected_until + member->ejected_for;
    char why[TEXT_LINE_SIZE];

    member->ejected_for = is_relapse
                              ? MIN(2 * member->ejected_for, LONGEST_BACKOFF * config->duration)
                              : config->duration;
    member->ejected_until = now + member->ejected_for;
    if (member->eject_reason == connects_fail)
        text_print(why, "%s: %s", connects_fail,
                   backend_error_text(member->backend->last_connect_error));
    else
        text_print(why, "%s", member->eject_reason);
    member_note_failure(member, why);
    log_warn("backend %s of pool %s is ejected for %.1f s: %s", member->backend->name,
             member->membership->upstream->name, (double)member->ejected_for / 1000, why);
}

/* How many members may be ejected at a time. */
static int64_t count_allowed(const struct membership *membership)
{
    struct member_walk walk = {.membership = membership};
    int64_t fit = 0;

    if (membership->pool->eject_after == NEVER)
        return 0;
    for (const struct member *member; (member = member_walk_next(&walk));)
        fit += member_is_eligible(member);
    return fit * membership->config->eject->max_percent / 100;
}

void ejection_consider(struct backend *backend, enum backend_fault fault)
{
    struct member *member = backend->member;

    if (!member || !member->source || member->is_ejected)
        return;
    if (fault == FAULT_CONNECTS_FAIL) {
        member->eject_reason = connects_fail;
        membership_mark_dirty(member->membership);
    } else if (member->membership->may_eject) {
        hangup_probe_start(member);
    }
}

/* When other backends go down, the allowance shrinks, and ejections end early. */
static bool stays_ejected(struct member *member, int64_t now, int64_t allowed)
{
    if (!member->is_ejected)
        return false;
    if (member->ejected_until > now && member_is_eligible(member) && allowed > 0)
        return true;
    member->ejected_until = MIN(member->ejected_until, now);
    member->backend->failures_in_a_row = 0;
    member->ramp_since = now;
    if (member_is_eligible(member))
        log_info("backend %s of pool %s is back from its ejection", member->backend->name,
                 member->membership->upstream->name);
    return false;
}

int64_t ejection_apply(struct membership *membership, int64_t now)
{
    int64_t allowed = count_allowed(membership);
    int64_t next = NEVER;
    struct member *member;

    for (struct member_walk walk = {.membership = membership};
         (member = member_walk_next(&walk));) {
        member->is_ejected = stays_ejected(member, now, allowed);
        allowed -= member->is_ejected;
    }
    for (struct member_walk walk = {.membership = membership};
         (member = member_walk_next(&walk));) {
        if (member->eject_reason && !member->is_ejected && member_is_eligible(member) &&
            allowed > 0) {
            eject(member, now);
            member->is_ejected = true;
            allowed--;
        }
        member->eject_reason = NULL;
        if (member->is_ejected)
            next = MIN(next, member->ejected_until);
    }
    membership->may_eject = allowed > 0;
    return next;
}
