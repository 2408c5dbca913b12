/* The settings, as plain data. schema.c gives each field's name, range and default. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/address.h"

/* In a number: the word "auto". A duration that is "off" is NEVER. */
#define CONFIG_AUTO (-1)
#define CONFIG_MAX_WORKERS 1024
#define CONFIG_MAX_WORDS 16

enum engine_choice { ENGINE_AUTO, ENGINE_IO_URING, ENGINE_EPOLL };
enum steering_choice { STEERING_AUTO, STEERING_BPF, STEERING_HASH };
enum zero_copy { ZERO_COPY_AUTO, ZERO_COPY_SPLICE, ZERO_COPY_SEND_ZC, ZERO_COPY_OFF };

/* The names of what higher folders implement, in the order of their tables, ended by NULL. */
struct config_words {
    const char *balancers[CONFIG_MAX_WORDS];
    const char *probes[CONFIG_MAX_WORDS];
};

/* A string, and where it stood. `text` is NULL if it was not set. */
struct config_text {
    const char *text;
    unsigned line;
};

/* The struct of a named group begins with its name. Durations are milliseconds, and a choice is
 * the index of its word. */

struct bind_config {
    struct config_text address;
};

struct listener_config {
    struct config_text name;
    struct {
        struct bind_config *items;
        size_t count;
    } binds;
    struct config_text pool;
    size_t pool_index;
    int64_t idle_timeout;
    int64_t half_close_timeout;
    int64_t dead_peer_timeout;
};

struct backend_config {
    struct config_text address;
    struct config_text name;
    int64_t weight;
};

struct check_config {
    int64_t type;
    int64_t interval;
    int64_t timeout;
    int64_t rise;
    int64_t fall;
    int64_t port;
};

struct pool_config {
    struct config_text name;
    struct {
        struct backend_config *items;
        size_t count;
    } backends;
    int64_t balance;
    int64_t connect_timeout;
    int64_t retries;
    struct check_config *check; /* or NULL */
};

struct config {
    int64_t workers;
    int64_t engine;
    int64_t steering;
    int64_t zero_copy;
    int64_t pin_workers;
    int64_t max_connections;
    struct config_text user;
    struct config_text admin_socket;
    int64_t log_level;
    int64_t log_format;
    int64_t drain_timeout;
    struct {
        struct listener_config *items;
        size_t count;
    } listeners;
    struct {
        struct pool_config *items;
        size_t count;
    } pools;

    struct config_words words;
    struct allocation *allocations; /* everything that the fields above point to */
};

/* Both write every mistake to `errors`, one a line, and return NULL if there was any. */
struct config *config_from_file(const char *path, const struct config_words *words, FILE *errors);
/* One listener and one pool, from addresses separated by commas or spaces. */
struct config *config_from_addresses(const char *binds, const char *backends,
                                     const struct config_words *words, FILE *errors);
void config_free(struct config *config);

/* Writes every setting, as a file that loads to the same values. */
void config_print(const struct config *config, FILE *output);

/* The parts of an address in a config that has loaded. */
struct endpoint config_endpoint(const struct config_text *address);
