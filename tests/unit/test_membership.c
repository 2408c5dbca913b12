/*
 * One pool's membership on a virtual clock: who serves, with what weight, and whose sessions are
 * cut at which moment. The event loop never runs. The tests give the results of checks themselves,
 * and time passes only in run_until(), which fires the pool's timer when it is due.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "check/check.h"
#include "config_text.h"
#include "control/snapshot_builder.h"
#include "membership/ejection.h"
#include "membership/member.h"
#include "membership/memberships.h"
#include "support.h"
#include "upstream/backend_set.h"

#define EPOCH 1000000 /* the clock when a test begins; the tests count from there */
#define MOST_BACKENDS 4
#define CHECKED "check = { rise = 1; fall = 1; };"
#define FAILOVER CHECKED "balance = \"failover\";"
#define PRIMARIES "check = { type = \"redis\"; role = \"primary\"; rise = 1; fall = 2; };"

#define assert_serving(names) assert_string_equal(serving(), names)
#define assert_cuts(list) assert_string_equal(rig.cuts, list)

static struct rig {
    int64_t now;
    int64_t timer_due;
    struct memberships memberships;
    struct config *config;
    struct snapshot *snapshot;
    struct backend *backends[MOST_BACKENDS]; /* by letter; held, as by an open session */
    uint32_t cuts_swept[MOST_BACKENDS];
    char cuts[256]; /* each that the workers were told of, as "a backend_down 1500;" */
} rig;

static struct membership *pool(void)
{
    return memberships_find(&rig.memberships, "main");
}

int64_t __wrap_clock_now(void);
bool __wrap_clock_arm(struct event *event, int64_t milliseconds);
int __wrap_event_del(struct event *event);

int64_t __wrap_clock_now(void)
{
    return EPOCH + rig.now;
}

bool __wrap_clock_arm(struct event *event, int64_t milliseconds)
{
    if (pool() && event == pool()->timer)
        rig.timer_due = rig.now + MAX(milliseconds, 0);
    return true;
}

int __wrap_event_del(struct event *event)
{
    return __wrap_clock_arm(event, NEVER) ? 0 : -1;
}

static void run_until(int64_t moment)
{
    assert_true(moment >= rig.now);
    while (rig.timer_due <= moment) {
        struct event *timer = pool()->timer;

        rig.now = rig.timer_due;
        rig.timer_due = NEVER;
        event_get_callback(timer)(-1, EV_TIMEOUT, event_get_callback_arg(timer));
        memberships_refresh(&rig.memberships);
        assert_true(rig.timer_due > rig.now);
    }
    rig.now = moment;
}

static void record_cuts(struct memberships *memberships)
{
    (void)memberships;
    for (int index = 0; index < MOST_BACKENDS; index++) {
        const struct backend *backend = rig.backends[index];
        size_t length = strlen(rig.cuts);

        if (!backend || backend->cuts == rig.cuts_swept[index])
            continue;
        rig.cuts_swept[index] = backend->cuts;
        snprintf(rig.cuts + length, sizeof(rig.cuts) - length, "%s %s %ld;", backend->name,
                 close_reasons[backend->cut_reason].name, (long)rig.now);
    }
}

/* Loads or reloads the pool, with a backend for each letter. A capital makes it a backup. */
static void load(const char *letters, const char *settings)
{
    char text[1024];
    char *end = stpcpy(text, "listeners = { main = { bind = \":80\"; pool = \"main\"; }; };"
                             "pools = { main = { backends = (");
    struct member *member;

    for (const char *letter = letters; *letter; letter++)
        end += sprintf(end, "%s{ name = \"%c\"; address = \"192.0.2.%d:80\"; backup = %s; }",
                       letter > letters ? "," : "", *letter | ' ', *letter | ' ',
                       *letter < 'a' ? "true" : "false");
    end += sprintf(end, "); %s }; };", settings);
    struct config *config = config_from_text(text, (size_t)(end - text), stderr);
    assert_non_null(config);
    struct snapshot *snapshot = snapshot_build(config, rig.snapshot, &rig.memberships);
    assert_true(snapshot && memberships_prepare(&rig.memberships, config));
    memberships_configure(&rig.memberships, config, snapshot->pools);
    memberships_refresh(&rig.memberships);
    snapshot_release(rig.snapshot);
    config_free(rig.config);
    rig.snapshot = snapshot;
    rig.config = config;
    for (struct member_walk walk = {.membership = pool()}; (member = member_walk_next(&walk));)
        if (!rig.backends[member->backend->name[0] - 'a'])
            rig.backends[member->backend->name[0] - 'a'] = backend_retain(member->backend);
}

static struct member *member_called(char letter)
{
    return rig.backends[letter - 'a']->member;
}

/* At that moment, the checks of those backends end with that outcome. */
static void checked(int64_t moment, const char *letters, enum check_outcome outcome)
{
    run_until(moment);
    for (; *letters; letters++) {
        struct check *check = member_called(*letters)->check;

        check->owner.report(check, outcome, outcome == CHECK_PASSED ? NULL : "the test says so");
    }
    memberships_refresh(&rig.memberships);
}

/* At that moment, the workers report that connects to those backends keep failing. */
static void connects_fail(int64_t moment, const char *letters)
{
    run_until(moment);
    for (; *letters; letters++)
        ejection_consider(member_called(*letters)->backend, FAULT_CONNECTS_FAIL);
    memberships_refresh(&rig.memberships);
}

/* A pool whose backends have all passed their first check. */
static void start(const char *letters, const char *settings)
{
    load(letters, settings);
    checked(0, (const char *[]){"a", "ab", "abc", "abcd"}[strlen(letters) - 1], CHECK_PASSED);
}

/* The backends that new sessions go to. */
static const char *serving(void)
{
    static char letters[MOST_BACKENDS + 1];
    const struct backend_set *set = pool()->upstream->backend_set;
    size_t count = set->level_count > 0 ? set->levels[0].count : 0;

    for (size_t index = 0; index < count; index++) {
        assert_true(set->levels[0].entries[index].backend->is_usable);
        letters[index] = set->levels[0].entries[index].backend->name[0];
    }
    letters[count] = '\0';
    return letters;
}

/* Exactly at that moment, and not before, the serving backends change like that. */
static void expect_change(int64_t moment, const char *before, const char *after)
{
    run_until(moment - 1);
    assert_serving(before);
    run_until(moment);
    assert_serving(after);
}

/* The weight of b at that moment, as a percentage of a's. */
static void expect_weight(int64_t moment, int64_t percent)
{
    run_until(moment);
    assert_serving("ab");
    const struct set_entry *entries = pool()->upstream->backend_set->levels[0].entries;
    assert_int_equal(100 * entries[1].weight, percent * entries[0].weight);
}

static bool never_leads_back(struct memberships *memberships, const struct pool *from,
                             const union address *address)
{
    (void)memberships, (void)from, (void)address;
    return false;
}

static int set_up(__attribute__((unused)) void **state)
{
    rig = (struct rig){
        .timer_due = NEVER,
        .memberships = {event_base_new(), record_cuts, .leads_back = never_leads_back}};
    return memberships_open(&rig.memberships) ? 0 : -1;
}

static int tear_down(__attribute__((unused)) void **state)
{
    for (int index = 0; index < MOST_BACKENDS; index++)
        if (rig.backends[index])
            backend_release(rig.backends[index]);
    memberships_close(&rig.memberships);
    snapshot_release(rig.snapshot);
    config_free(rig.config);
    event_base_free(rig.memberships.base);
    return 0;
}

TEST(rise_and_fall_count_results_in_a_row)
{
    start("ab", "check = { rise = 2; fall = 3; };");
    checked(100, "aa", CHECK_FAILED);
    checked(200, "a", CHECK_PASSED);
    checked(300, "aa", CHECK_FAILED);
    checked(400, "a", CHECK_NOT_RUN);
    assert_serving("ab");
    checked(500, "a", CHECK_FAILED);
    assert_serving("b");
    checked(600, "a", CHECK_PASSED);
    assert_serving("b");
    checked(700, "a", CHECK_PASSED);
    assert_serving("ab");
}

TEST(failover_waits_for_the_first_check_of_earlier_backends)
{
    load("abc", FAILOVER);
    checked(10, "bc", CHECK_PASSED);
    run_until(60000);
    assert_serving("");
    assert_true(pool()->upstream->backend_set->is_pending);
    checked(60000, "a", CHECK_FAILED);
    assert_serving("b");
}

/* The first backend fails at 1000, and recovers at 2000. */
static void fail_over_and_recover(const char *letters, const char *settings)
{
    start(letters, settings);
    assert_serving("a");
    checked(1000, "a", CHECK_FAILED);
    assert_serving("b");
    checked(2000, "a", CHECK_PASSED);
}

TEST(failback_never_is_the_default_and_stays_until_the_next_failure)
{
    fail_over_and_recover("abc", FAILOVER);
    run_until(60000);
    assert_serving("b");
    checked(60000, "b", CHECK_FAILED);
    assert_serving("a");
    assert_cuts("");
}

TEST(failback_never_holds_for_a_backup_and_across_an_outage_of_all)
{
    fail_over_and_recover("aB", FAILOVER "failback = \"never\";");
    assert_serving("b");
    checked(3000, "ab", CHECK_FAILED);
    assert_serving("");
    checked(4000, "ab", CHECK_PASSED);
    assert_serving("b");
}

TEST(failback_keep_returns_and_cuts_nothing)
{
    fail_over_and_recover("ab", FAILOVER "failback = \"keep\";");
    assert_serving("a");
    assert_false(rig.backends[1]->is_usable);
    assert_cuts("");
}

TEST(failback_cut_returns_and_cuts_the_later_backend)
{
    start("ab", FAILOVER "failback = \"cut\";");
    rig.cuts[0] = '\0'; /* the first choice cuts the later backends too, which have no sessions */
    checked(1000, "a", CHECK_FAILED);
    assert_serving("b");
    checked(2000, "a", CHECK_PASSED);
    assert_serving("a");
    assert_cuts("b failback 2000;");
}

TEST(failed_connects_do_not_fail_over)
{
    start("ab", FAILOVER);
    connects_fail(1000, "a");
    assert_serving("a");
}

TEST(single_writer_is_cut_by_one_report_of_another_role)
{
    start("ab", PRIMARIES);
    assert_serving("a"); /* although both claim the role */
    checked(500, "b", CHECK_OTHER_ROLE);
    checked(1000, "a", CHECK_OTHER_ROLE);
    assert_serving("");
    assert_cuts("b backend_down 500;a backend_down 1000;");
}

TEST(silent_single_writer_is_cut_only_when_another_takes_over)
{
    start("ab", PRIMARIES);
    checked(0, "bb", CHECK_FAILED);
    checked(1000, "a", CHECK_FAILED);
    assert_serving("a");
    checked(2000, "a", CHECK_FAILED);
    assert_serving("");
    checked(60000, "b", CHECK_PASSED);
    assert_serving("b");
    checked(70000, "a", CHECK_PASSED);
    assert_serving("b");
    assert_cuts("b backend_down 0;a backend_down 60000;");
}

TEST(removed_single_writer_is_cut_only_when_another_takes_over)
{
    start("ab", PRIMARIES);
    checked(0, "bb", CHECK_FAILED);
    run_until(1000);
    load("b", PRIMARIES);
    checked(5000, "b", CHECK_PASSED);
    assert_cuts("b backend_down 0;a backend_removed 5000;");
}

TEST(single_writer_defaults_yield_to_settings)
{
    start("ab", PRIMARIES "on_down = \"keep\";");
    checked(1000, "a", CHECK_OTHER_ROLE);
    assert_serving("b");
    run_until(60000);
    assert_cuts("");
}

TEST(ejection_doubles_with_each_relapse_up_to_sixteen_times)
{
    static const int64_t rests[] = {10000, 20000, 40000, 80000, 160000, 160000};
    int64_t moment = 1000;

    load("ab", "on_down = \"cut\";");
    for (size_t index = 0; index < ARRAY_SIZE(rests); index++) {
        connects_fail(moment, "a");
        assert_string_equal(member_state(member_called('a')), "ejected");
        expect_change(moment + rests[index], "b", "ab");
        moment += 2 * rests[index] - 1; /* the last moment that counts as a relapse */
    }
    connects_fail(moment + 1, "a");
    expect_change(moment + 1 + rests[0], "b", "ab");
    assert_cuts("");
}

TEST(failures_during_an_ejection_do_not_lengthen_it)
{
    load("ab", "eject = { duration = \"3s\"; };");
    connects_fail(1000, "a");
    connects_fail(3000, "a");
    expect_change(4000, "b", "ab");
}

TEST(max_percent_is_rounded_down)
{
    load("abc", "");
    connects_fail(1000, "abc");
    assert_serving("bc");
    load("abc", "eject = { max_percent = 66; };");
    connects_fail(2000, "bc");
    assert_serving("bc");
    load("abc", "eject = { max_percent = 67; };");
    connects_fail(3000, "bc");
    assert_serving("c");
    expect_change(11000, "c", "ac");
    expect_change(13000, "ac", "abc");
}

TEST(ejections_end_early_when_others_go_down)
{
    start("abcd", CHECKED);
    connects_fail(1000, "abc");
    assert_serving("cd");
    checked(2000, "d", CHECK_FAILED);
    assert_serving("bc");
    checked(3000, "bc", CHECK_FAILED);
    assert_serving("a");
}

TEST(sessions_stay_by_default)
{
    start("abc", CHECKED);
    checked(1000, "a", CHECK_FAILED);
    load("ac", CHECKED);
    run_until(3600000);
    assert_serving("c");
    assert_cuts("");
}

TEST(cut_is_at_once)
{
    start("abc", CHECKED "on_down = \"cut\";");
    checked(1000, "a", CHECK_FAILED);
    run_until(2000);
    load("ac", CHECKED "on_down = \"cut\";");
    run_until(60000);
    assert_cuts("a backend_down 1000;b backend_removed 2000;");
}

TEST(on_down_counts_from_the_last_fall)
{
    start("ab", CHECKED "on_down = \"5s\";");
    checked(1000, "a", CHECK_FAILED);
    checked(5999, "a", CHECK_PASSED);
    checked(7000, "a", CHECK_FAILED);
    checked(8000, "a", CHECK_FAILED);
    run_until(9000);
    load("ab", CHECKED "on_down = \"5s\";");
    run_until(60000);
    assert_cuts("a backend_down 12000;");
}

TEST(on_remove_spares_a_backend_that_returns_in_time)
{
    static const char settings[] = "on_down = \"cut\"; on_remove = \"2500ms\";";

    load("abc", settings);
    run_until(1000);
    load("a", settings);
    assert_serving("a");
    run_until(3499);
    load("ab", settings);
    assert_ptr_equal(pool()->sources[1]->members[0]->backend, rig.backends[1]);
    run_until(60000);
    assert_cuts("c backend_removed 3500;");
}

TEST(try_all_suspends_on_down_and_then_starts_it_anew)
{
    start("ab", CHECKED "on_down = \"5s\"; when_all_down = \"try_all\";");
    checked(1000, "a", CHECK_FAILED);
    assert_serving("b");
    checked(2000, "b", CHECK_FAILED);
    run_until(60000);
    assert_serving("ab");
    checked(60000, "b", CHECK_PASSED);
    assert_serving("b");
    run_until(120000);
    assert_cuts("a backend_down 65000;");
}

TEST(try_all_does_not_suspend_on_remove)
{
    static const char settings[] = CHECKED "on_down = \"5s\"; when_all_down = \"try_all\";";

    start("ab", settings);
    checked(1000, "ab", CHECK_FAILED);
    run_until(2000);
    load("a", settings);
    run_until(60000);
    assert_serving("a");
    assert_cuts("b backend_removed 7000;");
}

/* For `slow_start = "10s"`, from that moment on. */
static void expect_ramp(int64_t since)
{
    expect_weight(since, 1);
    for (int64_t percent = 2; percent <= 100; percent++) {
        expect_weight(since + 100 * percent - 1, percent - 1);
        expect_weight(since + 100 * percent, percent);
    }
    assert_true(rig.timer_due >= NEVER);
}

TEST(slow_start_applies_to_a_recovery_and_not_to_the_start)
{
    start("ab", CHECKED "slow_start = \"10s\";");
    expect_weight(0, 100);
    assert_true(rig.timer_due >= NEVER);
    checked(1000, "b", CHECK_FAILED);
    checked(2000, "b", CHECK_PASSED);
    expect_ramp(2000);
}

TEST(slow_start_of_a_new_backend_begins_with_its_first_pass)
{
    start("a", CHECKED "slow_start = \"10s\";");
    run_until(1000);
    load("ab", CHECKED "slow_start = \"10s\";");
    checked(4000, "b", CHECK_PASSED);
    expect_ramp(4000);
}

TEST(slow_start_follows_an_ejection)
{
    load("ab", "slow_start = \"10s\";");
    connects_fail(1000, "b");
    expect_ramp(11000);
}

TEST(slow_start_follows_a_drain_and_rises_to_the_weight_that_was_set)
{
    load("ab", "slow_start = \"10s\";");
    member_set_admin_state(member_called('b'), ADMIN_DRAINING);
    memberships_refresh(&rig.memberships);
    assert_serving("a");
    run_until(1000);
    member_called('b')->admin_weight = 3;
    member_set_admin_state(member_called('b'), ADMIN_ENABLED);
    memberships_refresh(&rig.memberships);
    expect_weight(1000, 3);
    expect_weight(6000, 150);
    expect_weight(11000, 300);
}

#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(rise_and_fall_count_results_in_a_row),
        POOL_TEST(failover_waits_for_the_first_check_of_earlier_backends),
        POOL_TEST(failback_never_is_the_default_and_stays_until_the_next_failure),
        POOL_TEST(failback_never_holds_for_a_backup_and_across_an_outage_of_all),
        POOL_TEST(failback_keep_returns_and_cuts_nothing),
        POOL_TEST(failback_cut_returns_and_cuts_the_later_backend),
        POOL_TEST(failed_connects_do_not_fail_over),
        POOL_TEST(single_writer_is_cut_by_one_report_of_another_role),
        POOL_TEST(silent_single_writer_is_cut_only_when_another_takes_over),
        POOL_TEST(removed_single_writer_is_cut_only_when_another_takes_over),
        POOL_TEST(single_writer_defaults_yield_to_settings),
        POOL_TEST(ejection_doubles_with_each_relapse_up_to_sixteen_times),
        POOL_TEST(failures_during_an_ejection_do_not_lengthen_it),
        POOL_TEST(max_percent_is_rounded_down),
        POOL_TEST(ejections_end_early_when_others_go_down),
        POOL_TEST(sessions_stay_by_default),
        POOL_TEST(cut_is_at_once),
        POOL_TEST(on_down_counts_from_the_last_fall),
        POOL_TEST(on_remove_spares_a_backend_that_returns_in_time),
        POOL_TEST(try_all_suspends_on_down_and_then_starts_it_anew),
        POOL_TEST(try_all_does_not_suspend_on_remove),
        POOL_TEST(slow_start_applies_to_a_recovery_and_not_to_the_start),
        POOL_TEST(slow_start_of_a_new_backend_begins_with_its_first_pass),
        POOL_TEST(slow_start_follows_an_ejection),
        POOL_TEST(slow_start_follows_a_drain_and_rises_to_the_weight_that_was_set),
    };

    log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
