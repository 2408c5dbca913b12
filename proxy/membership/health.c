/*
 * This is where a backend is marked up or down.
 *
 * A check reports each result to on_result(). health_verdict() in check/verdict.c applies `rise`
 * and `fall`, and mark_up_or_down() records and logs a change. In the refresh that follows,
 * selection.c gives the workers a new backend set and carries out `on_down`.
 */
#include "membership/health.h"

#include "base/clock.h"
#include "check/check.h"

/* What the server says of itself matters even if its health stays the same. */
static void record_condition(struct member *member, enum check_outcome outcome, const char *why)
{
    static struct log_limit full_log;
    bool is_full = outcome == CHECK_FULL;
    bool has_other_role = outcome == CHECK_OTHER_ROLE;

    if (is_full && !member->is_full && member->health == HEALTH_UP && log_limit_allows(&full_log))
        log_warn("backend %s of pool %s is full, and stays up: %s", member->backend->name,
                 member->membership->upstream->name, why);
    if (is_full != member->is_full || has_other_role != member->has_other_role)
        membership_mark_dirty(member->membership);
    /* A server that did not answer, or had no room, keeps the last role known. */
    if (outcome == CHECK_PASSED || has_other_role ||
        (outcome == CHECK_MISMATCH && member->health == HEALTH_DOWN))
        member->has_role = outcome == CHECK_PASSED;
    member->is_full = is_full;
    member->has_other_role = has_other_role;
}

/* Marks the member up or down, once enough results in a row say so. A backend that goes down gets
 * no more sessions from this moment, unless its pool may try all. */
static void mark_up_or_down(struct check *check, enum check_outcome outcome, const char *why)
{
    struct member *member = check->owner.context;
    struct membership *membership = member->membership;
    enum health before = member->health;

    member->health =
        health_verdict(before, outcome, member->has_role, &check->streak, check->runner.config);
    if (why)
        member_note_failure(member, why);
    record_condition(member, outcome, why);
    if (member->health == before)
        return;
    bool is_down = member->health == HEALTH_DOWN;
    member->down_since = is_down ? clock_now() : 0;
    if (is_down && membership->config->when_all_down != ALL_DOWN_TRY_ALL)
        member->backend->is_usable = false;
    member->ejected_until = 0;
    member->backend->failures_in_a_row = 0;
    if (before == HEALTH_DOWN || member->ramp_since)
        member->ramp_since = clock_now();
    membership_mark_dirty(membership);
    if (is_down)
        log_warn("backend %s of pool %s is down: %s", member->backend->name,
                 membership->upstream->name, why);
    else
        log_info("backend %s of pool %s is up", member->backend->name, membership->upstream->name);
}

static void on_result(struct check *check, enum check_outcome outcome, const char *why)
{
    static struct log_limit not_run_log;
    const struct member *member = check->owner.context;

    if (outcome != CHECK_NOT_RUN)
        mark_up_or_down(check, outcome, why);
    else if (log_limit_allows(&not_run_log))
        log_warn("cannot check backend %s of pool %s, which keeps its state: %s",
                 member->backend->name, member->membership->upstream->name, why);
}

/* Without a source address, sessions cannot reach the backend either, so the check fails. */
static const char *before_run(struct check *check)
{
    const struct member *member = check->owner.context;

    check->runner.has_sessions = member->backend->sessions > 0;
    return pool_find_probe_source(member->membership->pool, member->backend, &check->runner.source);
}

bool health_prepare_check(struct member *member, const struct pool_config *pool,
                          const struct backend_config *backend, const char *found_host)
{
    struct check_target target = {member->backend->address, backend, found_host,
                                  (enum send_proxy)pool->send_proxy};

    if (!pool->check)
        return true;
    member->next_check =
        check_create(member->membership->memberships->base, pool->check, &target,
                     (struct check_owner){member, &member->health, before_run, on_result});
    return member->next_check;
}

void health_cancel_check(struct member *member)
{
    check_destroy(member->next_check);
    member->next_check = NULL;
}

void health_start_check(struct member *member)
{
    const struct membership *membership = member->membership;

    if (member->admin_state == ADMIN_DISABLED)
        health_cancel_check(member);
    else if (!member->next_check &&
             !health_prepare_check(member, membership->config, member->source->config,
                                   member->found_host))
        log_error("cannot check backend %s of pool %s: out of memory", member->backend->name,
                  membership->upstream->name);
    if (!member->next_check) {
        health_stop_check(member);
        return;
    }
    member->check = check_start(member->next_check, member->check, membership->config->check);
    member->next_check = NULL;
}

void health_reset(struct member *member)
{
    health_stop_check(member);
    if (member->health == HEALTH_DOWN && member->membership->config->check)
        member->ramp_since = clock_now();
    member->health = member->membership->config->check ? HEALTH_UNCHECKED : HEALTH_UP;
    member->has_role = member->is_full = member->has_other_role = false;
    if (member->admin_state != ADMIN_DISABLED)
        member->down_since = 0;
}

void health_stop_check(struct member *member)
{
    check_destroy(member->check);
    member->check = NULL;
}
