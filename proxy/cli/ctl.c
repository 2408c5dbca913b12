/* millrace ctl: sends one command to the admin socket, and with --wait polls a draining backend. */
#include <string.h>
#include <unistd.h>

#include "admin/commands.h"
#include "base/clock.h"
#include "cli/client.h"
#include "cli/report.h"

#define WAIT_STEP_US 50000

static int64_t count_sessions(const json_t *reply)
{
    const json_t *backends = json_object_get(reply, "backends");
    int64_t sessions = 0;

    for (size_t index = 0; index < json_array_size(backends); index++)
        sessions +=
            json_integer_value(json_object_get(json_array_get(backends, index), "sessions"));
    return sessions;
}

/* Polls until the target's backends have no session. Takes ownership of the reply, and returns the
 * last one, or NULL with the client's `problem` set. */
static json_t *wait_until_empty(struct ctl_client *client, const char *target, json_t *reply,
                                int64_t timeout)
{
    int64_t deadline = clock_now() + timeout;

    for (int64_t sessions; reply && (sessions = count_sessions(reply)) > 0;) {
        json_decref(reply);
        if (clock_now() >= deadline) {
            text_print(client->problem, "timed out; sessions still open: %ld", (long)sessions);
            return NULL;
        }
        usleep(WAIT_STEP_US);
        reply = client_ask(client, (const char *[]){"backend", target, NULL});
    }
    return reply;
}

/* The help needs no running instance. */
static int show_help(const struct options *options)
{
    json_t *reply = admin_help(NULL, options->words + 1);
    const char *error =
        reply ? json_string_value(json_object_get(reply, "error")) : "out of memory";
    int status = error ? command_usage_error(error) : EXIT_SUCCESS;

    if (!error)
        report_show(reply, options->json);
    json_decref(reply);
    return status;
}

int command_ctl(const struct options *options)
{
    const char *const *words = options->words;
    char problem[TEXT_LINE_SIZE];
    int64_t timeout = NEVER;
    struct ctl_client client;

    if (!admin_command_find(words, options->word_count, problem))
        return command_usage_error(problem);
    if (options->wait && (strcmp(words[0], "backend") != 0 || options->word_count != 3 ||
                          strcmp(words[2], "enable") == 0))
        return command_usage_error("--wait goes with backend NAME drain, or disable");
    if (options->timeout && (!options->wait || !config_parse_duration(options->timeout, &timeout)))
        return command_usage_error("--timeout goes with --wait, and takes a duration such as 30s");
    if (strcmp(words[0], "help") == 0)
        return show_help(options);
    if (!client_locate(&client, options))
        return EXIT_FAILURE;
    json_t *reply = client_ask(&client, words);
    if (options->wait)
        reply = wait_until_empty(&client, words[1], reply, timeout);
    if (!reply) {
        text_complain("%s", client.problem);
        return EXIT_FAILURE;
    }
    report_show(reply, options->json);
    json_decref(reply);
    return EXIT_SUCCESS;
}
