#include "health/verdict.h"
#include "routing/pool.h"
#include "support.h"

/* Backends named a, b, c and so on, with the digits as their weights. */
static struct pool *make_pool(const char *weights)
{
    struct pool *pool = pool_create(&(struct pool_config){.name = {.text = "test"}});

    for (size_t index = 0; weights[index]; index++) {
        char name[] = {(char)('a' + index), '\0'};
        struct backend *backend = backend_create(name, &(union address){0}, BACKEND_UP);

        assert_int_equal(pool_add(pool, backend, weights[index] - '0'), 0);
    }
    assert_int_equal(pool_seal(pool), 0);
    return pool;
}

/* For new sessions, or for the attempts of one. */
static void assert_picks(const struct pool *pool, struct tried *tried, const char *expected)
{
    char picks[32] = "";

    for (size_t index = 0; expected[index]; index++) {
        const struct backend *backend = pool_pick(pool, tried ? tried : &(struct tried){0});

        picks[index] = *(backend ? backend->name : "-");
    }
    assert_string_equal(picks, expected);
}

TEST(round_robin_interleaves_by_weight)
{
    struct pool *equal = make_pool("444");
    struct pool *weighted = make_pool("321");

    assert_picks(equal, NULL, "abcabc");
    assert_picks(weighted, NULL, "abaabcabaabc");
    pool_destroy(equal);
    pool_destroy(weighted);
}

TEST(share_of_a_down_backend_goes_evenly_to_the_rest)
{
    struct pool *pool = make_pool("111");

    pool->members[0].backend->state = BACKEND_DOWN;
    assert_picks(pool, NULL, "bcbcbc");
    pool->members[1].backend->state = BACKEND_UNCHECKED;
    pool->members[2].backend->state = BACKEND_DOWN;
    assert_picks(pool, NULL, "--");
    pool_destroy(pool);
}

TEST(retries_try_every_backend_before_one_again)
{
    struct pool *pool = make_pool("911");
    struct pool *single = make_pool("1");
    struct tried tried = {0};

    assert_picks(pool, &tried, "ab");
    assert_true(pool_has_untried(pool, &tried));
    assert_picks(pool, &tried, "c");
    assert_false(pool_has_untried(pool, &tried));
    assert_picks(pool, &tried, "a");
    assert_picks(single, &(struct tried){0}, "aaa");
    pool_destroy(pool);
    pool_destroy(single);
}

/* Results are + and -. States are U and D. */
static void assert_verdicts(const char *results, const char *expected)
{
    struct check_config config = {.rise = 2, .fall = 3};
    enum backend_state state = BACKEND_UNCHECKED;
    int64_t streak = 0;

    for (; *results; results++, expected++) {
        state = health_verdict(state, *results == '+', &streak, &config);
        assert_int_equal(state, *expected == 'U' ? BACKEND_UP : BACKEND_DOWN);
    }
}

TEST(health_changes_only_after_results_in_a_row)
{
    assert_verdicts("+--+---+-++", "UUUUUUDDDDU");
    assert_verdicts("-+-++--", "DDDDUUU");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(round_robin_interleaves_by_weight),
        cmocka_unit_test(share_of_a_down_backend_goes_evenly_to_the_rest),
        cmocka_unit_test(retries_try_every_backend_before_one_again),
        cmocka_unit_test(health_changes_only_after_results_in_a_row),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
