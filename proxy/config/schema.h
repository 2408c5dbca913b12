/* The table that drives reading, checking and printing the settings. */
#pragma once

#include "config/config.h"

enum setting_type {
    SETTING_NUMBER,   /* int64_t */
    SETTING_DURATION, /* int64_t */
    SETTING_BOOLEAN,  /* int64_t */
    SETTING_CHOICE,   /* int64_t */
    SETTING_TEXT,     /* struct config_text */
    SETTING_BIND,     /* struct config_text */
    SETTING_ADDRESS,  /* struct config_text */
    SETTING_GROUP,    /* a pointer to the schema's struct */
    SETTING_LIST,     /* struct config_list; a lone value stands for the schema's first setting */
    SETTING_NAMED,    /* struct config_list, written as a group of groups */
};

/* The shape of every list in config.h. */
struct config_list {
    void *items;
    size_t count;
};

struct setting {
    const char *name;
    enum setting_type type;
    size_t offset;
    const char *fallback; /* the default, as a user would write it */
    const char *example;  /* set for a required setting */
    int64_t min;
    int64_t max;
    bool may_be_auto;
    bool may_be_off;
    const char *const *words; /* for a choice; or else at `words_offset` in struct config_words */
    size_t words_offset;
    const struct schema *schema;
    const char *help;
};

struct schema {
    const struct setting *settings;
    size_t count;
    size_t struct_size;
};

extern const struct schema config_schema;

const struct setting *schema_find(const struct schema *schema, const char *name);
const char *const *setting_words(const struct setting *setting, const struct config_words *words);
