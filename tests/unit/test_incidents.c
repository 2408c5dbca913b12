/* The table of top clients and the list of bans, at sizes and times that a live test cannot reach.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "routing/bans.h"
#include "support.h"
#include "takeover/bans.h"
#include "telemetry/top_clients.h"

#define START (INT64_C(10) * TOP_CLIENTS_PERIOD_MS)

static struct peer host(uint32_t number)
{
    return peer_from_ip(PEER_IPV4, &(uint32_t){htonl(number)}, 0);
}

/* What a table says of one client. */
struct reading {
    struct client_key key;
    struct client_activity total;
    bool is_exact;
};

static void take(void *context, struct client_key key, const struct client_activity *activity)
{
    struct reading *reading = context;

    if (key.bits == reading->key.bits && key.kind == reading->key.kind)
        client_activity_add(&reading->total, activity);
}

static struct reading read_client(const struct top_clients *table, struct peer client, int64_t now)
{
    struct reading reading = {.key = client_key_of(&client)};

    reading.is_exact = top_clients_read(table, now, take, &reading);
    return reading;
}

static void add(struct top_clients *table, struct peer client, struct client_activity activity,
                int64_t now)
{
    top_clients_add(table, &client, &activity, now);
}

TEST(latecomers_stand_out_of_millions_of_addresses)
{
    struct top_clients *table = top_clients_create();

    for (uint32_t number = 0; number < 2000000; number++) {
        add(table, host(100 + number), (struct client_activity){.opened = 1}, START);
        if (number < 1000000 || number % 100 != 0)
            continue;
        add(table, host(1), (struct client_activity){.refused = 1}, START);
        add(table, host(2), (struct client_activity){.bytes = {0, 100000}}, START);
    }
    assert_in_range(read_client(table, host(1), START).total.refused, 9900, 10000);
    assert_in_range(read_client(table, host(2), START).total.bytes[1], 990000000, 1000000000);
    assert_int_equal(read_client(table, host(1), START).total.opened, 0);
    assert_false(read_client(table, host(1), START).is_exact);
    assert_true(read_client(table, host(1), START + 2 * TOP_CLIENTS_PERIOD_MS).is_exact);
    free(table);
}

TEST(counts_cover_this_period_and_the_last)
{
    static const uint32_t expected[] = {1, 2, 2, 2, 1, 0};
    struct top_clients *table = top_clients_create();

    for (int64_t period = 0; period < 6; period++) {
        int64_t now = START + period * TOP_CLIENTS_PERIOD_MS;

        if (period < 4)
            add(table, host(1), (struct client_activity){.opened = 1}, now);
        assert_int_equal(read_client(table, host(1), now).total.opened, expected[period]);
    }
    free(table);
}

TEST(a_sample_is_fair_to_clients_that_take_turns)
{
    struct top_clients *table = top_clients_create();
    int64_t weights[2] = {0};
    int64_t chosen = 0;

    for (int number = 0; number < 400000; number++) {
        uint8_t weight = top_clients_sample(table, START);

        if (number < 2000)
            assert_true(weight == 1 && read_client(table, host(1), START).is_exact);
        weights[number % 2] += weight;
        chosen += weight > 0;
    }
    assert_in_range(weights[0], 185000, 215000);
    assert_in_range(weights[1], 185000, 215000);
    assert_in_range(chosen, 2000, 30000);
    assert_false(read_client(table, host(1), START).is_exact);
    assert_int_equal(top_clients_sample(table, START + 1000), 1);
    free(table);
}

/* The model is a binary tree over 64 addresses, with the end of its ban at each node. */
TEST(bans_agree_with_a_model)
{
    int64_t until[128] = {0};
    unsigned seed = 1;
    struct bans bans;

    bans_open(&bans);
    for (int64_t now = 1; now < 50000; now++) {
        uint32_t number = (uint32_t)rand_r(&seed) % 64;
        int host_bits = rand_r(&seed) % 7;
        struct peer client = host(number);
        struct ban ban = {prefix_around(&client, (uint8_t)(32 - host_bits)), now,
                          now + 1 + rand_r(&seed) % 30};
        int64_t *node = &until[(64 + number) >> host_bits];
        bool is_banned = false;

        for (uint32_t above = 64 + number; above > 0; above /= 2)
            is_banned |= now < until[above];
        assert_int_equal(bans_exist(&bans, now) && bans_contain(&bans, &client, now), is_banned);
        if (rand_r(&seed) % 2) {
            assert_int_equal(bans_remove(&bans, &ban.prefix, now), now < *node);
            *node = 0;
        } else {
            assert_int_equal(bans_add(&bans, &ban, now), 0);
            *node = ban.until;
        }
    }
    bans_close(&bans);
}

TEST(a_full_list_takes_more_once_bans_have_run_out)
{
    struct ban ban = {.until = 10};
    struct bans bans;

    bans_open(&bans);
    for (uint32_t number = 0; number <= MOST_BANS; number++) {
        struct peer client = host(number);

        ban.prefix = prefix_around(&client, 32);
        assert_int_equal(bans_add(&bans, &ban, 1), number < MOST_BANS ? 0 : -ENOSPC);
    }
    ban.until = NEVER;
    assert_int_equal(bans_add(&bans, &ban, 10), 0);
    assert_true(bans_remove(&bans, &ban.prefix, 11));
    assert_false(bans_exist(&bans, 11));
    bans_close(&bans);
}

static bool receive(struct bans *bans, const char *message, size_t length)
{
    struct fields fields;

    return fields_read(&fields, (const uint8_t *)message, length) &&
           takeover_receive_ban(&fields, bans);
}

TEST(a_ban_is_read_as_the_format_says)
{
    struct peer client = host(0xc0000207);
    struct bans bans;

    bans_open(&bans);
    assert_false(receive(&bans, "\x0a\x03\xc0\x00\x02\x10\x18", 7));
    assert_false(receive(&bans, "\x0a\x04\xc0\x00\x02\x00\x10\x21", 8));
    assert_true(receive(&bans, "\x0a\x04\xc0\x00\x02\x00\x10\x18\x18\x05\x20\x09", 12));
    assert_true(bans_contain(&bans, &client, 8));
    assert_false(bans_contain(&bans, &client, 9));
    assert_int_equal(bans.items[0].since, 5);
    bans_close(&bans);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(latecomers_stand_out_of_millions_of_addresses),
        cmocka_unit_test(counts_cover_this_period_and_the_last),
        cmocka_unit_test(a_sample_is_fair_to_clients_that_take_turns),
        cmocka_unit_test(bans_agree_with_a_model),
        cmocka_unit_test(a_full_list_takes_more_once_bans_have_run_out),
        cmocka_unit_test(a_ban_is_read_as_the_format_says),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
