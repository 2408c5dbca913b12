/* Pins the kernel behaviour that the relay's endings rest on. */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "io/pipes.h"
#include "io/socket.h"
#include "support.h"

static int ours;
static int theirs;
static char data[8];

static int connect_pair(__attribute__((unused)) void **state)
{
    union address address;
    int listener = open_listener(&address);

    assert_int_equal(socket_configure(listener, AF_INET), 0);
    ours = open_client(&address);
    theirs = accept(listener, NULL, NULL);
    return close(listener);
}

static int close_ours(__attribute__((unused)) void **state)
{
    return close(ours);
}

static void await(short events)
{
    assert_int_equal(poll(&(struct pollfd){.fd = ours, .events = events}, 1, 10000), 1);
}

TEST(write_takes_the_reset_and_leaves_an_end_that_is_no_fin)
{
    assert_int_equal(socket_write(theirs, "abc", 3), 3);
    close(theirs); /* a reset, by the option it inherited from its listener */
    await(POLLERR);
    assert_int_equal(socket_write(ours, "x", 1), -ECONNRESET);
    assert_int_equal(socket_read(ours, data, sizeof(data)), 3);
    assert_int_equal(socket_read(ours, data, sizeof(data)), 0);
    assert_false(socket_received_fin(ours));
}

TEST(fin_is_remembered_through_a_later_reset)
{
    socket_close(theirs, true);
    await(POLLRDHUP);
    assert_int_equal(socket_write(ours, "x", 1), 1);
    await(POLLERR);
    assert_int_equal(socket_take_error(ours), -EPIPE);
    assert_true(socket_inspect(ours).closed);
    assert_true(socket_received_fin(ours));
}

TEST(ending_input_keeps_what_has_arrived_and_is_no_fin)
{
    assert_int_equal(socket_write(theirs, "abc", 3), 3);
    await(POLLIN);
    socket_end_input(ours);
    assert_int_equal(socket_read(ours, data, sizeof(data)), 3);
    assert_int_equal(socket_read(ours, data, sizeof(data)), 0);
    assert_false(socket_received_fin(ours));
    close(theirs);
}

TEST(splice_shows_an_end_at_urgent_data_that_a_read_gets_past)
{
    struct pipe_pool pool = {.limit = 1, .size = PIPE_SMALLEST_SIZE};
    struct pipe *pipe = pipes_take(&pool);

    assert_null(pipes_take(&pool));
    assert_int_equal(send(theirs, "!", 1, MSG_OOB), 1);
    assert_int_equal(socket_write(theirs, "abc", 3), 3);
    socket_close(theirs, true);
    await(POLLRDHUP);
    assert_int_equal(pipe_fill(pipe, ours, 100), 0);
    assert_int_equal(socket_read(ours, data, sizeof(data)), 3);
    pipes_give_back(&pool, pipe);
    pipes_trim(&pool, 1);
    assert_int_equal(counter_get(&pool.open), 0);
}

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, close_ours)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(write_takes_the_reset_and_leaves_an_end_that_is_no_fin),
        PAIR_TEST(fin_is_remembered_through_a_later_reset),
        PAIR_TEST(ending_input_keeps_what_has_arrived_and_is_no_fin),
        PAIR_TEST(splice_shows_an_end_at_urgent_data_that_a_read_gets_past),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
