/* The table of commands. The help, the reference and ctl's own check of its arguments use it
 * too. */
#include "admin/commands.h"

#include <string.h>

#define MAX_WORDS 16

static const struct admin_command commands[] = {
    {"status", "", "show workers, listeners, backends and how sessions ended", 0, 0, admin_status},
    {"ready", "", "fail unless it wants new clients", 0, 0, admin_ready},
    {"backend", "[POOL | [POOL/]NAME [ORDER]]",
     "show backends; or drain, disable, enable, weight N, weight reset", 0, 3, admin_backend},
    {"sessions", "[FILTER=VALUE..]",
     "list sessions: by listener, pool, backend, client, sni, state..", 0, MAX_WORDS - 1,
     admin_sessions},
    {"kill", "ID | [POOL/]NAME | FILTER=VALUE..", "reset a session, a backend's, or all that match",
     1, MAX_WORDS - 1, admin_kill},
    {"clients", "[NETWORK] [sort=KEY] [limit=N]",
     "show the top clients; KEY is sessions, new, bytes or refused", 0, 3, admin_clients},
    {"ban", "ADDRESS[/BITS] [DURATION]",
     "end a client's sessions and refuse it, for a time such as 10m or until unban", 1, 2,
     admin_ban},
    {"unban", "ADDRESS[/BITS]", "lift a ban", 1, 1, admin_unban},
    {"bans", "", "list the bans", 0, 0, admin_bans},
    {"rebalance", "POOL [RATE]",
     "end the surplus sessions of overloaded backends, RATE or 10 a second", 1, 2, admin_rebalance},
    {"reload", "", "read the config again; fails if it cannot be used", 0, 0, admin_reload},
    {"stop", "", "drain and exit, as on SIGTERM", 0, 0, admin_stop},
    {"move", "FROM TO [COUNT]", "move live sessions from one worker to another", 2, 3, admin_move},
    {"help", "[COMMAND]", "list these commands, or show one", 0, 1, admin_help},
};

/* The takeover command is for a new process, so it is not in the table that people see. */
static const struct admin_command takeover = {.name = "takeover", .run = admin_takeover};

const struct admin_command *admin_command_at(size_t index)
{
    return index < ARRAY_SIZE(commands) ? &commands[index] : NULL;
}

const struct admin_command *admin_command_find(const char *const *words, size_t count,
                                               char problem[TEXT_LINE_SIZE])
{
    struct suggestion suggestion = {.typed = count > 0 ? words[0] : ""};

    for (const struct admin_command *row = commands; row < commands + ARRAY_SIZE(commands); row++) {
        suggestion_offer(&suggestion, row->name);
        if (strcmp(row->name, suggestion.typed) != 0)
            continue;
        if (count > row->min_arguments && count - 1 <= row->max_arguments)
            return row;
        text_print(problem, "usage: millrace ctl %s %s", row->name, row->arguments);
        return NULL;
    }
    if (count == 0)
        text_print(problem, "ctl needs a command, such as status or help");
    else if (suggestion.nearest)
        text_print(problem, "unknown ctl command %s; did you mean %s?", words[0],
                   suggestion.nearest);
    else
        text_print(problem, "unknown ctl command %s", words[0]);
    return NULL;
}

json_t *admin_help(struct admin_request *request, const char *const *words)
{
    json_t *rows = json_array();
    char text[TEXT_LINE_SIZE];

    (void)request;
    for (const struct admin_command *row = commands; row < commands + ARRAY_SIZE(commands); row++) {
        text_print(text, "%s%s%s", row->name, *row->arguments ? " " : "", row->arguments);
        if (!words[0] || strcmp(words[0], row->name) == 0)
            json_array_append_new(rows, json_pack("{ss ss}", "usage", text, "does", row->help));
    }
    if (json_array_size(rows) > 0)
        return json_pack("{so}", "commands", rows);
    json_decref(rows);
    return words[0] && !admin_command_find(words, 1, text) ? admin_error("%s", text) : NULL;
}

json_t *admin_dispatch(struct admin_request *request, const char *line, size_t length)
{
    json_t *array = json_loadb(line, length, 0, NULL);
    const char *words[MAX_WORDS + 1] = {0};
    const struct admin_command *command = NULL;
    char problem[TEXT_LINE_SIZE] = "a request is one line with a JSON array of strings";
    size_t count = 0;

    while (count < MAX_WORDS && (words[count] = json_string_value(json_array_get(array, count))))
        count++;
    if (count == 2 && strcmp(words[0], takeover.name) == 0)
        command = &takeover;
    else if (json_is_array(array) && count == json_array_size(array))
        command = admin_command_find(words, count, problem);
    json_t *reply = command ? command->run(request, words + 1) : admin_error("%s", problem);
    json_decref(array);
    return reply;
}
