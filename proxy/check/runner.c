/* One run of a check: connect, play the steps, and close in good order. The control thread's own
 * lateness must not fail a check. So the timeout starts anew whenever we have sent something, and
 * when it is over the socket is asked once more. */
#include "check/runner.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "net/socket.h"
#include "proto/proxy_header.h"

#define READ_SIZE (16 * KIB)

static void on_event(int fd, short events, void *argument);

static int socket_of(const struct runner *runner)
{
    return event_get_fd(runner->event);
}

void runner_stop(struct runner *runner)
{
    if (!runner->event)
        return;
    int fd = socket_of(runner);
    event_free(runner->event);
    runner->event = NULL;
    tls_close(runner->tls);
    runner->tls = NULL;
    bytes_clear(&runner->received);
    bytes_clear(&runner->answer);
    free(runner->state);
    runner->state = NULL;
    close(fd);
}

static void end(struct runner *runner, enum check_outcome outcome, const char *why)
{
    runner_stop(runner);
    runner->finish(runner, outcome, why);
}

static void restart_timeout(struct runner *runner)
{
    runner->deadline = clock_now() + runner->config->timeout;
}

static bool await(struct runner *runner, short events)
{
    event_assign(runner->event, runner->base, socket_of(runner), events, on_event, runner);
    event_base_update_cache_time(runner->base);
    return clock_arm(runner->event, runner->deadline - clock_now());
}

/* The bound on the whole run stops a server that streams messages which a judge skips, such as
 * notices. It could otherwise hold the control thread for as long as it liked. */
static ssize_t receive(struct runner *runner)
{
    char data[READ_SIZE];
    size_t room = MIN(sizeof(data), LONGEST_REPLY - runner->received.length);

    if (room == 0 || runner->bytes_read >= runner->script.count * LONGEST_REPLY)
        return -EMSGSIZE;
    ssize_t result = runner->tls ? tls_read(runner->tls, data, room)
                                 : socket_read(socket_of(runner), data, room);
    if (result <= 0)
        return result;
    runner->has_answer = true;
    runner->bytes_read += (size_t)result;
    return bytes_append(&runner->received, data, (size_t)result) < 0 ? -ENOMEM : result;
}

/* Closing with a reply unread would send a reset, which servers log. */
static void drain_and_close(struct runner *runner)
{
    ssize_t result;

    while ((result = receive(runner)) > 0)
        continue;
    if (result != -EAGAIN || clock_now() >= runner->deadline || !await(runner, EV_READ))
        runner_stop(runner);
}

static ssize_t transmit(struct runner *runner, const char *data, size_t length)
{
    return runner->tls ? tls_write(runner->tls, data, length)
                       : socket_write(socket_of(runner), data, length);
}

static void conclude(struct runner *runner, enum check_outcome outcome, const char *why)
{
    if (runner->answer.length > 0)
        transmit(runner, bytes_front(&runner->answer), runner->answer.length);
    tls_close(runner->tls);
    runner->tls = NULL;
    socket_send_fin(socket_of(runner));
    runner->phase = RUNNER_CLOSING;
    drain_and_close(runner);
    runner->finish(runner, outcome, why);
}

static bool is_untrusted(const struct runner *runner)
{
    return runner->tls && tls_verify_error(runner->tls);
}

static enum judgement judge(struct runner *runner, struct reply *reply)
{
    const struct step *step = &runner->script.steps[runner->step];
    size_t length = runner->received.length;
    const char *data = length > 0 ? bytes_front(&runner->received) : "";

    *reply = (struct reply){data,
                            length,
                            .quote = data,
                            .quote_length = length,
                            .state = runner->state,
                            .answer = &runner->answer,
                            .is_private = runner->tls || runner->address.any.sa_family == AF_UNIX,
                            .is_untrusted = is_untrusted(runner)};
    return step->judge(step, runner->config, reply);
}

static void fail_tls(struct runner *runner)
{
    const char *rejection = tls_verify_error(runner->tls);
    char reason[REASON_SIZE];

    if (rejection)
        snprintf(reason, sizeof(reason),
                 "its certificate is not accepted for %.100s: %s; set ca_file to its authority and "
                 "host to its name, or verify = false",
                 runner->tls_name, rejection);
    else
        snprintf(reason, sizeof(reason), "%s: %s",
                 tls_client_cert_error(runner->tls) ?: "TLS failed", tls_failure());
    end(runner, CHECK_FAILED, reason);
}

static enum step_kind next_kind(const struct runner *runner)
{
    return runner->answer.length > 0 ? STEP_SEND : runner->script.steps[runner->step].kind;
}

/* A server that turns a client away says why and closes at once, so a send may fail while the
 * reason lies unread. Returns true if there was one, and it has ended the check. */
static bool read_refusal(struct runner *runner)
{
    const struct script *script = &runner->script;
    char reason[REASON_SIZE];
    struct reply reply;
    ssize_t result;

    while ((result = receive(runner)) > 0)
        continue;
    if (result == TLS_FAILED && runner->tls && tls_client_cert_error(runner->tls)) {
        fail_tls(runner);
        return true;
    }
    while (runner->step < script->count && script->steps[runner->step].kind != STEP_EXPECT)
        runner->step++;
    if (runner->step == script->count || judge(runner, &reply) != REPLY_FULL)
        return false;
    reply_explain(&reply, runner->config, reason);
    end(runner, CHECK_FULL, reason);
    return true;
}

/* Whether a handshake that ended with `result` looks as it does with a full server. A forwarder in
 * front of a dead server looks the same, but has no sessions left. */
static bool is_dropped_as_full(const struct runner *runner, ssize_t result)
{
    return runner->script.drops_tls_when_full && runner->has_sessions && runner->tls &&
           tls_bytes_read(runner->tls) == 0 && (result == 0 || socket_error_is_reset((int)result));
}

/* Ends the run because the present step has failed. `result` is 0 for a close, or an error. */
static void fail_step(struct runner *runner, ssize_t result)
{
    enum step_kind kind = next_kind(runner);
    char context[REASON_SIZE] = "in the TLS handshake";
    char reason[REASON_SIZE + 64];
    const char *cause = strerror((int)-result);
    struct reply reply;

    if ((result == TLS_FAILED && runner->tls) || is_untrusted(runner)) {
        fail_tls(runner);
        return;
    }
    if (is_dropped_as_full(runner, result)) {
        end(runner, CHECK_FULL, "it closes new connections before TLS, as at its client limit");
        return;
    }
    if (kind <= STEP_PROXY_V1 && socket_error_is_reset((int)result) && read_refusal(runner))
        return;
    if (kind == STEP_EXPECT) {
        judge(runner, &reply);
        reply_explain(&reply, runner->config, context);
    }
    if (result == 0 || result == -ETIMEDOUT)
        cause = result ? "timed out" : "it closed the connection";
    else if (result == -EMSGSIZE)
        cause = "its reply is longer than 64 KiB";
    snprintf(reason, sizeof(reason), "%s%s%s", cause, kind == STEP_EXPECT ? ": " : " ",
             kind <= STEP_PROXY_V1 ? "while sending" : context);
    if (socket_error_is_shortage((int)result))
        end(runner, CHECK_NOT_RUN, reason);
    else
        end(runner, kind == STEP_EXPECT && runner->has_answer ? CHECK_MISMATCH : CHECK_FAILED,
            reason);
}

/* Each function from here to expect() plays one kind of step, and returns a positive number after
 * progress. */

static ssize_t send_some(struct runner *runner)
{
    bool is_answer = runner->answer.length > 0;
    const struct bytes *data =
        is_answer ? &runner->answer : &runner->script.steps[runner->step].data;
    size_t length = data->length - runner->sent;
    ssize_t result = transmit(runner, bytes_front(data) + runner->sent, length);

    if (result <= 0)
        return !runner->tls && result == -EAGAIN ? TLS_WANTS_WRITE : result;
    restart_timeout(runner);
    runner->has_answer = false;
    runner->sent = (size_t)result < length ? runner->sent + (size_t)result : 0;
    if (runner->sent == 0 && is_answer)
        bytes_clear(&runner->answer);
    else if (runner->sent == 0)
        runner->step++;
    return result;
}

/* A new socket takes so short a line whole. */
static ssize_t send_proxy_v1(struct runner *runner)
{
    static uint8_t line[PROXY_HEADER_MAX_SIZE];
    struct peer local = socket_local(socket_of(runner));
    struct peer remote = peer_from_address(&runner->address);
    ssize_t result =
        socket_write(socket_of(runner), line, proxy_header_write_v1(line, &local, &remote));

    runner->step += result > 0;
    return result;
}

static ssize_t handshake(struct runner *runner)
{
    if (!runner->tls)
        runner->tls = tls_open(runner->config->tls_context, socket_of(runner), runner->tls_name);
    if (!runner->tls)
        return -ENOMEM;
    if (runner->script.outlasts_rejection)
        tls_defer_rejection(runner->tls);
    bytes_clear(&runner->received); /* what came in the clear must not count as a reply */
    uint64_t written = tls_bytes_written(runner->tls);
    ssize_t result = tls_handshake(runner->tls);
    if (tls_bytes_written(runner->tls) > written)
        restart_timeout(runner);
    runner->step += result > 0;
    return result;
}

/* For the end of a script that has read nothing over TLS. A server that is silent until the timeout
 * has not objected. */
static ssize_t confirm_tls(struct runner *runner, bool is_overdue)
{
    ssize_t result = tls_may_be_rejected(runner->tls) ? tls_await_acceptance(runner->tls) : 1;

    if (result == TLS_WANTS_READ && is_overdue)
        result = 1;
    runner->step += result > 0;
    return result;
}

/* A reply that ends the check early sets `outcome` and `why`. */
static ssize_t expect(struct runner *runner, enum check_outcome *outcome, char why[REASON_SIZE])
{
    static const enum check_outcome outcomes[] = {[REPLY_WRONG] = CHECK_MISMATCH,
                                                  [REPLY_FULL] = CHECK_FULL,
                                                  [REPLY_OTHER_ROLE] = CHECK_OTHER_ROLE};
    struct reply reply;
    enum judgement judgement = judge(runner, &reply);

    if (reply.out_of_memory) {
        *outcome = CHECK_NOT_RUN;
        snprintf(why, REASON_SIZE, "out of memory");
    } else if (judgement == REPLY_INCOMPLETE) {
        return receive(runner);
    } else if (judgement == REPLY_ONGOING || judgement == REPLY_RIGHT) {
        bytes_consume(&runner->received, reply.taken);
        runner->step += judgement == REPLY_RIGHT;
    } else {
        *outcome = outcomes[judgement];
        reply_explain(&reply, runner->config, why);
    }
    return 1;
}

static void talk(struct runner *runner, bool is_overdue)
{
    int64_t deadline = runner->deadline;
    enum check_outcome outcome = CHECK_PASSED;
    char why[REASON_SIZE];
    ssize_t result = 1;

    while (result > 0 && outcome == CHECK_PASSED && runner->step < runner->script.count) {
        enum step_kind kind = next_kind(runner);

        if (kind == STEP_SEND)
            result = send_some(runner);
        else if (kind == STEP_PROXY_V1)
            result = send_proxy_v1(runner);
        else if (kind == STEP_CONFIRM_TLS)
            result = confirm_tls(runner, is_overdue && runner->deadline == deadline);
        else
            result = kind == STEP_EXPECT ? expect(runner, &outcome, why) : handshake(runner);
    }
    if (result > 0 && is_untrusted(runner))
        fail_tls(runner);
    else if (result > 0)
        conclude(runner, outcome, outcome == CHECK_PASSED ? NULL : why);
    else if (result != TLS_WANTS_READ && result != TLS_WANTS_WRITE)
        fail_step(runner, result);
    else if (is_overdue && runner->deadline == deadline)
        fail_step(runner, -ETIMEDOUT);
    else if (!await(runner, result == TLS_WANTS_READ ? EV_READ : EV_WRITE))
        fail_step(runner, -ENOMEM);
}

static void fail_connect(struct runner *runner, int error)
{
    end(runner, socket_error_is_shortage(error) ? CHECK_NOT_RUN : CHECK_FAILED, strerror(-error));
}

static bool is_connect_over(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) > 0;
}

static void on_connect_over(struct runner *runner, int fd, bool is_overdue)
{
    bool over = !is_overdue || is_connect_over(fd);
    int error = over ? socket_finish_connect(fd, &runner->address, true) : -ETIMEDOUT;

    if (error && !socket_error_is_reset(error)) {
        fail_connect(runner, error);
    } else if (runner->script.count == 0) {
        end(runner, CHECK_PASSED, NULL);
    } else {
        socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        runner->phase = RUNNER_TALKING;
        restart_timeout(runner);
        talk(runner, false);
    }
}

static void on_event(int fd, short events, void *argument)
{
    struct runner *runner = argument;

    if (runner->phase == RUNNER_CONNECTING)
        on_connect_over(runner, fd, events & EV_TIMEOUT);
    else if (runner->phase == RUNNER_TALKING)
        talk(runner, events & EV_TIMEOUT);
    else
        drain_and_close(runner);
}

void runner_start(struct runner *runner)
{
    runner_stop(runner);
    int fd = socket_open(&runner->address);
    int error = MIN(fd, 0);

    if (!error && !(runner->event = event_new(runner->base, fd, 0, on_event, runner))) {
        close(fd);
        error = -ENOMEM;
    }
    if (!error && runner->script.state_size > 0 &&
        !(runner->state = calloc(1, runner->script.state_size)))
        error = -ENOMEM;
    runner->phase = RUNNER_CONNECTING;
    runner->step = runner->sent = runner->bytes_read = 0;
    runner->has_answer = false;
    if (!error && runner->script.count == 0)
        socket_stay_unaccepted(fd, runner->address.any.sa_family);
    if (!error && runner->source)
        error = socket_bind_source(fd, runner->source, false);
    if (!error)
        error = socket_connect(fd, &runner->address);
    restart_timeout(runner);
    if (error)
        fail_connect(runner, error);
    /* A held ACK does not wait for a busy loop, and a server on this host has answered by now. */
    else if (runner->script.count == 0 && is_connect_over(fd))
        on_connect_over(runner, fd, false);
    else if (!await(runner, EV_WRITE))
        fail_connect(runner, -ENOMEM);
}
