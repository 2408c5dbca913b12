#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/mailbox.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/timers.h"
#include "support.h"

#define TIMER_COUNT 200
#define POSTERS 3
#define LETTERS 20000

static struct timer timers[TIMER_COUNT];
static int64_t expected[TIMER_COUNT];
static int64_t last_expired;

static void on_expiry(struct timer *timer)
{
    assert_int_equal(timer->deadline, expected[timer - timers]);
    assert_true(timer->deadline >= last_expired);
    last_expired = timer->deadline;
    expected[timer - timers] = NEVER;
}

TEST(timers_agree_with_a_plain_array)
{
    struct timers set = {0};
    unsigned seed = 1;

    for (size_t index = 0; index < TIMER_COUNT; index++) {
        timers[index].expire = on_expiry;
        expected[index] = NEVER;
    }
    for (int64_t now = 0; now < 50000; now++) {
        int chosen = rand_r(&seed) % TIMER_COUNT;
        int64_t deadline = now + rand_r(&seed) % 500;
        int64_t earliest = NEVER;

        if (now % 5 == 0) {
            timers_cancel(&set, &timers[chosen]);
            expected[chosen] = NEVER;
        } else if (now % 5 == 1) {
            timers_hasten(&set, &timers[chosen], deadline);
            expected[chosen] = MIN(expected[chosen], deadline);
        } else {
            timers_set(&set, &timers[chosen], deadline);
            expected[chosen] = deadline;
        }
        timers_run(&set, now);
        for (size_t index = 0; index < TIMER_COUNT; index++)
            earliest = MIN(earliest, expected[index]);
        assert_true(earliest > now);
        assert_int_equal(timers_next(&set), earliest);
    }
}

TEST(bytes_keep_their_order_and_free_themselves)
{
    struct bytes queue = {0};

    assert_int_equal(bytes_append(&queue, "xxcd", 4), 0);
    bytes_consume(&queue, 2);
    assert_int_equal(bytes_prepend(&queue, "ab", 2), 0);
    bytes_consume(&queue, 1);
    assert_int_equal(bytes_append(&queue, "e", 1), 0);
    assert_int_equal(queue.length, 4);
    assert_memory_equal(bytes_front(&queue), "bcde", 4);
    bytes_consume(&queue, 4);
    assert_null(queue.storage);
}

static struct mailbox mailbox;
static struct message letters[POSTERS][LETTERS];

static void on_letter(struct message *message, void *receiver)
{
    int *delivered = receiver;
    size_t number = ((uintptr_t)message - (uintptr_t)letters) / sizeof(*message);

    assert_int_equal(number % LETTERS, delivered[number / LETTERS]++);
}

static void *post_letters(void *own_letters)
{
    for (struct message *letter = own_letters; letter < (struct message *)own_letters + LETTERS;
         letter++) {
        letter->deliver = on_letter;
        mailbox_post(&mailbox, letter);
    }
    return NULL;
}

TEST(mailbox_signals_every_message_and_keeps_each_posters_order)
{
    pthread_t threads[POSTERS];
    int delivered[POSTERS] = {0};

    assert_int_equal(mailbox_open(&mailbox), 0);
    for (size_t index = 0; index < POSTERS; index++)
        assert_int_equal(
            thread_start(&threads[index], "poster", THREAD_ANY_CPU, post_letters, letters[index]),
            0);
    while (delivered[0] + delivered[1] + delivered[2] < POSTERS * LETTERS) {
        assert_int_equal(poll(&(struct pollfd){.fd = mailbox.fd, .events = POLLIN}, 1, 10000), 1);
        mailbox_deliver(&mailbox, delivered);
    }
    for (size_t index = 0; index < POSTERS; index++)
        pthread_join(threads[index], NULL);
    mailbox_close(&mailbox);
}

TEST(text_is_escaped_and_bounded)
{
    char line[TEXT_LINE_SIZE];
    char noise[3000] = "";

    text_print(line, "%s", "a\n\x1b[0m\x9b");
    assert_string_equal(line, "a\\x0a\\x1b[0m\\x9b");
    memset(noise, 1, sizeof(noise) - 1);
    text_print(line, "%s", noise);
    assert_string_equal(line + strlen(line) - 7, "\\x01...");
}

static const char *nearest(const char *typed)
{
    struct suggestion suggestion = {.typed = typed};

    suggestion_offer(&suggestion, "rise");
    suggestion_offer(&suggestion, "retries");
    suggestion_offer(&suggestion, "idle_timeout");
    return suggestion.nearest;
}

TEST(suggestions_are_near_or_absent)
{
    assert_string_equal(nearest("retry"), "retries");
    assert_string_equal(nearest("IdleTimeout"), "idle_timeout");
    assert_string_equal(nearest("timeout"), "idle_timeout");
    assert_string_equal(nearest("rsie"), "rise");
    assert_null(nearest("banana"));
    assert_null(nearest("send_timeout"));
}

TEST(addresses_parse_and_print)
{
    static const char *const literals[] = {"127.0.0.1:1",   "[::1]:65535", "[2001:db8::7]:80",
                                           "unix:/run/a:1", "unix:@a",     "[::1]:*"};
    struct endpoint endpoint;
    union address address;
    char text[ADDRESS_TEXT_SIZE];

    for (size_t index = 0; index < ARRAY_SIZE(literals); index++) {
        assert_null(endpoint_parse(&endpoint, literals[index]));
        assert_true(endpoint_literal(&endpoint, &address));
        assert_string_equal(address_format(&address, text), literals[index]);
    }
    assert_null(endpoint_parse(&endpoint, "db_1.example.:5432"));
    assert_false(endpoint_literal(&endpoint, &address));
    assert_int_equal(endpoint.port, 5432);
}

TEST(malformed_addresses_are_refused)
{
    static const char *const malformed[] = {
        "",      ":",     "80",     "a:",          "a:0",          "a:65536", "a:+80",
        "a:8o",  "[::1]", "::1:80", "[a]:80",      "[]:80",        "[:80",    "*:80",
        "a b:1", "1.2:3", "a:1:2",  "1.2.3.256:1", "a:4294967376", "unix:a",  "a:1-",
        "a:-1",  "a:2-1", "a:0-1",  "a:1-65536",   "a:**"};
    struct endpoint endpoint;
    char too_long[HOST_SIZE + 4];

    for (size_t index = 0; index < ARRAY_SIZE(malformed); index++)
        if (!endpoint_parse(&endpoint, malformed[index]))
            fail_msg("accepted \"%s\"", malformed[index]);
    memset(too_long, 'a', HOST_SIZE);
    memcpy(too_long + HOST_SIZE, ":80", 4);
    assert_non_null(endpoint_parse(&endpoint, too_long));
    assert_null(endpoint_parse(&endpoint, too_long + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_agree_with_a_plain_array),
        cmocka_unit_test(bytes_keep_their_order_and_free_themselves),
        cmocka_unit_test(mailbox_signals_every_message_and_keeps_each_posters_order),
        cmocka_unit_test(text_is_escaped_and_bounded),
        cmocka_unit_test(suggestions_are_near_or_absent),
        cmocka_unit_test(addresses_parse_and_print),
        cmocka_unit_test(malformed_addresses_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
