#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "config_text.h"
#include "net/prefix_set.h"
#include "net/prefix_table.h"
#include "routing/client_limits.h"
#include "support.h"

#define PREFIXES 300

static unsigned seed = 7;

/* From few enough values that prefixes nest and repeat. */
static struct peer random_peer(void)
{
    uint8_t ip[16] = {(uint8_t)(rand_r(&seed) & 0x81), (uint8_t)(rand_r(&seed) & 0x8f), 0,
                      (uint8_t)(rand_r(&seed) & 3)};

    return peer_from_ip(rand_r(&seed) % 2 ? PEER_IPV4 : PEER_IPV6, ip, 0);
}

static struct prefix random_prefix(void)
{
    struct peer peer = random_peer();
    struct prefix prefix = {.kind = peer.kind, .length = (uint8_t)(rand_r(&seed) % 33)};

    for (int bit = 0; bit < prefix.length; bit++)
        prefix.ip[bit / 8] |= (uint8_t)(peer.ip[bit / 8] & 0x80 >> bit % 8);
    return rand_r(&seed) % 100 ? prefix : (struct prefix){0};
}

TEST(table_gives_every_containing_prefix_longest_first)
{
    struct prefix prefixes[PREFIXES];
    struct prefix_table table;

    assert_true(prefix_table_open(&table, PREFIXES));
    for (uint32_t index = 0; index < PREFIXES; index++) {
        prefixes[index] = random_prefix();
        prefix_table_add(&table, index % 3, &prefixes[index], index);
    }
    prefix_table_seal(&table);
    for (uint32_t round = 0; round < 5000; round++) {
        struct peer peer = random_peer();
        const struct prefix_entry *entry = prefix_table_find(&table, round % 3, &peer);
        int expected = 0;

        for (uint32_t index = round % 3; index < PREFIXES; index += 3)
            expected += prefix_contains(&prefixes[index], &peer);
        for (int length = 128; entry; entry = prefix_entry_outer(entry), expected--) {
            assert_true(entry->group == round % 3 &&
                        prefix_contains(&prefixes[entry->value], &peer));
            assert_in_range(entry->prefix.length, 0, length);
            length = entry->prefix.length;
        }
        assert_int_equal(expected, 0);
    }
    prefix_table_close(&table);
}

TEST(set_gives_the_verdict_of_the_longest_prefix_and_denial_wins_a_tie)
{
    struct prefix prefixes[PREFIXES];
    size_t room[PREFIX_KINDS] = {0};

    for (size_t index = 0; index < PREFIXES; index++) {
        do
            prefixes[index] = random_prefix();
        while (prefixes[index].length < 9);
        room[prefixes[index].kind]++;
    }
    struct prefix_set *set = prefix_set_create(room);
    for (size_t index = 0; index < PREFIXES; index++)
        assert_true(prefix_set_add(set, &prefixes[index], index % 3 == 0));
    assert_false(prefix_set_add(set, prefixes, true));
    assert_true(prefix_set_seal(set));
    for (int round = 0; round < 5000; round++) {
        struct peer peer = random_peer();
        enum prefix_verdict expected = PREFIX_UNLISTED;
        int best = -1;

        peer.ip[0] ^= round % 10 == 0 ? 0x10 : 0; /* which no prefix has */
        for (size_t index = 0; index < PREFIXES; index++) {
            int rank = 2 * prefixes[index].length + (index % 3 == 0);

            if (rank > best && prefix_contains(&prefixes[index], &peer)) {
                best = rank;
                expected = index % 3 == 0 ? PREFIX_DENIED : PREFIX_ALLOWED;
            }
        }
        assert_int_equal(prefix_set_find(set, &peer), expected);
    }
    prefix_set_release(set);
}

TEST(malformed_prefixes_are_refused)
{
    static const char *const malformed[] = {"",
                                            "/8",
                                            "10/8",
                                            "10.0.0.0/",
                                            "10.0.0.0/33",
                                            "10.0.0.0/-1",
                                            "10.0.0.0/8/8",
                                            "10.0.0.1/8",
                                            "010.0.0.0/8",
                                            "::/129",
                                            "::1/64",
                                            "::ffff:10.0.0.0/8",
                                            "10.0.0.0/255.0.0.0",
                                            "a.example",
                                            "10.0.0.0/4294967304"};

    for (size_t index = 0; index < ARRAY_SIZE(malformed); index++)
        if (!prefix_parse(&(struct prefix){0}, malformed[index]))
            fail_msg("accepted \"%s\"", malformed[index]);
}

/* A session that ends at once. */
static enum client_verdict visit(struct client_table *table, uint32_t ip, int64_t now)
{
    struct peer peer = peer_from_ip(PEER_IPV4, &ip, 0);
    struct client *client;
    enum client_verdict verdict = clients_admit(table, &peer, now, &client);

    if (verdict == CLIENT_ADMITTED)
        clients_leave(client);
    return verdict;
}

TEST(rate_is_exact)
{
    struct client_table *table = clients_create();
    clients_configure(table, &(struct per_client_config){NEVER, 3, .burst = CONFIG_AUTO});
    int admitted = 0;

    for (int64_t now = 5000; now <= 15000; now++)
        for (int attempt = 0; attempt < 5; attempt++)
            admitted += visit(table, 1, now) == CLIENT_ADMITTED;
    assert_int_equal(admitted, 3 + 30);
    clients_destroy(table);
}

static int admitted_at(struct client_table *table, int64_t now)
{
    int admitted = 0;

    while (visit(table, 1, now) == CLIENT_ADMITTED)
        admitted++;
    return admitted;
}

static void set_limits(struct client_table *table, const char *limits)
{
    char text[256];
    int length = snprintf(text, sizeof(text),
                          "listeners = { a = { bind = \":1\"; pool = { backends = \"a:1\"; }; "
                          "per_client = { %s }; }; };",
                          limits);
    struct config *config = config_from_text(text, (size_t)length, stderr);

    clients_configure(table, config->listeners.items[0].per_client);
    config_free(config);
}

TEST(slow_rate_refills_up_to_its_burst_and_its_debt_follows_a_new_rate)
{
    struct client_table *table = clients_create();

    set_limits(table, "rate = \"10/m\";");
    assert_int_equal(admitted_at(table, 0), 10);
    assert_int_equal(admitted_at(table, 5999), 0);
    assert_int_equal(admitted_at(table, 6000), 1);
    set_limits(table, "rate = \"1/d\"; burst = 100000;");
    assert_int_equal(admitted_at(table, 6000), 100000 - 10);
    set_limits(table, "rate = 10; burst = 3;");
    assert_int_equal(admitted_at(table, 6000), 0);
    assert_int_equal(admitted_at(table, 6100), 1);
    assert_int_equal(admitted_at(table, 60000), 3);
    clients_destroy(table);
}

TEST(flood_of_addresses_displaces_rates_but_never_sessions)
{
    struct client_table *table = clients_create();
    clients_configure(table, &(struct per_client_config){1, 1, .burst = CONFIG_AUTO});
    struct peer connected = peer_from_ip(PEER_IPV4, &(uint32_t){0}, 0);
    struct client *client;

    assert_int_equal(clients_admit(table, &connected, 0, &client), CLIENT_ADMITTED);
    for (uint32_t ip = 1; ip < CLIENTS_REMEMBERED / 2; ip++)
        assert_int_equal(visit(table, ip, 0), CLIENT_ADMITTED);
    assert_int_equal(visit(table, 1, 0), CLIENT_TOO_FAST);
    for (uint32_t ip = CLIENTS_REMEMBERED; ip < 3 * CLIENTS_REMEMBERED; ip++)
        assert_int_equal(visit(table, ip, 0), CLIENT_ADMITTED);
    assert_int_equal(visit(table, 1, 0), CLIENT_ADMITTED);
    assert_int_equal(visit(table, 0, 9000), CLIENT_AT_CAP);
    clients_leave(client);
    assert_int_equal(visit(table, 0, 9000), CLIENT_ADMITTED);
    clients_destroy(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(table_gives_every_containing_prefix_longest_first),
        cmocka_unit_test(set_gives_the_verdict_of_the_longest_prefix_and_denial_wins_a_tie),
        cmocka_unit_test(malformed_prefixes_are_refused),
        cmocka_unit_test(rate_is_exact),
        cmocka_unit_test(slow_rate_refills_up_to_its_burst_and_its_debt_follows_a_new_rate),
        cmocka_unit_test(flood_of_addresses_displaces_rates_but_never_sessions),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
