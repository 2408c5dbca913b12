/* The client of the admin socket: one connection for each request, with retries. */
#include "cli/client.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory_budget.h"
#include "control/socket_path.h"
#include "host/cgroup.h"

#define RETRY_FOR_MS 10000
#define RETRY_STEP_US 20000
#define SHARE_OF_CGROUP 4 /* replies take a quarter of its memory at most */
#define MALLOC_OVERHEAD 8

static int64_t cost_of(void *block)
{
    return block ? (int64_t)malloc_usable_size(block) + MALLOC_OVERHEAD : 0;
}

/* Counts the memory and never refuses it: jansson's parser does not survive every failed
 * allocation. */
static void *allocate_counted(size_t size)
{
    void *block = malloc(size);

    memory_budget_charge(cost_of(block));
    return block;
}

static void free_counted(void *block)
{
    memory_budget_charge(-cost_of(block));
    free(block);
}

/* A command that is run in the proxy's container shares its memory limit, and the kernel would kill
 * the proxy for a reply that does not fit. Call it while no JSON value exists. */
static void budget_replies(void)
{
    struct cgroups cgroups;
    struct cgroup_limits limits;

    cgroup_locate("/proc/self", &cgroups);
    cgroup_read_limits(&cgroups, &limits);
    int64_t limit = limits.memory;

    if (limit == 0)
        return;
    memory_budget_set(limit / SHARE_OF_CGROUP);
    json_set_alloc_funcs(allocate_counted, free_counted);
}

bool client_locate(struct ctl_client *client, const struct options *options)
{
    const char *status = command_status_address(options);
    struct config *config = NULL;

    if (options->config_path && !options->socket_path &&
        !(config = config_admin_addresses_from_file(options->config_path, stderr)))
        return false;
    if (config && !options->status)
        status = config->status_listen.text;
    snprintf(client->admin_path, sizeof(client->admin_path), "%s",
             options->socket_path ? options->socket_path
             : config             ? config->admin_location
                                  : "auto");
    snprintf(client->status_port, sizeof(client->status_port), "%s", status ? status : "");
    config_free(config);
    budget_replies();
    return true;
}

static int connect_to_instance(struct ctl_client *client)
{
    if (strcmp(client->admin_path, "off") == 0) {
        text_print(client->problem, "the config has admin_socket = \"off\"");
        return -1;
    }
    int fd = admin_connect(client->admin_path);
    if (fd < 0 && strcmp(client->admin_path, "auto") == 0)
        text_print(
            client->problem,
            "cannot reach an admin socket in /run/millrace, XDG_RUNTIME_DIR or /tmp: %s; give "
            "--socket PATH or -c FILE",
            strerror(-fd));
    else if (fd < 0)
        text_print(client->problem, "cannot reach the admin socket %s: %s%s", client->admin_path,
                   strerror(-fd),
                   fd == -ENOENT || fd == -ECONNREFUSED ? "; is millrace running?" : "");
    return fd;
}

/* Sends the request in one write, so that a full server finds all of it at once. */
static bool send_request(int fd, const char *const *words)
{
    json_t *request = json_array();
    char word[TEXT_LINE_SIZE];

    for (; *words; words++) {
        text_print(word, "%s", *words); /* for a word that is not UTF-8 */
        json_array_append_new(request, json_string(*words) ?: json_string(word));
    }
    size_t length = json_dumpb(request, NULL, 0, JSON_COMPACT);
    char *line = length > 0 ? malloc(length + 1) : NULL;
    bool is_sent = line && json_dumpb(request, line, length, JSON_COMPACT) == length;
    if (is_sent) {
        line[length] = '\n';
        is_sent = write(fd, line, length + 1) == (ssize_t)length + 1;
    }
    free(line);
    json_decref(request);
    return is_sent;
}

/* How one attempt at a request went. */
struct outcome {
    int fd;
    json_t *reply;     /* or NULL */
    bool has_begun;    /* some of a reply came */
    bool is_too_large; /* for the budget */
    bool was_unread;   /* the server hung up before it had the request */
};

/* The read callback for jansson, which takes 0 for the end. */
static size_t read_reply(void *buffer, size_t size, void *argument)
{
    struct outcome *outcome = argument;

    outcome->is_too_large = memory_budget_used() > memory_budget_total();
    ssize_t length = outcome->is_too_large ? 0 : read(outcome->fd, buffer, size);
    outcome->has_begun |= length > 0;
    outcome->was_unread = length < 0 && errno == ECONNRESET && !outcome->has_begun;
    return length > 0 ? (size_t)length : 0;
}

/* Sends the request, reads the reply, and closes the descriptor. */
static struct outcome exchange(int fd, const char *const *words)
{
    struct outcome outcome = {.fd = fd};

    if (send_request(fd, words))
        outcome.reply = json_load_callback(read_reply, &outcome, JSON_DISABLE_EOF_CHECK, NULL);
    else
        outcome.was_unread = errno == EPIPE;
    close(fd);
    return outcome;
}

static const char *why_no_reply(const struct outcome *outcome)
{
    if (outcome->is_too_large)
        return "the reply is too large for this cgroup's memory limit; ask for less, ask from "
               "outside the cgroup, or use the status port";
    return outcome->has_begun ? "the reply was cut short" : "the admin socket gave no answer";
}

/* A reply may be cut to make room for others, or by a takeover. These commands have the long ones,
 * and do no harm if they run twice. */
static bool is_worth_retrying(const struct outcome *outcome, const char *command)
{
    bool was_cut = outcome->has_begun && !outcome->reply && !outcome->is_too_large;

    return outcome->was_unread || json_is_true(json_object_get(outcome->reply, "busy")) ||
           (was_cut && (strcmp(command, "status") == 0 || strcmp(command, "backend") == 0 ||
                        strcmp(command, "sessions") == 0));
}

json_t *client_ask(struct ctl_client *client, const char *const *words)
{
    int64_t deadline = clock_now() + RETRY_FOR_MS;
    struct outcome outcome;

    for (;; usleep(RETRY_STEP_US)) {
        int fd = connect_to_instance(client);

        client->was_unreachable = fd < 0;
        if (fd < 0)
            return NULL;
        outcome = exchange(fd, words);
        if (clock_now() >= deadline || !is_worth_retrying(&outcome, words[0]))
            break;
        json_decref(outcome.reply);
    }
    json_t *reply = outcome.reply;
    const char *error = json_string_value(json_object_get(reply, "error"));
    if (json_is_object(reply) && !error)
        return reply;
    json_t *detail;
    size_t index;
    json_array_foreach (json_object_get(reply, "details"), index, detail)
        text_complain("%s", json_string_value(detail) ?: "");
    text_print(client->problem, "%s", error ? error : why_no_reply(&outcome));
    json_decref(reply);
    return NULL;
}
