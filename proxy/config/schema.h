/* The table that drives reading, checking and printing the settings. */
#pragma once

#include "config/config.h"

/* What a setting may hold, and how its field is stored. */
enum setting_type {
    /* Stored as int64_t. */
    SETTING_NUMBER,
    SETTING_DURATION,
    SETTING_GRACE,     /* a duration, "cut" or "keep" */
    SETTING_BANDWIDTH, /* bytes a second */
    SETTING_RATE,      /* see config_rate() */
    SETTING_MODE,
    SETTING_BOOLEAN,
    SETTING_CHOICE,
    /* Stored as struct config_text. */
    SETTING_TEXT,
    SETTING_BIND,
    SETTING_SINGLE_BIND, /* without a range of ports */
    SETTING_ADDRESS,
    SETTING_PREFIX,
    SETTING_SOURCE,
    SETTING_SERVER_NAME,
    SETTING_PROTOCOL,
    SETTING_DNS_SERVER,
    SETTING_WORD, /* printable, without spaces */
    SETTING_URL_PATH,
    SETTING_STATUSES,
    SETTING_HEX,
    SETTING_CLIENT_NAME,
    /* With a schema. */
    SETTING_POOL,  /* struct pool_reference */
    SETTING_GROUP, /* a pointer to the schema's struct */
    SETTING_LIST,  /* struct config_list */
    SETTING_NAMED, /* struct config_list, written as a group of groups */
};

/* The shape of every list in config.h. */
struct config_list {
    void *items;
    size_t count;
};

/* One row of a schema. */
struct setting {
    const char *name;
    enum setting_type type;
    size_t offset;          /* of its field, in the schema's struct */
    const char *by_default; /* the default, as a user would write it; "{}" for a group */
    const char *example;    /* set for a required setting */
    int64_t min;            /* the range of a number, or of a duration in milliseconds */
    int64_t max;
    bool may_be_auto;
    bool may_be_off;   /* "off" stores NEVER in a number, and leaves any other type unset */
    bool is_fixed;     /* a reload cannot change it */
    bool is_secret;    /* never shown */
    bool is_defaults;  /* read before the rest, never printed, and nothing in it is required */
    bool is_inherited; /* if left out it is the listener's, as is each setting that it leaves out */
    const char *const *words; /* for a choice; or else at `words_offset` in struct config_words */
    size_t words_offset;
    const struct schema *schema; /* of its members or items; NULL for a single value */
    const char *help;            /* for the manual */
};

/* The settings of one kind of group, and the struct that holds their values. */
struct schema {
    const char *title; /* in the manual; NULL for a list of plain values */
    const struct setting *settings;
    size_t count;
    size_t struct_size;
    bool has_short_form; /* in a list, a lone value stands for its first setting */
    bool is_named;       /* its struct begins with a name */
    bool notes_given;    /* its struct has a bit for each row that is set, at `given_offset` */
    size_t given_offset;
    /* Gives the struct in `defaults` for this kind of group, or NULL. May itself be NULL. */
    const void *(*defaults)(const struct config *config);
};

extern const struct schema config_schema; /* the top level */
extern const struct schema pool_schema;
extern const struct schema route_schema;
extern const struct schema server_tls_schema;

/* The schema's setting of that name, or NULL. */
const struct setting *schema_find(const struct schema *schema, const char *name);
/* Whether the group sets that row itself. Its schema must be one that `notes_given`. */
bool setting_is_given(const struct schema *schema, const struct setting *setting,
                      const void *group);
/* Whether a setting of this type is stored as an int64_t. */
bool setting_is_number(enum setting_type type);
/* The size of the setting's field, in bytes. */
size_t setting_size(const struct setting *setting);
/* The words that a choice accepts, ended by NULL. */
const char *const *setting_words(const struct setting *setting, const struct config_words *words);
