/* Decides where the config comes from: a file, flags or the environment. */
#include "cli/command.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "control/snapshot_builder.h"
#include "control/socket_path.h"

int command_usage_error(const char *problem)
{
    text_complain("%s", problem);
    fputs("Try millrace --help.\n", stderr);
    return EXIT_USAGE;
}

static const char *flag_or_variable(const char *flag, const char *variable)
{
    const char *value = flag ? flag : getenv(variable);

    return value && *value ? value : NULL;
}

const char *command_status_address(const struct options *options)
{
    return flag_or_variable(options->status, "MILLRACE_STATUS");
}

struct config *command_load_config(const struct options *options, struct file_list *files,
                                   int *status)
{
    struct config_words words = implemented_words();
    const struct address_flags *first = options->addresses;
    struct config_flags further[CONFIG_MAX_FLAG_LISTENERS];
    struct config_flags flags = {.binds = flag_or_variable(first->binds, "MILLRACE_LISTEN"),
                                 .backends = flag_or_variable(first->backends, "MILLRACE_BACKENDS"),
                                 .status = command_status_address(options),
                                 .admin_socket = options->socket_path,
                                 .fast_path = options->fast_path
                                                  ?: flag_or_variable(NULL, "MILLRACE_FAST_PATH")};

    for (size_t index = options->last_pair; index > 0; index--) {
        further[index] =
            (struct config_flags){first[index].binds, first[index].backends, .next = flags.next};
        flags.next = &further[index];
    }
    *status = EXIT_FAILURE;
    if (options->config_path && (first->binds || first->backends || options->status))
        *status = command_usage_error("give either -c FILE, or -l, -b and --status");
    else if (options->config_path && options->fast_path)
        *status = command_usage_error("with -c FILE, set fast_path on a listener in that file");
    else if (options->config_path)
        return config_from_file(options->config_path, &words, stderr, files);
    else if (flags.binds && flags.backends)
        return config_from_flags(&flags, &words, stderr);
    else if (flags.binds)
        *status = command_usage_error("no backend: give -b ADDR, or set MILLRACE_BACKENDS");
    else if (flags.backends)
        *status = command_usage_error("nowhere to listen: give -l ADDR, or set MILLRACE_LISTEN");
    else
        *status = command_usage_error("give -c FILE, or -l ADDR and -b ADDR");
    return NULL;
}

void command_make_admin_folder(const struct config *config)
{
    if (strcmp(config->admin_location, "auto") == 0)
        admin_make_default_folder(config->user.text);
}
