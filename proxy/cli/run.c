/* millrace without a command: runs the daemon, together with the admin socket and the status
 * port. */
#include <stdlib.h>

#include "admin/server.h"
#include "admin/status_port.h"
#include "base/reservation.h"
#include "cli/command.h"
#include "control/reload.h"
#include "daemon/daemon.h"

/* The instance, and the two servers that its hooks reach. */
struct program {
    struct instance instance;
    struct admin_server admin;
    struct status_port status_port;
};

static bool prepare_bindings(struct instance *instance, const struct bindings *plan)
{
    struct program *program = CONTAINER_OF(instance, struct program, instance);

    return admin_server_prepare(&program->admin, instance, plan) &&
           status_port_prepare(&program->status_port, instance, plan);
}

static void finish_bindings(struct instance *instance, bool is_committed)
{
    struct program *program = CONTAINER_OF(instance, struct program, instance);

    admin_server_finish(&program->admin, is_committed);
    status_port_finish(&program->status_port, is_committed);
}

int command_run(const struct options *options)
{
    static const struct instance_hooks hooks = {prepare_bindings, finish_bindings};
    struct program program = {.instance = {.hooks = &hooks, .config_path = options->config_path}};
    int status;

    if (options->socket_path && options->config_path && !options->takeover)
        return command_usage_error(
            "with -c FILE, --socket goes with --takeover; set admin_socket in that file");
    reload_begin_first_load();
    struct config *config = command_load_config(options, &program.instance.files, &status);
    if (!config) {
        file_list_clear(&program.instance.files);
        return status;
    }
    command_make_admin_folder(config);
    const char *predecessor = options->socket_path ? options->socket_path : config->admin_location;
    bool is_open = daemon_open(&program.instance, config, options->takeover ? predecessor : NULL);
    reservation_end();
    if (is_open)
        daemon_run(&program.instance);
    status_port_close(&program.status_port);
    admin_server_close(&program.admin);
    daemon_linger(&program.instance);
    daemon_close(&program.instance);
    return is_open ? EXIT_SUCCESS : EXIT_FAILURE;
}
