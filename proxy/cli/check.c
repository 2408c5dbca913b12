/* millrace check: validates a config without starting anything. */
#include <stdlib.h>

#include "base/text.h"
#include "cli/command.h"
#include "host/sizing.h"

static void print_effective(struct config *config)
{
    struct host host;

    host_inspect(&host);
    struct sizing sizing = sizing_choose(config, &host);
    config->workers = sizing.workers;
    config->pin_workers = sizing.pin_workers;
    config->max_connections = sizing.max_connections;
    config_print(config, stdout);
}

/* False if there is one. */
static bool report_stale_certificates(const struct config *config)
{
    char line[TEXT_LINE_SIZE];
    bool is_sound = true;

    for (size_t index = 0; index < config->certificates.count; index++) {
        if (config_certificate_is_stale(&config->certificates.items[index], line, sizeof(line))) {
            text_complain("%s", line);
            is_sound = false;
        }
    }
    return is_sound;
}

static void warn_of_doubtful_pools(const struct config *config)
{
    char line[TEXT_LINE_SIZE];

    for (size_t index = 0; index < config->all_pools.count; index++)
        if (config_pool_is_doubtful(config, config->all_pools.items[index], line, sizeof(line)))
            text_complain("warning: %s", line);
}

int command_check(const struct options *options)
{
    int status;
    struct config *config = command_load_config(options, NULL, &status);

    if (!config)
        return status;
    warn_of_doubtful_pools(config);
    bool is_sound = report_stale_certificates(config);
    if (options->print)
        print_effective(config);
    else if (is_sound)
        printf("ok: listeners %zu, pools %zu\n", config->listeners.count, config->all_pools.count);
    config_free(config);
    return is_sound ? EXIT_SUCCESS : EXIT_FAILURE;
}
