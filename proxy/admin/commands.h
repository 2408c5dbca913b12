/* What can be asked over the admin socket. */
#pragma once

#include <jansson.h>

#include "base/text.h"
#include "control/instance.h"

struct admin_command {
    const char *name;
    const char *arguments;
    const char *help;
    size_t min_arguments;
    size_t max_arguments;
    /* `words` are the arguments, ended by NULL. Returns the reply, or NULL if out of memory. */
    json_t *(*run)(struct instance *instance, const char *const *words);
};

/* A row of the table of commands; NULL past its end. */
const struct admin_command *admin_command_at(size_t index);
/* The command that these words call for, or NULL and the `problem`. */
const struct admin_command *admin_command_find(const char *const *words, size_t count,
                                               char problem[TEXT_LINE_SIZE]);

/* Answers a request, which is a JSON array of strings. A refusal is {"error": "..."}. */
json_t *admin_answer(struct instance *instance, const char *request, size_t length);
