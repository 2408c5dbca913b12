#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admin/commands.h"
#include "admin/socket_path.h"
#include "cli/command.h"
#include "cli/report.h"

/* Each of these returns a connected socket, or -1 after saying why not. */

static int connect_to_path(const char *path)
{
    union address address;
    int fd = address_from_path(&address, path) ? admin_connect(&address) : -ENAMETOOLONG;

    if (fd < 0)
        text_complain("cannot reach the admin socket %s: %s%s", path, strerror(-fd),
                      fd == -ENOENT || fd == -ECONNREFUSED ? "; is millrace running?" : "");
    return MAX(fd, -1);
}

static int connect_to_default(void)
{
    union address address;
    int fd = -ENOENT;

    for (unsigned rank = 0; fd < 0 && admin_default_address(&address, rank); rank++) {
        int result = admin_connect(&address);

        if (result != -ENOENT)
            fd = result;
    }
    if (fd < 0)
        text_complain("cannot reach an admin socket in /run/millrace or XDG_RUNTIME_DIR: %s; give "
                      "--socket PATH or -c FILE",
                      strerror(-fd));
    return MAX(fd, -1);
}

static int connect_by_config(const struct options *options)
{
    int status;
    struct config *config = command_load_config(options, &status);
    int fd = -1;

    if (!config)
        return -1;
    const char *setting = config->admin_socket.text;
    if (strcmp(setting, "off") == 0)
        text_complain("%s has admin_socket = \"off\"", options->config_path);
    else
        fd = strcmp(setting, "auto") == 0 ? connect_to_default() : connect_to_path(setting);
    config_free(config);
    return fd;
}

static json_t *exchange(int fd, const struct options *options)
{
    json_t *request = json_array();
    json_t *reply = NULL;
    char word[TEXT_LINE_SIZE];

    for (size_t index = 0; index < options->word_count; index++) {
        text_print(word, "%s", options->words[index]);
        json_array_append_new(request, json_string(word));
    }
    FILE *stream = fdopen(fd, "r");
    if (stream && json_dumpfd(request, fd, JSON_COMPACT) == 0 && write(fd, "\n", 1) == 1)
        reply = json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL);
    if (stream)
        fclose(stream);
    json_decref(request);
    return reply;
}

static int show(json_t *reply, bool as_json)
{
    const char *error = json_string_value(json_object_get(reply, "error"));

    if (!json_is_object(reply) || error) {
        text_complain("%s", error ? error : "the admin socket gave no answer");
        return EXIT_FAILURE;
    }
    if (as_json) {
        json_dumpf(reply, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        report_print(reply);
    }
    return EXIT_SUCCESS;
}

int command_ctl(const struct options *options)
{
    char problem[TEXT_LINE_SIZE];
    int fd;

    if (!admin_command_find(options->words, options->word_count, problem))
        return command_usage_error(problem);
    if (options->socket_path)
        fd = connect_to_path(options->socket_path);
    else
        fd = options->config_path ? connect_by_config(options) : connect_to_default();
    if (fd < 0)
        return EXIT_FAILURE;
    json_t *reply = exchange(fd, options);
    int status = show(reply, options->json);
    json_decref(reply);
    return status;
}
