/* What the commands share. Each returns the exit status. */
#pragma once

#include "config/config.h"

#define EXIT_USAGE 2

/* A run of -l and a run of -b, in either order: one listener and its pool. */
struct address_flags {
    char *binds;    /* with commas between; NULL without any */
    char *backends; /* likewise */
    int first_letter;
};

/* The parsed command line. A text that was not given is NULL. */
struct options {
    const char *config_path;
    struct address_flags addresses[CONFIG_MAX_FLAG_LISTENERS]; /* for each listener */
    size_t last_pair; /* the index of the last of those that is in use */
    const char *socket_path;
    const char *status;    /* the address of the status port */
    const char *fast_path; /* the value of that setting */
    const char *timeout;
    bool takeover;
    bool wait;
    bool print;
    bool json;
    const char *const *words; /* those after the command's name, ended by NULL */
    size_t word_count;
};

/* Runs the proxy in the foreground, until it has drained or been taken over. */
int command_run(const struct options *options);
/* Validates a config, and with --print shows its effective values. */
int command_check(const struct options *options);
/* Sends a command to the admin socket, and prints the reply. */
int command_ctl(const struct options *options);
/* Shows the status of a running instance, live. */
int command_top(const struct options *options);
/* Succeeds if the running instance is ready. */
int command_probe(const struct options *options);
/* Prints or installs the seccomp profile for containers. */
int command_profile(const struct options *options);
/* Reports what this host allows. It fails if the proxy could not start its workers. */
int command_doctor(const struct options *options);

/* The status port's address from --status or MILLRACE_STATUS, or NULL. */
const char *command_status_address(const struct options *options);

/* Loads the config from the file, the flags or the environment; it is the caller's. On failure it
 * prints why, sets the exit `status` and returns NULL. `files` is as for config_from_file(). */
struct config *command_load_config(const struct options *options, struct file_list *files,
                                   int *status);
/* Creates the folder of the admin socket, if the config leaves its path to the default. */
void command_make_admin_folder(const struct config *config);
/* Prints the problem with a pointer to --help, and returns EXIT_USAGE. */
int command_usage_error(const char *problem);
